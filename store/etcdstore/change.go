package etcdstore

import (
	"context"
	"slices"
	"strconv"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// A change is an outcome in the form of a transaction.
type change struct {
	keys   keys
	leases *leaseSource

	conditions   []clientv3.Cmp
	ops          []clientv3.Op
	size         int
	added        []claim
	journalLease clientv3.LeaseID
	movesOnly    bool // it only puts renewed claims on another lease
	settled      bool // it leaves no grant due, whatever others have done since the read
}

// diff returns the change that stores an outcome.
//
// Its conditions are no stricter than they must be, so that a slow client gets
// a place in a busy queue. Claims ahead can only leave and new ones come last,
// which never makes a grant wrong, unless that grant is to a new claim itself.
func (r *record) diff(ctx context.Context, out outcome, leases *leaseSource) (*change, error) {
	ch := &change{keys: r.keys, leases: leases}
	if err := ch.diffClaims(ctx, r, out); err != nil {
		return nil, err
	}
	if from, end := r.claimRange(); !r.read {
		// A guess is no claim or one, so this covers all conditions so far.
		ch.conditions = []clientv3.Cmp{compare(from, end, pb.Compare_EQUAL, r.revision)}
	} else if slices.ContainsFunc(ch.added, func(c claim) bool { return c.Token != 0 }) {
		// Further readers change nothing for one that is admitted, unless they are its own copy.
		if !out.repeats && !limitHolds(out.Queue) {
			from, end = r.limitedRange()
		}
		ch.conditions = append(ch.conditions, compare(from, end, pb.Compare_LESS, r.revision+1))
	}
	ch.movesOnly = leases.renewal && len(out.Notices) == 0 && len(r.surplus) == 0
	ch.noteIfSettled(r, out)
	// A write changes its claim too, whose condition is the guard.
	if out.Changed&txstore.Value != 0 && out.Value.Found {
		ch.put(r.keys.value(r.name), string(out.Value.Data), clientv3.NoLease)
		ch.put(r.keys.receipt(r.name), encodeReceipt(out.Receipt), clientv3.NoLease)
	} else if out.Changed&txstore.Value != 0 {
		ch.delete(r.keys.value(r.name))
		ch.delete(r.keys.receipt(r.name))
	}
	if out.Changed&txstore.Journal != 0 && len(out.Journal) > 0 {
		lease, err := leases.conn.grant(ctx, out.JournalExpires.Sub(out.Now))
		if err != nil {
			return nil, err
		}
		ch.journalLease = lease.ID
		ch.expect(r.keys.journal(r.name), r.journal.GetModRevision())
		ch.put(r.keys.journal(r.name), string(out.Journal), lease.ID)
	}
	return ch, nil
}

// noteIfSettled spots the two usual changes to a long queue after which it need
// not be read again.
func (ch *change) noteIfSettled(r *record, out outcome) {
	const dearToRead = 16
	if r.line == nil && len(r.claims) < dearToRead || len(r.claims) == 0 || len(out.Queue) == 0 {
		return
	}
	last := &r.claims[len(r.claims)-1]
	if first := out.Queue[0]; first.Limit == driver.Exclusive && first.Token != 0 && first.Token <= maxGrants {
		ch.settled = true // it grants the lock to one claim alone
	} else if last.Token == 0 && len(out.Notices) == 0 && len(ch.ops) == len(ch.added) && len(out.Queue) == len(r.claims)+len(ch.added) {
		// It only adds waiters. Whoever grants or removes the one ahead will see them.
		ch.expect(last.key, last.modified)
		ch.settled = true
	}
}

func (ch *change) diffClaims(ctx context.Context, r *record, out outcome) error {
	notices := map[string]uint64{}
	for _, n := range out.Notices {
		notices[n.ID] = n.Token
	}
	// The queue keeps its order, so what remains of the old one comes first.
	rest := out.Queue
	for i := range r.claims {
		old, next, before := &r.claims[i], r.claims[i], len(ch.ops)
		if len(rest) > 0 && rest[0] == &out.entries[i] {
			next.Entry, rest = *rest[0], rest[1:]
			if err := ch.store(ctx, old, &next, out, notices); err != nil {
				return err
			}
		} else {
			ch.remove(old, out, notices)
		}
		if len(ch.ops) > before {
			ch.expect(old.key, old.modified)
		}
	}
	for _, c := range r.surplus[:min(len(r.surplus), maxSurplus)] {
		ch.expect(c.key, c.modified)
		ch.delete(c.key)
	}
	for i, e := range rest {
		next := claim{Entry: *e, key: r.keys.claim(r.name, e.Place), rank: byte(i)}
		if err := ch.store(ctx, nil, &next, out, notices); err != nil {
			return err
		}
		ch.expect(next.key, 0)
		ch.added = append(ch.added, next)
	}
	return nil
}

// store writes a claim if it is new, has changed or needs another lease.
func (ch *change) store(ctx context.Context, old, next *claim, out outcome, notices map[string]uint64) (err error) {
	changed := old == nil || next.Token != old.Token || next.Seq != old.Seq ||
		next.Broken != old.Broken || next.Ticket != old.Ticket || next.Lease != old.Lease
	if old == nil || next.Expires.Equal(out.Now.Add(next.Lease)) && !ch.leases.kept[next.lease] {
		if next.lease, err = ch.leases.get(ctx, next.Lease); err != nil {
			return err
		}
		changed = true
	}
	// Any other notice is for a grant that was put off, or has ended already.
	if token, due := notices[next.ID]; due && (token != 0 && token == next.Token || token == 0 && next.Broken) {
		ch.put(ch.keys.event(next), strconv.FormatUint(token, 10), next.lease)
		next.announced, changed = true, true
	}
	if changed {
		ch.put(next.key, next.encode(), next.lease)
	}
	return nil
}

func (ch *change) remove(c *claim, out outcome, notices map[string]uint64) {
	ch.delete(c.key)
	switch token, due := notices[c.ID]; {
	case out.Queue.Find(c.ID) != nil: // queued again, and a key can be written only once
	case due && token == 0:
		ch.put(ch.keys.event(c), "0", c.lease)
	case c.announced:
		ch.delete(ch.keys.event(c))
	}
}

// compare is a condition on when each key of a range was last modified, where
// no key at all counts as 0. The client's own builders copy it at every step.
func compare(key, end string, relation pb.Compare_CompareResult, revision int64) (cmp clientv3.Cmp) {
	c := cmp.GetCompare()
	c.Key, c.RangeEnd, c.Result = []byte(key), []byte(end), relation
	c.Target, c.TargetUnion = pb.Compare_MOD, &pb.Compare_ModRevision{ModRevision: revision}
	return cmp
}

func (ch *change) expect(key string, modified int64) {
	ch.conditions = append(ch.conditions, compare(key, "", pb.Compare_EQUAL, modified))
	ch.size += len(key)
}

func (ch *change) put(key, value string, lease clientv3.LeaseID) {
	ch.ops = append(ch.ops, clientv3.OpPut(key, value, clientv3.WithLease(lease)))
	ch.size += len(key) + len(value)
}

func (ch *change) delete(key string) {
	ch.ops = append(ch.ops, clientv3.OpDelete(key))
	ch.size += len(key)
}

package etcdstore

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// The most that goes into one transaction, within etcd's default limits.
const maxOps, maxBytes = 128, 1 << 20

// maxReads is how many operations are kept free for what goes with a change.
const maxReads = 8

// A call is a step on its way through a batch.
type call struct {
	txstore.Step
	claims []claim // the queue that it ran on
}

// A request is one record's share of a transaction: some reads, or one nested
// transaction that succeeds or fails by itself.
type request struct {
	record *record
	ops    []clientv3.Op
	nested int // operations within the nested transaction
	size   int
	finish func(replies []*pb.ResponseOp, revision int64) error
}

// send serves calls in rounds. In each, every name gets one request, and as
// many requests as fit share a transaction.
func (s *Store) send(ctx context.Context, calls []*call, renewing []driver.Claim) error {
	if err := s.conn.open(ctx); err != nil {
		return err
	}
	records := s.group(calls)
	leases := &leaseSource{conn: s.conn, pool: &s.leases, began: time.Now(), renewal: renewing != nil}
	if renewing != nil {
		reads := make([]request, len(records))
		for i, r := range records {
			reads[i] = r.readRequest()
		}
		s.exchange(ctx, reads, leases)
		leases.pool, leases.kept = &leasePool{}, s.keepAlive(ctx, records, renewing)
	}
	for len(records) > 0 {
		var requests []request
		records = slices.DeleteFunc(records, func(r *record) bool {
			next, err := s.plan(ctx, r, leases)
			if err != nil {
				r.fail(err)
			} else if next.ops != nil {
				requests = append(requests, next)
			} else {
				s.guesses.update(r)
			}
			return next.ops == nil
		})
		s.exchange(ctx, requests, leases)
	}
	return nil
}

func (s *Store) group(calls []*call) (records []*record) {
	byName := make(map[string]*record, len(calls))
	placed := !slices.ContainsFunc(calls, func(c *call) bool { return !c.Renewal || c.Place == 0 })
	for _, c := range calls {
		r := byName[c.Name]
		if r == nil || r.aside && len(r.calls) == maxRenewals {
			r = &record{keys: s.keys, name: c.Name, lines: &s.lines, line: s.lines.get(c.Name)}
			r.aside = r.line != nil && placed
			r.needsAll = c.Renewal && !placed // all of them are read before any is renewed
			s.guesses.fill(r)
			byName[c.Name], records = r, append(records, r)
		}
		r.calls, r.most = append(r.calls, c), r.most+1
	}
	return records
}

func (r *record) fail(err error) {
	for _, c := range r.calls {
		c.Err = err
	}
	r.calls, r.claims = nil, nil
}

// plan answers the calls that change nothing, and returns the request that the
// next ones need, if there are any.
func (s *Store) plan(ctx context.Context, r *record, leases *leaseSource) (request, error) {
	for len(r.calls) > 0 {
		if !r.read && (r.line != nil || wanted(r.calls)&txstore.Journal != 0) {
			return r.readRequest(), nil
		}
		calls, now := r.calls[:min(len(r.calls), r.most)], time.Now()
		r.places = r.places[:0]
		out := r.run(calls, now, 0)
		if out.missed {
			r.lookFurther()
			return r.readRequest(), nil
		} else if out.crowded {
			r.spreadOut()
			return r.readRequest(), nil
		}
		if out.putOff && len(calls) > 1 { // or a try could be refused for no good reason
			r.most = (len(calls) + 1) / 2
			continue
		}
		ch, err := r.diff(ctx, out, leases)
		switch {
		case err != nil:
			return request{}, err
		case len(ch.ops) > maxOps-maxReads && len(calls) > 1:
			s.conn.revoke(ctx, ch.journalLease)
			r.most = (len(calls) + 1) / 2
		case len(ch.ops) > 0:
			return s.writeRequest(ctx, r, calls, now, ch), nil
		case !r.read:
			return r.readRequest(), nil
		default:
			r.calls, r.read = r.calls[len(calls):], r.window == nil // a window serves only the calls that it was aimed at
		}
	}
	return request{}, nil
}

func (r *record) readRequest() request {
	parts, w := wanted(r.calls), r.aim()
	ops := r.gets(parts, w)
	return request{record: r, ops: ops, size: 2 * len(ops) * len(r.name), finish: func(replies []*pb.ResponseOp, revision int64) error {
		r.read, r.revision = true, revision
		return r.load(parts, w, replies)
	}}
}

func (s *Store) writeRequest(ctx context.Context, r *record, calls []*call, now time.Time, ch *change) request {
	// A value and its receipt only go into replies, so they can be read now.
	before := wanted(calls) & (txstore.Value | txstore.Receipt)
	after := wanted(r.calls[len(calls):])
	long := r.line != nil
	sameRead := ch.movesOnly && after != 0 && (r.aside || r.window == nil) // the other renewals need no new one
	if sameRead || long {
		after = 0 // nor would a window fit beside the change
	} else if r.read && !ch.settled {
		after |= wanted(calls) & txstore.Queue // others may have come or gone unseen
	}
	first, read := r.gets(before, nil), r.readRequest()
	then := slices.Concat(first, ch.ops, r.gets(after, nil))
	finish := func(replies []*pb.ResponseOp, revision int64) error {
		reply := replies[0].GetResponseTxn()
		if !reply.Succeeded {
			r.beaten++
			s.conn.revoke(ctx, ch.journalLease)
			return read.finish(reply.Responses, revision)
		}
		if ch.journalLease != clientv3.NoLease {
			s.conn.revoke(ctx, clientv3.LeaseID(r.journal.GetLease()))
		}
		if sameRead {
			r.calls = r.calls[len(calls):]
			return nil
		}
		_ = r.load(before, nil, reply.Responses) // only claims can fail to decode
		out := r.run(calls, now, revision)
		r.calls, r.read, r.revision = r.calls[len(calls):], !long, revision
		if long {
			r.moveOn(out, ch)
			return nil
		}
		r.claims, r.surplus = nil, nil
		if len(out.Queue) == 1 && len(ch.added) == 1 {
			c := ch.added[0]
			c.Entry, c.modified = *out.Queue[0], revision
			r.claims = []claim{c}
			s.guesses.remember(c)
		}
		if err := r.load(after, nil, reply.Responses[len(first)+len(ch.ops):]); err != nil {
			return err
		}
		r.settleLater()
		return nil
	}
	return request{
		record: r, ops: []clientv3.Op{clientv3.OpTxn(ch.conditions, then, read.ops)}, finish: finish,
		nested: max(len(ch.conditions), len(then), len(read.ops)), size: ch.size + 2*read.size,
	}
}

// exchange sends requests in as few transactions as it can, all at once.
func (s *Store) exchange(ctx context.Context, requests []request, leases *leaseSource) {
	var others sync.WaitGroup
	for len(requests) > 0 {
		n, ops, nested, size := 0, 0, 0, 0
		for ; n < len(requests); n++ {
			next := requests[n]
			ops, nested, size = ops+len(next.ops), max(nested, next.nested), size+next.size
			if n > 0 && (ops+nested > maxOps || size > maxBytes) {
				break
			}
		}
		together := requests[:n]
		if requests = requests[n:]; len(requests) > 0 {
			others.Go(func() { s.transact(ctx, together, leases) })
		} else {
			s.transact(ctx, together, leases)
		}
	}
	others.Wait()
}

func (s *Store) transact(ctx context.Context, requests []request, leases *leaseSource) {
	var ops []clientv3.Op
	for _, r := range requests {
		ops = append(ops, r.ops...)
	}
	repeatable := leases.renewal || !slices.ContainsFunc(ops, clientv3.Op.IsTxn)
	reply, err := s.conn.transact(ctx, repeatable, ops...)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		leases.pool.forget()
		return // nothing was done, so the next round tries again
	}
	if errors.Is(err, driver.ErrRefused) && len(requests) > 1 {
		for i := range requests { // one's refusal need not be the others'
			s.transact(ctx, requests[i:i+1], leases)
		}
		return
	}
	for _, r := range requests {
		failure := err
		if err == nil {
			failure = r.finish(reply.Responses[:len(r.ops)], reply.Header.Revision)
			reply.Responses = reply.Responses[len(r.ops):]
		}
		if failure != nil {
			r.record.fail(failure)
		}
	}
}

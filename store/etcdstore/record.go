package etcdstore

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// What one transaction does to one name is bounded, to fit in etcd's limit on
// operations. The rest is left to the next.
const maxGrants, maxSurplus = 48, 8

// maxBeaten allows for a wrong guess and one lost race.
const maxBeaten = 2

// A record is what is known of one name, and the calls that it still has to serve.
type record struct {
	keys  keys
	name  string
	calls []*call
	most  int // how many of them to try in one transaction

	lines    *lines
	line     *line // set if the queue is long
	aside    bool  // the calls only renew claims of a long queue, and leave its front alone
	needsAll bool  // the next read takes the whole queue
	passed   int   // empty seats, on the way to its front

	// read says that the state below comes from etcd. Until then it is a guess,
	// on which a transaction may be tried but no call may be answered.
	read                    bool
	revision                int64
	window                  *window // unless the claims are the whole queue
	claims, surplus         []claim
	value, receipt, journal *mvccpb.KeyValue

	due    []claim  // admitted, but beyond what the last transaction could grant
	beaten int      // how often others have come first
	places []uint64 // that the last calls drew, and must get again when they are run again
}

func wanted(calls []*call) (parts txstore.Parts) {
	for _, c := range calls {
		parts |= c.Reads
	}
	return parts
}

func (r *record) claimRange() (from, end string) {
	from = r.keys.claims(r.name)
	return from, clientv3.GetPrefixRangeEnd(from)
}

// limitedRange holds every claim but the readers.
func (r *record) limitedRange() (from, end string) {
	from = r.keys.claims(r.name)
	return from, from + readerMark
}

// gets returns the operations that read the given parts.
func (r *record) gets(parts txstore.Parts, w *window) (ops []clientv3.Op) {
	if parts&txstore.Queue != 0 && w != nil {
		ops = w.gets(r)
	} else if parts&txstore.Queue != 0 {
		from, end := r.claimRange()
		ops = append(ops, clientv3.OpGet(from, clientv3.WithRange(end)))
	}
	if parts&txstore.Value != 0 {
		ops = append(ops, clientv3.OpGet(r.keys.value(r.name)))
	}
	if parts&txstore.Receipt != 0 {
		ops = append(ops, clientv3.OpGet(r.keys.receipt(r.name)))
	}
	if parts&txstore.Journal != 0 {
		ops = append(ops, clientv3.OpGet(r.keys.journal(r.name)))
	}
	return ops
}

// load takes in the replies to gets.
func (r *record) load(parts txstore.Parts, w *window, replies []*pb.ResponseOp) (err error) {
	next := func() *pb.RangeResponse {
		reply := replies[0].GetResponseRange()
		replies = replies[1:]
		return reply
	}
	single := func(part txstore.Parts, kv **mvccpb.KeyValue) {
		if parts&part != 0 {
			*kv = append(next().Kvs, nil)[0]
		}
	}
	if parts&txstore.Queue != 0 {
		if r.window, r.due = w, nil; w != nil {
			err = w.load(r, next)
		} else {
			err = r.loadAll(next().Kvs)
		}
	}
	single(txstore.Value, &r.value)
	single(txstore.Receipt, &r.receipt)
	single(txstore.Journal, &r.journal)
	return err
}

func (r *record) loadAll(kvs []*mvccpb.KeyValue) (err error) {
	if r.claims, r.surplus, err = decodeClaims(r.name, kvs); err != nil {
		return err
	}
	r.remember(lineOf(kvs, r.claims))
	r.needsAll, r.passed = false, 0
	return nil
}

// An outcome is what some calls made of a record.
type outcome struct {
	*txstore.Record
	entries []queue.Entry // what became of each of the record's claims
	putOff  bool          // more grants were due than fit
	missed  bool          // the calls needed claims outside the window
	crowded bool          // or more free places than it has
	repeats bool          // an earlier copy of one of them may be on its way
}

// run applies calls to a copy of the record. Tokens are as a transaction with
// the given revision would grant them, or as it stores them if that is 0.
func (r *record) run(calls []*call, now time.Time, revision int64) outcome {
	var grants uint64
	var drawn int
	var missed bool
	out := &txstore.Record{
		Now:   now,
		Queue: make(queue.Queue, len(r.claims), len(r.claims)+len(calls)),
		NextToken: func() uint64 {
			if grants++; grants > maxGrants {
				return 0 // waits for the next transaction
			}
			return fullToken(grants, revision)
		},
		NextPlace: func(limit int) uint64 {
			if drawn++; drawn > len(r.places) {
				r.places = append(r.places, r.freePlace())
			}
			if limit == driver.Shared {
				return r.places[drawn-1] | readerBit
			}
			return r.places[drawn-1]
		},
		Value:          driver.Value{Data: r.value.GetValue(), Found: r.value != nil},
		Receipt:        decodeReceipt(r.receipt.GetValue()),
		Journal:        r.journal.GetValue(),
		JournalExpires: now.Add(time.Hour),
	}
	// What etcd still has is alive, whatever this machine's clock says. The
	// nanosecond tells an entry that was left alone from one that is extended.
	entries := make([]queue.Entry, len(r.claims))
	for i := range entries {
		entries[i], out.Queue[i] = r.claims[i].Entry, &entries[i]
		entries[i].Expires = now.Add(entries[i].Lease + time.Nanosecond)
	}
	stub, at := r.stub(calls)
	if stub != nil {
		out.Queue = slices.Insert(out.Queue, at, stub)
		out.Page = func(uint64) (queue.Queue, bool) {
			missed = r.window != nil && !r.aside
			return nil, false
		}
	}
	for _, c := range calls {
		if len(calls) > 1 { // callers may change the bytes that they get
			out.Value.Data, out.Journal = bytes.Clone(out.Value.Data), bytes.Clone(out.Journal)
		}
		c.claims = r.claims
		c.Apply(out)
	}
	out.Queue = slices.DeleteFunc(out.Queue, func(e *queue.Entry) bool { return e == stub })
	if r.window != nil && r.window.readers {
		missed = missed || grants > maxGrants || limitHolds(out.Queue) || limitLeft(entries, out.Queue)
	}
	return outcome{
		Record: out, entries: entries, putOff: grants > maxGrants, missed: missed, crowded: slices.Contains(r.places, 0),
		repeats: slices.ContainsFunc(calls, func(c *call) bool { return c.Repeats }),
	}
}

// stub returns what stands in the queue for the claims that the calls cannot see, and where.
func (r *record) stub(calls []*call) (stub *queue.Entry, at int) {
	if r.window != nil {
		return r.window.stub(), r.window.shown
	}
	if r.beaten < maxBeaten || slices.ContainsFunc(calls, func(c *call) bool { return c.Counts }) {
		return nil, 0
	}
	// A new claim is granted only if no other comes in between, which may be never.
	// Behind a stub it joins as a waiter, and the next transaction grants it.
	return new(window).stub(), len(r.claims)
}

// freePlace picks the place for a new claim, or returns 0 if the window has none.
// Keys are reused, because etcd walks past every deleted one until it is compacted,
// which by default is never. In a queue they are random, so that newcomers seldom collide.
func (r *record) freePlace() uint64 {
	if r.window != nil {
		if len(r.places) < len(r.window.free) {
			return r.window.free[len(r.places)]
		}
		return 0
	}
	taken := len(r.claims) + len(r.surplus) + len(r.places)
	if taken == 0 {
		return 1
	}
	for {
		place := 1 + rand.Uint64N(uint64(4*taken+16))
		has := func(c claim) bool { return c.Place&^readerBit == place }
		if !slices.ContainsFunc(r.claims, has) && !slices.ContainsFunc(r.surplus, has) && !slices.Contains(r.places, place) {
			return place
		}
	}
}

// settleLater adds a call of the store's own if a waiter is due for a grant.
func (r *record) settleLater() {
	if len(r.calls) > 0 || len(r.claims) == 0 || r.claims[len(r.claims)-1].Token != 0 {
		return
	}
	r.addSettle()
}

func (r *record) addSettle() {
	r.calls, r.most = []*call{{Step: txstore.Settle(r.name)}}, 1
}

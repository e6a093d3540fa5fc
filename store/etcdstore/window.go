package etcdstore

import (
	"math"
	"math/rand/v2"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
)

// The widest window and the reads that go with it fit in one transaction.
const (
	frontWaiters = 20
	frontReaders = 4
	maxFront     = 64
	maxAimed     = 48 // calls
	maxRenewals  = 100
)

// New claims in a long queue take free places from one block. All of those have
// ten digits, so that a block is one range of keys.
const blockSize, firstBlock = 100, 1_000_000_001

// A window is one read of a long queue: its front, and what some calls need of the rest.
type window struct {
	line   *line
	front  []seat
	others []uint64 // places
	block  uint64   // its first place, if claims are added
	counts bool
	// readers says that the holders are too many for the front, and have no limit.
	// The window then takes every claim that has one.
	readers bool

	// What the read found.

	gone   int // of front
	shown  int // how many of the record's claims are the front
	hidden int // claims, if they were counted
	free   []uint64
}

// aim returns the window for the record's next calls, or nil for the whole queue.
func (r *record) aim() *window {
	l := r.line
	if l == nil || r.needsAll {
		return nil
	}
	w := &window{line: l}
	if !r.aside {
		width := l.holders + frontWaiters
		if w.readers = l.manyHold(); w.readers {
			width = frontReaders
		}
		if w.readers && !l.readers || len(l.front)+len(l.rest) == 0 {
			return nil
		}
		if r.passed > 0 {
			width = maxFront
		}
		w.front = slices.Concat(l.front, l.rest[:min(len(l.rest), max(0, width-len(l.front)))])
		r.most = min(r.most, maxAimed)
	}
	for _, c := range r.calls[:min(len(r.calls), r.most)] {
		if c.Place != 0 {
			w.others = append(w.others, c.Place)
		}
		if w.counts = w.counts || c.Counts; c.Adds && w.block == 0 {
			w.block = firstBlock + blockSize*rand.Uint64N(uint64(l.blocks))
			if len(l.rest) > 0 { // see noteIfSettled
				w.others = append(w.others, l.rest[len(l.rest)-1].place)
			}
		}
	}
	slices.Sort(w.others)
	w.others = slices.DeleteFunc(slices.Compact(w.others), func(place uint64) bool {
		return slices.ContainsFunc(w.front, func(s seat) bool { return s.place == place })
	})
	return w
}

func (w *window) gets(r *record) (ops []clientv3.Op) {
	for _, s := range w.front {
		ops = append(ops, clientv3.OpGet(r.keys.claim(r.name, s.place)))
	}
	for _, place := range w.others {
		ops = append(ops, clientv3.OpGet(r.keys.claim(r.name, place)))
	}
	if w.block != 0 {
		for _, first := range []uint64{w.block, w.block | readerBit} {
			from, end := r.keys.claim(r.name, first), r.keys.claim(r.name, first+blockSize)
			ops = append(ops, clientv3.OpGet(from, clientv3.WithRange(end), clientv3.WithKeysOnly()))
		}
	}
	if from, end := r.limitedRange(); w.readers {
		ops = append(ops, clientv3.OpGet(from, clientv3.WithRange(end)))
	}
	if from, end := r.claimRange(); w.counts {
		ops = append(ops, clientv3.OpGet(from, clientv3.WithRange(end), clientv3.WithCountOnly()))
	}
	return ops
}

// load takes in the replies to gets, and moves the record's line on.
func (w *window) load(r *record, next func() *pb.RangeResponse) (err error) {
	var kvs []*mvccpb.KeyValue
	var taken []seat
	for _, s := range w.front {
		found := next().Kvs
		if kvs = append(kvs, found...); len(found) > 0 && found[0].CreateRevision == s.created {
			taken = append(taken, s)
		}
	}
	for range w.others {
		kvs = append(kvs, next().Kvs...)
	}
	if w.block != 0 {
		w.findFree(slices.Concat(next().Kvs, next().Kvs))
	}
	if w.readers {
		kvs = append(slices.DeleteFunc(kvs, func(kv *mvccpb.KeyValue) bool { return placeOf(kv)&readerBit == 0 }), next().Kvs...)
	}
	if w.counts {
		w.hidden = int(next().Count) - len(kvs)
	}
	if r.claims, r.surplus, err = decodeClaims(r.name, kvs); err != nil {
		return err
	}
	for _, c := range r.claims {
		inFront := slices.ContainsFunc(taken, func(s seat) bool { return s.place == c.Place })
		if w.readers || !inFront && (!r.aside || c.Token == 0) {
			break
		}
		w.shown++
	}
	if w.gone = len(w.front) - len(taken); !r.aside {
		moved := *w.line
		moved.front, moved.rest = taken, moved.rest[len(w.front)-len(moved.front):]
		r.remember(&moved)
	}
	return nil
}

func (w *window) findFree(used []*mvccpb.KeyValue) {
	taken := make(map[uint64]bool, len(used))
	for _, kv := range used {
		taken[placeOf(kv)&^readerBit] = true
	}
	for _, i := range rand.Perm(blockSize) {
		if place := w.block + uint64(i); !taken[place] {
			w.free = append(w.free, place)
		}
	}
}

// stub stands for the claims that the window leaves out: those between the front
// and the others, or else an unknown number of readers.
func (w *window) stub() *queue.Entry {
	stub := &queue.Entry{Stub: &queue.Stub{}}
	if stub.Place = math.MaxUint64; w.readers {
		stub.Token, stub.Limit = 1, driver.Shared
	} else {
		stub.Stub.Count = w.hidden
	}
	return stub
}

// Only granting or removing a claim with a limit depends on how many readers there are.

// limitHolds reports whether a claim with a limit is granted.
func limitHolds(q queue.Queue) bool {
	return slices.ContainsFunc(q, func(e *queue.Entry) bool { return e.Limit != driver.Shared && e.Token != 0 })
}

// limitLeft reports whether one of the entries has a limit and is no longer in the queue.
func limitLeft(entries []queue.Entry, q queue.Queue) bool {
	for i := range entries { // the queue keeps their order
		if len(q) > 0 && q[0] == &entries[i] {
			q = q[1:]
		} else if entries[i].Limit != driver.Shared {
			return true
		}
	}
	return false
}

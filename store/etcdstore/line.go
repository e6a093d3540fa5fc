package etcdstore

import (
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
)

const (
	longQueue = 64  // claims, from which a queue is remembered
	maxLines  = 256 // a missing one costs a read of the whole queue
)

// A line is the order of a long queue, as of the last read of all of it. Claims
// ahead can only leave and new ones come last, so those of its first seats that
// are still taken are the front of the queue, however old the line is.
type line struct {
	front   []seat // taken at the last look
	rest    []seat // not looked at since
	holders int
	readers bool // none of the holders has a limit
	blocks  int  // among which new claims look for free places
}

// manyHold reports whether the holders are too many for the front of a window.
func (l *line) manyHold() bool { return l.holders+frontWaiters > maxFront }

// A seat is one life of a claim's key.
type seat struct {
	place   uint64
	created int64
}

// lineOf returns the line of a whole queue in order, or nil if that is short.
func lineOf(kvs []*mvccpb.KeyValue, claims []claim) *line {
	if len(kvs) < longQueue {
		return nil
	}
	l := &line{rest: make([]seat, len(kvs)), readers: true, blocks: 16 + 4*len(kvs)/blockSize}
	for i, kv := range kvs {
		l.rest[i] = seat{placeOf(kv), kv.CreateRevision}
	}
	for _, c := range claims {
		if c.Token != 0 {
			l.holders, l.readers = l.holders+1, l.readers && c.Limit == driver.Shared
		}
	}
	return l
}

// lines holds a store's lines, which are replaced and never changed.
type lines struct {
	mu     sync.Mutex
	byName map[string]*line
}

func (ls *lines) get(name string) *line {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.byName[name]
}

func (ls *lines) set(name string, l *line) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if delete(ls.byName, name); l == nil {
		return
	}
	if ls.byName == nil || len(ls.byName) >= maxLines {
		ls.byName = map[string]*line{}
	}
	ls.byName[name] = l
}

func (r *record) remember(l *line) {
	if r.line != nil || l != nil {
		r.line = l
		r.lines.set(r.name, l)
	}
}

// lookFurther follows calls that needed more than the window. If the front has
// moved on, the next one goes after it, until reading all is the cheaper way.
func (r *record) lookFurther() {
	r.passed += r.window.gone
	r.needsAll = r.window.gone == 0 || len(r.line.rest) == 0 || r.passed > max(maxFront, len(r.line.rest)/8)
}

// spreadOut follows calls that found too few free places.
func (r *record) spreadOut() {
	wider := *r.line
	wider.blocks += wider.blocks / 4
	r.remember(&wider)
}

// moveOn follows a stored change to a long queue, and sees to the grants that may be due.
func (r *record) moveOn(out outcome, ch *change) {
	if out.putOff && r.window == nil {
		r.noteDue(out)
	}
	if r.line.manyHold() && !ch.settled && slices.ContainsFunc(ch.added, func(c claim) bool { return c.Token == 0 }) {
		r.needsAll = true // a window would not show a new reader that waits
	}
	r.claims, r.surplus, r.window = nil, nil, nil
	if len(r.calls) > 0 || ch.settled || r.aside {
		return
	}
	r.addSettle()
	if n := min(len(r.due), maxGrants); n > 0 {
		r.claims, r.due, r.read = r.due[:n], r.due[n:], true
	}
}

// noteDue keeps the claims whose grants an outcome put off. Each stays admitted
// whatever happens meanwhile, so they need no further read.
func (r *record) noteDue(out outcome) {
	admitted := map[*queue.Entry]bool{}
	out.Queue.Settle(func(*queue.Entry) bool { return false }, func(e *queue.Entry) { admitted[e] = true }, nil)
	for i, c := range r.claims {
		if admitted[&out.entries[i]] {
			r.due = append(r.due, c)
		}
	}
}

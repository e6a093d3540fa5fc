package etcdstore

import (
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/holdfast-lock/holdfast/driver"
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

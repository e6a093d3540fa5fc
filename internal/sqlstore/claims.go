package sqlstore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// claims knows the clients that watch through this store, and what the owner
// of each claim made through it was last told. A poll reports the difference.
type claims struct {
	mu               sync.Mutex
	watchers         map[string]*watcher
	waiting, holding map[claimKey]*claim
	lines            map[lineKey][]*claim // those that wait, by place
	pruneAt          int
}

type watcher struct {
	notify func(driver.Event)
	queued chan struct{} // signalled when the client starts to wait for something
}

type claimKey struct{ name, id string }

type lineKey struct{ client, name string }

type claim struct {
	claimKey
	client string
	place  uint64
	told   driver.Standing
	lapses time.Time // when it is surely gone, unless it is renewed

	// What the poll last saw. An ending and a starting poll can overlap.
	version atomic.Int64 // of the queue
	ahead   atomic.Int64
}

// add routes a client's events to notify until ctx ends.
func (cs *claims) add(ctx context.Context, client string, notify func(driver.Event)) *watcher {
	w := &watcher{notify: notify, queued: make(chan struct{}, 1)}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.watchers == nil {
		cs.watchers = map[string]*watcher{}
	}
	cs.watchers[client] = w
	context.AfterFunc(ctx, func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		if cs.watchers[client] == w { // the client may be watching anew
			delete(cs.watchers, client)
		}
	})
	return w
}

// track records what a call found out about a claim.
func (cs *claims) track(c *driver.Claim, standing driver.Standing) {
	key := claimKey{c.Name, c.ID}
	if !standing.Live {
		cs.forget(key)
		return
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	known := cs.find(key)
	if known == nil {
		cs.prune()
		known = &claim{claimKey: key, client: c.Owner.Client, place: c.Place}
		if w := cs.watchers[known.client]; w != nil && standing.Token == 0 {
			select {
			case w.queued <- struct{}{}:
			default:
			}
		}
	}
	known.lapses = time.Now().Add(c.Lease + driver.Timeout)
	cs.file(known, standing)
}

func (cs *claims) find(key claimKey) *claim {
	if c := cs.holding[key]; c != nil {
		return c
	}
	return cs.waiting[key]
}

// file notes a standing, which may be stale: a claim never goes back to waiting.
func (cs *claims) file(c *claim, standing driver.Standing) {
	c.told = driver.Standing{Live: true, Token: max(c.told.Token, standing.Token), Broken: c.told.Broken || standing.Broken}
	if c.told.Token != 0 {
		cs.endWait(c.claimKey)
		cs.holding[c.claimKey] = c
	} else if cs.waiting[c.claimKey] == nil {
		key, line, i := cs.lineOf(c)
		cs.waiting[c.claimKey], cs.lines[key] = c, slices.Insert(line, i, c)
	}
}

// lineOf returns a waiter's line, and where in it its place is.
func (cs *claims) lineOf(c *claim) (key lineKey, line []*claim, i int) {
	key = lineKey{c.client, c.name}
	line = cs.lines[key]
	i, _ = slices.BinarySearchFunc(line, c, func(a, b *claim) int { return cmp.Or(cmp.Compare(a.place, b.place), cmp.Compare(a.id, b.id)) })
	return key, line, i
}

func (cs *claims) endWait(waiter claimKey) {
	if c := cs.waiting[waiter]; c != nil {
		delete(cs.waiting, waiter)
		key, line, i := cs.lineOf(c)
		if cs.lines[key] = slices.Delete(line, i, i+1); len(line) == 1 {
			delete(cs.lines, key)
		}
	}
}

// prune drops claims that were never released, each time their number doubles.
func (cs *claims) prune() {
	if cs.waiting == nil {
		cs.waiting, cs.holding, cs.lines = map[claimKey]*claim{}, map[claimKey]*claim{}, map[lineKey][]*claim{}
	}
	if len(cs.waiting)+len(cs.holding) < cs.pruneAt {
		return
	}
	now := time.Now()
	for key, c := range cs.waiting {
		if now.After(c.lapses) {
			cs.endWait(key)
		}
	}
	maps.DeleteFunc(cs.holding, func(_ claimKey, c *claim) bool { return now.After(c.lapses) })
	cs.pruneAt = 2*(len(cs.waiting)+len(cs.holding)) + 64
}

func (cs *claims) forget(key claimKey) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.endWait(key)
	delete(cs.holding, key)
}

// remote returns the notices for clients that do not watch through this store.
func (cs *claims) remote(notices []txstore.Notice) (remote []txstore.Notice) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, n := range notices {
		if cs.watchers[n.Client] == nil {
			remote = append(remote, n)
		}
	}
	return remote
}

// deliver hands over the notices for clients that watch through this store.
func (cs *claims) deliver(name string, notices []txstore.Notice) {
	for _, n := range notices {
		cs.mu.Lock()
		w := cs.watchers[n.Client]
		if c := cs.find(claimKey{name, n.ID}); c != nil && w != nil {
			cs.file(c, driver.Standing{Token: n.Token, Broken: n.Token == 0})
		}
		cs.mu.Unlock()
		if w != nil {
			w.notify(n.Event)
		}
	}
}

// of returns a client's first waiters on each name, and at most maxHolding of its holders.
func (cs *claims) of(client string, maxHolding int) (waiting, holding []*claim) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for key, line := range cs.lines {
		if key.client == client {
			waiting = append(waiting, line[:min(len(line), polledWaiters)]...)
		}
	}
	for _, c := range cs.holding {
		if len(holding) == maxHolding {
			break
		}
		if c.client == client {
			holding = append(holding, c)
		}
	}
	return waiting, holding
}

// told returns what a claim's owner knows, which is not live once it has let go.
func (cs *claims) told(c *claim) driver.Standing {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.find(c.claimKey) != c {
		return driver.Standing{}
	}
	return c.told
}

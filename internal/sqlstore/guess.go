package sqlstore

import (
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// maxGuesses bounds the memory of guesses. A missing one costs a read.
const maxGuesses = 4096

// contendedFor is how long a name counts as contended after a conflict.
const contendedFor = time.Second

// maxLazyLease is the longest lease whose release need not wait for the disk.
const maxLazyLease = 30 * time.Second

// guesses remembers which names have a queue, so that an uncontended acquire and
// its release each take one conditional statement and no read.
type guesses struct {
	mu     sync.Mutex
	queues map[string]lastSeen
}

// lastSeen is what is remembered of a queue.
type lastSeen struct {
	length   int
	conflict time.Time // when a write without row locks last failed
	created  *Creation // if this store made it, and has not looked at it since
}

func (gs *guesses) get(name string) lastSeen {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	return gs.queues[name]
}

func (gs *guesses) set(name string, length int, created *Creation) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if length == 0 {
		delete(gs.queues, name)
		return
	}
	if gs.queues == nil || len(gs.queues) >= maxGuesses {
		gs.queues = map[string]lastSeen{}
	}
	gs.queues[name] = lastSeen{length, gs.queues[name].conflict, created}
}

func (gs *guesses) noteConflict(name string) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if seen, ok := gs.queues[name]; ok {
		seen.conflict = time.Now()
		gs.queues[name] = seen
	}
}

// needsLock reports whether a group had better not try without row locks: its
// name is contended, or it renews a long queue, which many do at once.
func (seen lastSeen) needsLock(g *group, now time.Time) bool {
	first := g.calls[0]
	return first.Writes&txstore.Queue != 0 && (now.Sub(seen.conflict) < contendedFor || first.Renewal && seen.length > longQueue)
}

// guess plans a group without reading its rows. It succeeds only where the
// write itself proves the guess: the creation of a queue, or the removal of one
// that is still as it was created. It makes up those rows in scratch.
func (seen lastSeen) guess(g *group, now time.Time, scratch map[string]Row) (plan, bool) {
	first := g.calls[0]
	if first.Renewal || first.Writes != txstore.Queue {
		return plan{}, false
	}
	if seen.length == 0 {
		p := g.plan(Snapshot{Now: now}, false)
		return p, p.creation != nil && p.count == 1
	}
	created := seen.created
	if created == nil || len(g.calls) > 1 {
		return plan{}, false
	}
	clear(scratch)
	scratch[created.ID] = Row{ID: created.ID, Version: created.Version, Expires: 1, Data: created.Data}
	scratch[created.TokenID] = Row{ID: created.TokenID, Token: created.Token, Data: created.Holder}
	p := g.plan(Snapshot{Now: time.UnixMicro(0), Rows: scratch}, false)
	if p.change == nil || len(p.change.Put) > 0 || len(p.record.Notices) > 0 {
		return plan{}, false
	}
	// If a crash brings the claim back, it ends with its lease; and a later
	// grant cannot become durable before this does.
	p.change.AsCreated, p.change.Lazy = true, created.Keep <= maxLazyLease
	return p, true
}

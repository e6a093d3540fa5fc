package sqlstore

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/clock"
	"github.com/holdfast-lock/holdfast/internal/queue"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

const (
	minPause = time.Millisecond
	maxPause = 250 * time.Millisecond
	// Holders are polled only to hear of a break. A client with more than
	// maxNames of them looks at a random few, and learns the rest by renewing.
	holderPause = time.Second
	// Grants come in order, so the waiters further back can go unpolled.
	polledWaiters = 256
)

// Route delivers the events that calls on this store cause for a client, until
// ctx ends. Those are left out of [Change.Notices].
func (s *Store) Route(ctx context.Context, client string, notify func(driver.Event)) {
	s.claims.add(ctx, client, notify)
}

// Watch implements [driver.Store] by polling. One query looks at the
// versions of all the queues in which the client has a claim. It comes often
// while the client is near the front of a queue that moves, and ever more
// rarely while nothing happens.
func (s *Store) Watch(ctx context.Context, client string, notify func(driver.Event)) {
	w := s.claims.add(ctx, client, notify)
	notify(driver.Event{})
	progress, holdersPolled := progress{moved: time.Now()}, time.Now()
	for pause := minPause; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		case <-w.queued:
			progress.moved = time.Now()
			clock.Sleep(ctx, minPause)
		}
		start, maxHolding := time.Now(), 0
		if start.Sub(holdersPolled) >= holderPause {
			holdersPolled, maxHolding = start, maxNames
		}
		waiting, holding := s.claims.of(client, maxHolding)
		before := nearest(waiting)
		if err := s.pollOnce(ctx, append(holding, waiting...)); err != nil {
			pause = maxPause
			continue
		}
		if len(waiting) == 0 {
			pause = holderPause - time.Since(holdersPolled)
			continue
		}
		pause = min(max(progress.pause(before, nearest(waiting)), time.Since(start)), maxPause)
	}
}

// progress is how fast a client's best placed waiter has moved up.
type progress struct {
	moved time.Time
	turns [2]time.Duration // what each claim ahead took, in the last two moves
}

// pause notes how many claims were ahead and are now, and returns when to look again.
func (p *progress) pause(before, ahead int) time.Duration {
	if ahead < before {
		p.turns = [2]time.Duration{time.Since(p.moved) / time.Duration(before-ahead), p.turns[0]}
	}
	if ahead != before {
		p.moved = time.Now()
	}
	// Guess low: whoever oversleeps makes a long turn, from which the others would guess.
	turn := min(p.turns[0], p.turns[1], maxPause) / 4
	return max(time.Since(p.moved)/4, time.Duration(max(1, ahead))*minPause, time.Duration(ahead-1)*turn)
}

// nearest returns how many claims are ahead of the best placed of some waiters.
func nearest(waiting []*claim) int {
	ahead := math.MaxInt32
	for _, c := range waiting {
		ahead = min(ahead, int(c.ahead.Load()))
	}
	return ahead
}

func (s *Store) pollOnce(ctx context.Context, claims []*claim) error {
	if len(claims) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, driver.Timeout)
	defer cancel()
	byHead := map[string][]*claim{}
	for _, c := range claims {
		byHead[queueKind+c.name] = append(byHead[queueKind+c.name], c)
	}
	for heads := range slices.Chunk(slices.Collect(maps.Keys(byHead)), maxNames) {
		var snap Snapshot
		err := s.withConnection(ctx, func() (err error) {
			snap, err = s.dialect.Load(ctx, heads, Versions)
			return err
		})
		if err != nil {
			return err
		}
		var looks []*look
		var calls []*call
		for _, head := range heads {
			version := snap.Rows[head].Version
			if slices.ContainsFunc(byHead[head], func(c *claim) bool { return c.version.Load() != version || version == 0 }) {
				l := s.newLook(byHead[head], version)
				looks, calls = append(looks, l), append(calls, &l.call)
			}
		}
		s.send(ctx, calls)
		for _, l := range looks {
			if l.Err == nil {
				s.report(l)
			}
		}
	}
	return nil
}

// A look is a call that finds some claims in a queue that has changed.
type look struct {
	call
	version int64
	claims  []*claim
	told    map[string]driver.Standing
	found   map[string]sighting
}

type sighting struct {
	driver.Standing
	ahead int
}

func (s *Store) newLook(claims []*claim, version int64) *look {
	l := &look{version: version, claims: claims, told: make(map[string]driver.Standing, len(claims))}
	for _, c := range claims {
		l.told[c.id] = s.claims.told(c)
	}
	l.Step = txstore.Step{Name: claims[0].name, Reads: txstore.Queue, Apply: func(r *txstore.Record) {
		if l.find(r) {
			// InnoDB shows a commit before it is on disk. A write after it
			// makes sure that no crash takes back a grant that was believed.
			r.Changed |= txstore.Queue
		}
	}}
	return l
}

// find notes where the claims stand, and reports whether there is a new grant.
// One whose page is folded among the waiters is taken to wait there.
func (l *look) find(r *txstore.Record) (granted bool) {
	onPage := map[uint64][]*claim{}
	for _, c := range l.claims {
		onPage[queue.PageOf(c.place)] = append(onPage[queue.PageOf(c.place)], c)
	}
	r.Unfold(func(e *queue.Entry) bool { return e.Token != 0 && onPage[queue.PageOf(e.Place)] != nil })
	l.found = make(map[string]sighting, len(l.claims))
	ahead := 0
	for _, e := range r.Queue {
		if e.Stub != nil {
			for _, c := range onPage[queue.PageOf(e.Place)] {
				l.found[c.id] = sighting{driver.Standing{Live: true}, ahead}
			}
		} else if was, ours := l.told[e.ID]; ours {
			l.found[e.ID] = sighting{driver.Standing{Live: true, Token: e.Token, Broken: e.Broken}, ahead}
			granted = granted || was.Live && e.Token != was.Token
		}
		ahead += e.Count()
	}
	return granted
}

func (s *Store) report(l *look) {
	for _, c := range l.claims {
		now, told := l.found[c.id], s.claims.told(c)
		c.version.Store(l.version)
		c.ahead.Store(int64(now.ahead))
		notice := txstore.Notice{Client: c.client, Event: driver.Event{ID: c.id}}
		switch {
		case !told.Live:
			continue
		case !now.Live:
			s.claims.forget(c.claimKey)
		case now.Broken && !told.Broken:
		case now.Token > told.Token:
			notice.Token = now.Token
		default:
			continue
		}
		s.claims.deliver(c.name, []txstore.Notice{notice})
	}
}

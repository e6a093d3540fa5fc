package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/queue"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// maxReads is how many conditional writes a lone name gets before row locks.
// Those are held across round trips, so one slow client makes all others wait.
// Several contended names would rarely all succeed, and get only one.
const maxReads = 3

// longQueue is the length from which a failed write is too dear to risk twice.
const longQueue = 100

// run finishes the calls of some groups by ever dearer means: on a guess, on a
// read with a conditional write, and under row locks, which cannot starve.
func (s *Store) run(ctx context.Context, groups []*group) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	for reads := -1; len(groups) > 0; reads++ {
		var err error
		switch {
		case reads < 0:
			err = s.onGuess(ctx, groups)
		case reads == 0, reads < maxReads && len(groups) == 1 && !groups[0].needsLock:
			err = s.onRead(ctx, groups)
		default:
			for _, g := range groups {
				if !g.needsLock {
					s.guesses.noteConflict(g.name)
				}
			}
			err, reads = s.underLock(ctx, groups), -1
		}
		if err != nil && !errors.Is(err, ErrConflict) {
			return s.noted(err)
		}
		groups = unfinished(groups)
	}
	return nil
}

func (s *Store) onGuess(ctx context.Context, groups []*group) error {
	plans, now, scratch := make([]plan, 0, len(groups)), time.Now(), map[string]Row{}
	for _, g := range groups {
		seen := s.guesses.get(g.name)
		g.needsLock = seen.needsLock(g, now)
		if p, ok := seen.guess(g, now, scratch); ok {
			plans = append(plans, p)
		}
	}
	return s.store(ctx, plans)
}

func (s *Store) onRead(ctx context.Context, groups []*group) error {
	if groups = slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return g.needsLock }); len(groups) == 0 {
		return nil
	}
	depth := Data
	for _, g := range groups {
		depth = max(depth, g.depth)
	}
	snap, err := s.load(ctx, s.idsOf(groups), depth)
	if err != nil {
		return err
	}
	plans := make([]plan, len(groups))
	for i, g := range groups {
		plans[i] = g.plan(snap, false)
	}
	return s.store(ctx, plans)
}

func (s *Store) idsOf(groups []*group) []string {
	ids := make([]string, 0, 2*len(groups)+1)
	for _, g := range groups {
		ids = g.ask(rowIDs(ids, g.name, g.reads), g.calls, s.guesses.get(g.name).length > queue.PageSize)
	}
	return ids
}

func (s *Store) load(ctx context.Context, ids []string, depth Depth) (Snapshot, error) {
	snap, err := s.dialect.Load(ctx, append(ids, FormatID), depth)
	if err != nil {
		return snap, err
	}
	return snap, checkFormat(snap)
}

// store writes plans without locks, and completes those whose rows were still
// as they assume.
func (s *Store) store(ctx context.Context, plans []plan) error {
	var changes []*Change
	var changing, creating []plan
	for _, p := range plans {
		switch {
		case p.change != nil:
			changing, changes = append(changing, p), append(changes, s.addressed(p))
		case p.creation != nil:
			creating = append(creating, p)
		default:
			s.complete(p, nil)
		}
	}
	if len(changes) > 0 {
		err := s.dialect.Save(ctx, changes)
		for _, p := range changing {
			if p.needsLock = p.change.NeedsLock || p.record.Queue.Count() > longQueue; p.change.Done {
				s.complete(p, nil)
			}
		}
		if err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
	}
	if len(creating) == 0 {
		return nil
	}
	return s.create(ctx, creating)
}

func (s *Store) create(ctx context.Context, plans []plan) error {
	creations := make([]*Creation, len(plans))
	for i, p := range plans {
		creations[i] = p.creation
	}
	if err := s.dialect.Create(ctx, creations); err != nil {
		return err
	}

	// A value is read only now: before, a whole update could still slip in.
	var ids []string
	for _, p := range plans {
		if c := p.creation; c.Done && c.TokenID != "" && (c.Token == 0 || p.reads&txstore.Value != 0) {
			ids = rowIDs(append(ids, c.TokenID), p.name, p.reads&txstore.Value)
		}
	}
	var snap Snapshot
	if len(ids) > 0 {
		var err error
		if snap, err = s.load(ctx, ids, Data); err != nil {
			return fmt.Errorf("read a new claim back: %s", err.Error()) // no refusal, since the claim stands
		}
	}
	for _, p := range plans {
		c := p.creation
		if c.Done && c.TokenID != "" {
			if c.Token == 0 || p.reads&txstore.Value != 0 {
				row := snap.Rows[c.TokenID]
				if row.Version != c.Version {
					continue // ended already; the next read finds out how
				}
				c.Token = row.Token
			}
			p.replay(snap)
		}
		if c.Done {
			s.complete(p, c)
		}
	}
	return nil
}

// replay gives the call that created a queue its true token and value.
func (p plan) replay(snap Snapshot) {
	r := p.record
	r.Queue, r.Value, r.token.Token, r.grants = nil, valueIn(snap, p.name, p.reads), p.creation.Token-1, 0
	p.calls[p.count-1].Apply(&r.Record)
}

// addressed returns a plan's change, with the notices that cannot be delivered here.
func (s *Store) addressed(p plan) *Change {
	p.change.Notices = s.claims.remote(p.record.Notices)
	return p.change
}

// complete ends the calls of a plan that is stored.
func (s *Store) complete(p plan, created *Creation) {
	if p.record == nil {
		return
	}
	if p.reads&txstore.Queue != 0 {
		s.guesses.set(p.name, p.record.Queue.Count(), created)
	}
	s.claims.deliver(p.name, p.record.Notices)
	p.finish(p.count, nil)
}

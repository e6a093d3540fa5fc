package sqlstore

import (
	"context"
	"slices"
)

// A party is one caller's share of a transaction under row locks. Its calls are copies,
// since the transaction goes on if the caller gives up.
type party struct {
	calls []call
	err   error // why some are not done
}

// underLock sends all that needs row locks through one transaction at a time in
// each lane.
//
// Row locks are held across round trips. With a transaction for each batch,
// poll and renewal, a slow moment would lengthen the server's line until calls
// timed out in it, and their retries would keep it that long.
func (s *Store) underLock(ctx context.Context, groups []*group) error {
	p, withValue := &party{}, false
	for _, g := range groups {
		for _, c := range g.calls {
			p.calls, withValue = append(p.calls, *c), withValue || c.CarriesValue()
		}
	}
	if err := s.locker.Do(ctx, p, withValue); err != nil {
		return err
	}
	for _, g := range groups {
		for i, c := range g.calls {
			*c = p.calls[i]
		}
		p.calls = p.calls[len(g.calls):]
		g.calls, g.needsLock = slices.DeleteFunc(g.calls, func(c *call) bool { return c.done }), false
	}
	return p.err
}

func (s *Store) lockParties(ctx context.Context, parties []*party) error {
	var calls []*call
	for _, p := range parties {
		for i := range p.calls {
			calls = append(calls, &p.calls[i])
		}
	}
	err := inChunks(calls, func(groups []*group) error { return s.lockAndRun(ctx, groups) })
	for _, p := range parties {
		p.err = err
	}
	return nil
}

// lockAndRun runs one transaction. It leaves out the groups whose head is gone.
func (s *Store) lockAndRun(ctx context.Context, groups []*group) error {
	heads := make([]string, len(groups))
	for i, g := range groups {
		heads[i] = g.head
	}
	var plans []plan
	err := s.dialect.Lock(ctx, heads, append(s.idsOf(groups), FormatID), func(snap Snapshot) (changes []*Change) {
		if checkFormat(snap) != nil {
			return nil // the next read reports it
		}
		for _, g := range groups {
			if !snap.Locked[g.head] {
				continue // gone, so there is nothing to lock
			}
			token, isQueue := TokenID(g.head)
			p := g.plan(snap, isQueue && !snap.Locked[token])
			if plans = append(plans, p); p.change != nil {
				changes = append(changes, s.addressed(p))
			}
		}
		return changes
	})
	if err != nil {
		return err
	}
	for _, p := range plans {
		s.complete(p, nil)
	}
	return nil
}

// Package sqlstore is all that the SQL stores share, which is all but the
// statements: the rows, the way from a call to a transaction, sweeping and
// polling.
package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/batch"
	"github.com/holdfast-lock/holdfast/internal/clock"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

const (
	// MaxList keeps the lists in a statement under 1,000 items, from which
	// MariaDB plans them in another way.
	MaxList      = 800
	maxNames     = MaxList / 2
	guardedRetry = 20 * time.Millisecond
)

// A Store is a [driver.Store] that polls.
type Store struct {
	txstore.Calls
	dialect     Dialect
	merger      batch.Lanes[*call]
	locker      batch.Lanes[*party] // see underLock
	connections chan struct{}       // a place for each connection that calls other than renewals may take
	guesses     guesses
	claims      claims
	upkeep      upkeep
}

// New returns a store whose dialect has a pool of the given size, or of no
// fixed size if that is 0.
func New(dialect Dialect, poolSize int) *Store {
	if poolSize <= 0 {
		poolSize = math.MaxInt32
	}
	s := &Store{dialect: dialect, connections: make(chan struct{}, max(1, poolSize-1))}
	s.upkeep.turn = make(chan struct{}, 1)
	s.Calls = txstore.New(s.transact)
	s.locker = batch.NewLanes(batch.Serial, s.lockParties)
	s.merger = batch.NewLanes(batch.Overlapped, func(ctx context.Context, calls []*call) error {
		s.send(ctx, calls)
		return nil
	})
	return s
}

func (s *Store) transact(ctx context.Context, steps ...txstore.Step) error {
	if steps[0].Renewal {
		return s.renew(ctx, steps)
	}
	return s.merge(ctx, steps[0])
}

// renew goes around the other calls. Trouble with one name is no failure for the others.
func (s *Store) renew(ctx context.Context, steps []txstore.Step) error {
	ctx, cancel := context.WithTimeout(ctx, driver.Timeout)
	defer cancel()
	calls := make([]*call, len(steps))
	for i, step := range steps {
		calls[i] = &call{Step: step}
	}
	s.send(ctx, calls)
	err := calls[0].Err
	for i, c := range calls {
		if steps[i].Err = c.Err; c.Err == nil {
			err = nil
		}
	}
	return err
}

// merge sends a step along with those of other callers. It waits for a guard
// out here, where that holds up nobody else.
func (s *Store) merge(ctx context.Context, step txstore.Step) error {
	for start := time.Now(); ; {
		c := &call{Step: step}
		if err := s.merger.Do(ctx, c, c.CarriesValue()); err != nil {
			return err
		}
		if !errors.Is(c.Err, errGuarded) || time.Since(start) > driver.Timeout/2 || !clock.Sleep(ctx, guardedRetry) {
			return c.Err
		}
	}
}

// send finishes every call, with an error if need be.
func (s *Store) send(ctx context.Context, calls []*call) {
	if len(calls) == 0 {
		return
	}
	work := func() error {
		return inChunks(calls, func(groups []*group) error { return s.run(ctx, groups) })
	}
	var err error
	if calls[0].Renewal {
		err = work()
	} else {
		err = s.withConnection(ctx, work)
	}
	for _, c := range calls {
		if !c.done {
			c.Err = err
		}
	}
}

// withConnection runs work once that leaves a connection of the pool for renewals.
func (s *Store) withConnection(ctx context.Context, work func() error) error {
	select {
	case s.connections <- struct{}{}:
		defer func() { <-s.connections }()
		return work()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Acquire implements [driver.Store].
func (s *Store) Acquire(ctx context.Context, r driver.Request) (driver.Reply, error) {
	reply, err := s.Calls.Acquire(ctx, r)
	if err == nil && reply.Busy == nil {
		r.Claim.Place = reply.Place
		s.claims.track(&r.Claim, driver.Standing{Live: true, Token: reply.Token})
	}
	return reply, err
}

// Renew implements [driver.Store].
func (s *Store) Renew(ctx context.Context, claims []driver.Claim) ([]driver.Standing, error) {
	standings, err := s.Calls.Renew(ctx, claims)
	for i, standing := range standings {
		if standing.Err == nil {
			s.claims.track(&claims[i], standing)
		}
	}
	return standings, err
}

// Commit implements [driver.Store].
func (s *Store) Commit(ctx context.Context, c driver.Commit) (driver.Outcome, error) {
	if c.Write != nil {
		if err := s.checkSize(ctx, len(c.Write.Data)); err != nil {
			return 0, err
		}
	}
	if c.Release {
		s.claims.forget(claimKey{c.Name, c.ID})
	}
	return s.Calls.Commit(ctx, c)
}

// checkSize refuses a value before it can fail a whole batch.
func (s *Store) checkSize(ctx context.Context, size int) error {
	if size > driver.MaxValue {
		return fmt.Errorf("%w: a value of %d bytes is over the limit of %d", driver.ErrInvalid, size, driver.MaxValue)
	}
	if err := s.prepare(ctx); err != nil {
		return err
	}
	if limit := s.upkeep.maxData.Load(); int64(size) > limit {
		return fmt.Errorf("%w: a value of %d bytes is over the server's max_allowed_packet of %d", driver.ErrRefused, size, limit)
	}
	return nil
}

// Names implements [driver.Store].
func (s *Store) Names(ctx context.Context, prefix string, with driver.Content) (names []string, err error) {
	kind := queueKind
	if with == driver.Journals {
		kind = journalKind
	}
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	err = s.withConnection(ctx, func() error {
		names, err = s.dialect.List(ctx, kind+prefix, false, math.MaxInt32)
		return s.noted(err)
	})
	for i, id := range names {
		names[i] = nameOf(id)
	}
	return names, err
}

// Traits implements [driver.Store].
func (s *Store) Traits() driver.Traits { return driver.Traits{MaxValue: driver.MaxValue} }

package main

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/clock"
	"github.com/holdfast-lock/holdfast/jobs"
)

// spread runs op for each of n items, from at most 256 callers.
func spread(ctx context.Context, n int, op operation) error {
	var next atomic.Int64
	return parallel(ctx, min(n, 256), func(ctx context.Context, _ int) error {
		for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
			if err := op(ctx, i-1); err != nil {
				return err
			}
		}
		return nil
	})
}

// hold takes n locks, which the end of the trial releases.
func (t *trial) hold(locks *holdfast.Client, n int) ([]*holdfast.Lock, error) {
	held := make([]*holdfast.Lock, n)
	return held, spread(t, n, func(ctx context.Context, i int) (err error) {
		held[i], err = locks.Acquire(ctx, t.nth(i))
		return err
	})
}

func manyHeld(t *trial, locks *holdfast.Client, n int) error {
	_, err := t.hold(locks, n)
	return err
}

func readers(t *trial, locks *holdfast.Client, n int) error {
	return spread(t, n, func(ctx context.Context, _ int) error {
		_, err := locks.Acquire(ctx, t.name, holdfast.Shared())
		return err
	})
}

func histories(t *trial, locks *holdfast.Client, n int) error {
	return spread(t, n, func(ctx context.Context, i int) error { return jobs.Job{Name: t.nth(i)}.Do(ctx, locks, nothing) })
}

func set[T any](t *trial, locks *holdfast.Client, v T) error {
	return holdfast.Update(t, locks, t.name, func(_ context.Context, stored *T) error {
		*stored = v
		return nil
	})
}

func value(t *trial, locks *holdfast.Client, kilobytes int) error {
	return set(t, locks, document{Padding: strings.Repeat("x", kilobytes*1000)})
}

func largest(t *trial, locks *holdfast.Client, percent int) error {
	return value(t, locks, locks.Store().Traits().MaxValue/1000*min(percent, 100)/100-1)
}

func queued(t *trial, locks *holdfast.Client, n int) error {
	_, err := t.queue(locks, n, nothing)
	return err
}

// A queue is waiters behind a holder, each of which queues again after its turn.
type queue struct {
	holder   *holdfast.Lock
	disperse func() error // ends every wait, and returns any failure of a waiter
}

// queue lines n waiters up for the trial's name. They belong to four clients,
// unless the trial gives each its own.
func (t *trial) queue(locks *holdfast.Client, n int, turn func(context.Context) error, o ...holdfast.Option) (*queue, error) {
	owners := 4
	if t.ownClients {
		owners = n
	}
	clients, err := t.clients(owners)
	if err != nil {
		return nil, err
	}
	holder, err := locks.Acquire(t, t.name)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(t)
	ended, name := make(chan error, 1), t.name
	go func() {
		defer stop()
		ended <- parallel(ctx, n, func(ctx context.Context, i int) (err error) {
			for err == nil {
				err = clients[i%len(clients)].Do(ctx, name, turn, o...)
			}
			return err
		})
	}()
	q := &queue{holder, sync.OnceValue(func() error {
		stop()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})}
	t.Cleanup(func() { _ = q.disperse() })
	if err := awaitWaiters(ctx, locks, name, n); err != nil {
		return nil, errors.Join(q.disperse(), err)
	}
	return q, nil
}

func awaitWaiters(ctx context.Context, locks *holdfast.Client, name string, n int) error {
	return await(ctx, 2*time.Millisecond, func() (bool, error) {
		s, err := locks.Store().Inspect(ctx, name, 0)
		return err == nil && s.Waiting == n, nil
	})
}

// handovers times a queue that stays n long while the lock goes round.
func handovers(t *trial, locks *holdfast.Client, n int) (float64, error) {
	var g guard
	var grants atomic.Int64
	q, err := t.queue(locks, n, func(context.Context) error {
		grants.Add(1)
		return g.visit(1, 1, 0)
	})
	if err != nil {
		return 0, err
	}
	// reach returns the count of grants once it is above the given one.
	reach := func(above int64) (now int64) {
		_ = await(t, time.Millisecond, func() (bool, error) {
			now = grants.Load()
			return now > above, nil
		})
		return now
	}
	if err := q.holder.Release(); err != nil {
		return 0, err
	}
	first, last := reach(1), int64(0)
	seconds, err := t.timed(1, func() error {
		clock.Sleep(t, t.duration)
		last = reach(first)
		return t.Err()
	})
	return seconds / float64(last-first), errors.Join(err, q.disperse())
}

package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/election"
)

func kindRows() []row {
	return []row{
		sized("shared", "A reader in and out, beside %s others", 10, 5000, among(readers, read)),
		sized("admit", "A writer's release admits %s readers, per reader", 10, 5000, admitReaders),
		sized("read-write", "%s callers, one turn in ten a write, per turn", 4, 100, readAndWrite),
		sized("semaphore", "A semaphore of %s with twice as many callers, per turn", 4, 1000, semaphore),
		sized("clients-own", "%s clients with their own names, per turn", 4, 64, byClients(ownName)),
		sized("clients-read", "%s clients that read one name, per turn", 4, 64, byClients(readOne)),
		sized("clients-limit", "%s clients in a semaphore with room for all, per turn", 4, 64, byClients(takePlace)),
		sized("clients-update", "%s clients that update one value, per turn", 4, 64, updateByClients),
		sized("also", "%s names at once, per name", 2, 100, perItem(severalNames)),
		sized("election", "Resignation to the next leader, %s candidates", 3, 100, elections),
		sized("deadlock", "Deadlock found in a cycle of %s", 2, 32, deadlock),
	}
}

func read(t *trial, locks *holdfast.Client) error {
	return locks.Do(t, t.name, nothing, holdfast.Shared())
}

func admitReaders(t *trial, locks *holdfast.Client, n int) (float64, error) {
	var inside atomic.Int64
	all := make(chan struct{})
	q, err := t.queue(locks, n, func(ctx context.Context) error {
		if inside.Add(1) == int64(n) {
			close(all)
		}
		<-ctx.Done()
		return ctx.Err()
	}, holdfast.Shared())
	if err != nil {
		return 0, err
	}
	if inside.Load() > 0 {
		return 0, errOverlap
	}
	return t.timed(n, func() error {
		err := q.holder.Release()
		select {
		case <-all:
		case <-t.Done():
		}
		return errors.Join(err, t.Err())
	})
}

func readAndWrite(t *trial, locks *holdfast.Client, n int) (float64, error) {
	var g guard
	var turns atomic.Int64
	return t.pace(n, func(ctx context.Context, _ int) error {
		places, mode := int64(1), holdfast.Shared()
		if turns.Add(1)%10 == 0 {
			places, mode = int64(n), holdfast.Limit(1)
		}
		return locks.Do(ctx, t.name, func(context.Context) error { return g.visit(places, int64(n), 0) }, mode)
	})
}

func semaphore(t *trial, locks *holdfast.Client, n int) (float64, error) {
	var g guard
	return t.pace(2*n, func(ctx context.Context, _ int) error {
		return locks.Do(ctx, t.name, func(context.Context) error { return g.visit(1, int64(n), 0) }, holdfast.Limit(n))
	})
}

// A turn is what client i does again and again.
type turn func(ctx context.Context, t *trial, locks *holdfast.Client, i int) error

// byClients gives each caller a client of its own, so that no calls are merged.
func byClients(do turn) probe {
	return func(t *trial, _ *holdfast.Client, n int) (float64, error) {
		clients, err := t.clients(n)
		if err != nil {
			return 0, err
		}
		t.duration *= 4
		defer func() { t.duration /= 4 }()
		return t.pace(n, func(ctx context.Context, i int) error { return do(ctx, t, clients[i], i) })
	}
}

func ownName(ctx context.Context, t *trial, locks *holdfast.Client, i int) error {
	return locks.Do(ctx, t.nth(i), nothing)
}

func readOne(_ context.Context, t *trial, locks *holdfast.Client, _ int) error { return read(t, locks) }

func takePlace(ctx context.Context, t *trial, locks *holdfast.Client, _ int) error {
	return locks.Do(ctx, t.name, nothing, holdfast.Limit(1000))
}

func updateByClients(t *trial, locks *holdfast.Client, n int) (float64, error) {
	var made atomic.Int64
	seconds, err := byClients(func(_ context.Context, t *trial, locks *holdfast.Client, _ int) error {
		made.Add(1)
		return updateValue(t, locks)
	})(t, locks, n)
	d, read := holdfast.Get[document](t, locks, t.name)
	return seconds, expect("updates counted", d.Count, int(made.Load()), errors.Join(err, read))
}

func severalNames(t *trial, locks *holdfast.Client, n int) (float64, error) {
	names := t.names(n)
	return t.pace(1, func(ctx context.Context, _ int) error {
		return locks.Do(ctx, names[0], nothing, holdfast.Also(names[1:]...))
	})
}

// elections has every leader resign at once and stand again.
func elections(t *trial, locks *holdfast.Client, n int) (float64, error) {
	var g guard
	return t.pace(n, func(ctx context.Context, _ int) error {
		return election.Run(ctx, locks, t.name, func(context.Context) error { return g.visit(1, 1, 0) })
	})
}

// deadlock has n callers each hold one name and ask for the next one's.
func deadlock(t *trial, locks *holdfast.Client, n int) (float64, error) {
	held, err := t.hold(locks, n)
	if err != nil {
		return 0, err
	}
	var found []time.Duration
	var mu sync.Mutex
	began := time.Now()
	defer context.AfterFunc(t, func() { _ = locks.Close() })() // the waits do not carry the trial's context
	err = parallel(t, n, func(_ context.Context, i int) error {
		err := locks.Do(held[i].Context(), t.nth((i+1)%n), nothing)
		if errors.Is(err, holdfast.ErrDeadlock) {
			mu.Lock()
			found, err = append(found, time.Since(began)), nil
			mu.Unlock()
		}
		return errors.Join(err, held[i].Release())
	})
	if err := expect("victims", len(found), 1, err); err != nil {
		return 0, err
	}
	return found[0].Seconds(), nil
}

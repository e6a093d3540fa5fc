package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/election"
	"github.com/holdfast-lock/holdfast/jobs"
)

// A probe is work whose cost should not depend on a size n. It sets its scene
// and returns the seconds that one unit of the work takes.
type probe func(t *trial, locks *holdfast.Client, n int) (float64, error)

var (
	few    = metric{key: "few", format: seconds}
	many   = metric{key: "many", format: seconds}
	growth = metric{key: "growth", title: "Growth", format: times, absolute: true}
)

// atSizes runs a probe at two sizes, each on a fresh scene.
func atSizes(small, large int, p probe) workload {
	return watchingScripts(func(t *trial) (sample, error) {
		s, name := sample{}, t.name
		t.duration /= 6
		for i, n := range []int{small, large} {
			t.name = fmt.Sprint(name, i)
			locks, err := t.clients(1)
			if err == nil {
				s[[]string{few.key, many.key}[i]], err = p(t, locks[0], t.scaled(n))
			}
			if t.close(); err != nil {
				return nil, fmt.Errorf("at %d: %w", t.scaled(n), err)
			}
		}
		s[growth.key] = s[many.key] / s[few.key]
		return s, nil
	})
}

// sized is a row that runs a probe on every store. The title has a %s for the sizes.
func sized(name, title string, small, large int, p probe) row {
	return row{name, fmt.Sprintf(title, number(float64(small))+" → "+number(float64(large))), everywhere(ours, stores...), atSizes(small, large, p), nil}
}

func tenfold(name, title string, n int, p probe) row { return sized(name, title, n, 10*n, p) }

func sweepRows() []row {
	return []row{
		tenfold("names", "`Do`, a name of %s bytes", 51, longName),
		tenfold("skew", "`Do`, 32 callers on %s names of skewed popularity", 100, skewed),
		tenfold("reentry", "`Do` re-entered %s deep, per level", 10, nested(true)),
		tenfold("nested", "`Do` nested on %s names, per name", 10, nested(false)),
		tenfold("held", "`Acquire` and `Release` of %s locks, per lock", 200, acquireAll),
		tenfold("try", "`TryAcquire` and `Release` beside %s held locks", 200, among(manyHeld, tryFree)),
		tenfold("busy", "`TryDo`, refused behind %s waiters", 50, among(queued, tryBusy)),
		tenfold("waiters", "Hand-over with %s waiters", 50, handovers),
		tenfold("cancel", "%s waiters queue and give up, per waiter", 50, giveUp),
		tenfold("status", "`Status` of %s waiters, per waiter", 50, perItem(among(queued, status))),
		tenfold("leader", "`election.Watch` finds the leader of %s candidates", 10, among(queued, leader)),
		tenfold("list", "`List` of %s locks, per lock", 200, perItem(among(manyHeld, listAll))),
		tenfold("list-one", "`List` of one lock among %s", 200, among(manyHeld, listOne)),
		sized("break", "`Break` and `BreakNow` of %s readers, per reader", 10, 1000, breakReaders),
		tenfold("ticket", "A ticket taken, extended and released beside %s held locks", 200, among(manyHeld, ticket)),
		tenfold("update", "`Update` of %s KB, per KB", 100, perItem(among(value, updateValue))),
		tenfold("update-limit", "`Update` of %s percent of the size limit, per percent", 10, perItem(among(largest, updateValue))),
		tenfold("get", "`Get` of %s KB, per KB", 100, perItem(among(value, getValue))),
		tenfold("save", "`Load`, `Delete` and `Save` of %s KB under one lock, per KB", 10, perItem(among(value, loadAndSave))),
		tenfold("group", "`Update` of one value by %s goroutines", 50, groupUpdate),
		tenfold("job", "`jobs.Job.Do` and `jobs.Inspect` beside %s other jobs", 20, among(histories, runJob)),
		tenfold("jobs", "`jobs.List` of %s jobs, per job", 20, perItem(among(histories, listJobs))),
		tenfold("close", "`Close` with %s held locks, per lock", 200, closeClient),
	}
}

type (
	// A scene fills the store with n of something, for the rest of the trial.
	scene func(t *trial, locks *holdfast.Client, n int) error
	// A call is what is timed in a scene.
	call func(t *trial, locks *holdfast.Client) error
)

func among(set scene, c call) probe {
	return func(t *trial, locks *holdfast.Client, n int) (float64, error) {
		if err := set(t, locks, n); err != nil {
			return 0, err
		}
		if err := c(t, locks); err != nil { // also waits for the store to digest the scene
			return 0, err
		}
		return t.pace(1, func(context.Context, int) error { return c(t, locks) })
	}
}

func perItem(p probe) probe {
	return func(t *trial, locks *holdfast.Client, n int) (float64, error) {
		seconds, err := p(t, locks, n)
		return seconds / float64(n), err
	}
}

func expect(what string, got, want int, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("%d %s, not %d", got, what, want)
	}
	return err
}

func longName(t *trial, locks *holdfast.Client, n int) (float64, error) {
	name := t.name + strings.Repeat("é", max(0, min(n, 512)-len(t.name))/2)
	return t.pace(1, func(ctx context.Context, _ int) error { return locks.Do(ctx, name, nothing) })
}

func skewed(t *trial, locks *holdfast.Client, n int) (float64, error) {
	names, guards, ranks := t.names(n), make([]guard, n), make([]*rand.Zipf, 32)
	for i := range ranks {
		ranks[i] = rand.NewZipf(rand.New(rand.NewPCG(1, uint64(i))), 1.1, 1, uint64(n-1))
	}
	return t.pace(len(ranks), func(ctx context.Context, i int) error {
		rank := ranks[i].Uint64()
		return locks.Do(ctx, names[rank], func(context.Context) error { return guards[rank].visit(1, 1, 0) })
	})
}

func nested(sameName bool) probe {
	return perItem(func(t *trial, locks *holdfast.Client, n int) (float64, error) {
		names := t.names(n + 1)
		var descend func(ctx context.Context, depth int) error
		descend = func(ctx context.Context, depth int) error {
			name := names[depth]
			if depth == n {
				return nil
			} else if sameName {
				name = t.name
			}
			return locks.Do(ctx, name, func(ctx context.Context) error { return descend(ctx, depth+1) })
		}
		outer, err := locks.Acquire(t, t.name)
		if err != nil {
			return 0, err
		}
		return t.pace(1, func(context.Context, int) error { return descend(outer.Context(), 0) })
	})
}

func acquireAll(t *trial, locks *holdfast.Client, n int) (float64, error) {
	return t.timed(n, func() error {
		held, err := t.hold(locks, n)
		if err != nil {
			return err
		}
		return spread(t, n, func(_ context.Context, i int) error { return held[i].Release() })
	})
}

func closeClient(t *trial, locks *holdfast.Client, n int) (float64, error) {
	if err := manyHeld(t, locks, n); err != nil {
		return 0, err
	}
	return t.timed(n, locks.Close)
}

func giveUp(t *trial, locks *holdfast.Client, n int) (float64, error) {
	return t.timed(n, func() error {
		q, err := t.queue(locks, n, nothing)
		if err != nil {
			return err
		}
		if err := q.disperse(); err != nil {
			return err
		}
		return awaitWaiters(t, locks, t.name, 0)
	})
}

func breakReaders(t *trial, locks *holdfast.Client, n int) (float64, error) {
	if err := readers(t, locks, n); err != nil {
		return 0, err
	}
	return t.timed(n, func() error {
		s, err := locks.Status(t, t.name)
		if err != nil {
			return err
		}
		broken, err := locks.Break(t, s)
		_, removed := locks.BreakNow(t, s)
		return expect("broken", broken, n, errors.Join(err, removed))
	})
}

func groupUpdate(t *trial, _ *holdfast.Client, n int) (float64, error) {
	s, err := updates(n, 100)(t)
	return s[callTime.key], err
}

func tryFree(t *trial, locks *holdfast.Client) error {
	l, err := locks.TryAcquire(t, t.name)
	if err != nil {
		return err
	}
	return l.Release()
}

func tryBusy(t *trial, locks *holdfast.Client) error {
	if err := locks.TryDo(t, t.name, func(context.Context) error { return errOverlap }); !errors.Is(err, holdfast.ErrBusy) {
		return err
	}
	return nil
}

func status(t *trial, locks *holdfast.Client) error {
	s, err := locks.Status(t, t.name)
	return expect("holders", len(s.Holders), 1, err)
}

func leader(t *trial, locks *holdfast.Client) error {
	for current, err := range election.Watch(t, locks, t.name) {
		return expect("as the leader's process", current.PID, os.Getpid(), err)
	}
	return t.Err()
}

func listAll(t *trial, locks *holdfast.Client) error {
	_, err := locks.List(t, t.name)
	return err
}

func listOne(t *trial, locks *holdfast.Client) error {
	found, err := locks.List(t, t.nth(0))
	return expect("locks", len(found), 1, err)
}

func ticket(t *trial, locks *holdfast.Client) error {
	ticket, err := locks.AcquireTicket(t, t.name, trialLimit)
	if err != nil {
		return err
	}
	return errors.Join(locks.ExtendTicket(t, ticket, trialLimit), locks.ReleaseTicket(t, ticket))
}

func updateValue(t *trial, locks *holdfast.Client) error {
	return holdfast.Update(t, locks, t.name, func(_ context.Context, d *document) error {
		d.Count++
		return nil
	})
}

func getValue(t *trial, locks *holdfast.Client) error {
	_, err := holdfast.Get[document](t, locks, t.name)
	return err
}

func loadAndSave(t *trial, locks *holdfast.Client) error {
	l, err := locks.Acquire(t, t.name)
	if err != nil {
		return err
	}
	d, err := holdfast.Load[document](t, l)
	return errors.Join(err, holdfast.Delete(t, l), holdfast.Save(t, l, d), l.Release())
}

func runJob(t *trial, locks *holdfast.Client) error {
	err := jobs.Job{Name: t.name}.Do(t, locks, nothing)
	_, inspected := jobs.Inspect(t, locks, t.name)
	return errors.Join(err, inspected)
}

func listJobs(t *trial, locks *holdfast.Client) error {
	_, err := jobs.List(t, locks, t.name)
	return err
}

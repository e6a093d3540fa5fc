// Package txstore makes a [driver.Store] out of anything that can change a
// record atomically. It holds what every store but Redis has in common: the
// meaning of each call, as a function of the record.
package txstore

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
)

// A Transact function runs each step on the record of its name, stores what
// the step changed, and then delivers its notices. Each step is atomic, and
// steps on one name run in order; the list as a whole need not be atomic.
// It may run a step again on a fresh record, and the last run counts.
//
// Only renewals come several at a time.
type Transact func(ctx context.Context, steps ...Step) error

// A Step is one call of [driver.Store] on one name.
type Step struct {
	Name    string
	Reads   Parts
	Writes  Parts // the most that Apply may change
	Renewal bool  // must not queue behind other calls
	Apply   func(*Record)
	Err     error // for the backend: why this step failed, if others did not

	// What it needs of a long queue, beside the front.

	Place   uint64 // of its claim, if known
	Adds    bool   // a place for a new claim
	Repeats bool   // all of it: an earlier copy may have added that claim
	Counts  bool   // the number of waiters
}

// CarriesValue reports whether the step may take as long as [driver.ValueTimeout].
func (s *Step) CarriesValue() bool { return (s.Reads|s.Writes)&Value != 0 }

// Settle returns a step that only applies the grant rule.
func Settle(name string) Step {
	return Step{Name: name, Reads: Queue, Writes: Queue, Apply: func(r *Record) { r.settle("") }}
}

// Calls gives a store the methods of [driver.Store] that work on records.
// The store embeds it, and adds Names, Watch, Traits and Close.
type Calls struct{ transact Transact }

// New returns the calls that run through transact.
func New(transact Transact) Calls { return Calls{transact} }

// call runs one step and returns its result. After an error the result is not
// touched, since a merged call may still be running the step.
func call[T any](ctx context.Context, c Calls, step Step, apply func(*Record) T) (T, error) {
	var result, none T
	step.Apply = func(r *Record) { result = apply(r) }
	if err := c.transact(ctx, step); err != nil {
		return none, err
	}
	return result, nil
}

// Acquire implements [driver.Store].
func (c Calls) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	step := Step{Name: req.Claim.Name, Reads: Queue, Writes: Queue, Adds: true, Repeats: !req.First, Counts: !req.Wait}
	if req.Load {
		step.Reads |= Value
	}
	var abandoned atomic.Bool // the step may yet run, and then after a later copy
	reply, err := call(ctx, c, step, func(r *Record) driver.Reply { return r.acquire(&req, req.First && !abandoned.Load()) })
	abandoned.Store(err != nil)
	return reply, err
}

// Renew implements [driver.Store].
func (c Calls) Renew(ctx context.Context, claims []driver.Claim) ([]driver.Standing, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	found := make([]driver.Standing, len(claims))
	steps := make([]Step, len(claims))
	for i := range claims {
		steps[i] = Step{
			Name: claims[i].Name, Reads: Queue, Writes: Queue, Renewal: true, Place: claims[i].Place,
			Apply: func(r *Record) { found[i] = r.renew(&claims[i]) },
		}
	}
	if err := c.transact(ctx, steps...); err != nil {
		return nil, err
	}
	standings := make([]driver.Standing, len(claims))
	for i := range steps {
		if standings[i].Err = steps[i].Err; steps[i].Err == nil { // one that failed may still be running
			standings[i] = found[i]
		}
	}
	return standings, nil
}

// Commit implements [driver.Store].
func (c Calls) Commit(ctx context.Context, commit driver.Commit) (driver.Outcome, error) {
	step := Step{Name: commit.Name, Reads: Queue, Writes: Queue, Place: commit.Place}
	if commit.Write != nil {
		step.Reads |= Receipt
		step.Writes |= Value | Receipt
	}
	return call(ctx, c, step, func(r *Record) driver.Outcome { return r.commit(&commit) })
}

// Read implements [driver.Store].
func (c Calls) Read(ctx context.Context, name, _ string) (driver.Value, error) {
	return call(ctx, c, Step{Name: name, Reads: Value}, func(r *Record) driver.Value { return r.Value })
}

// Inspect implements [driver.Store].
func (c Calls) Inspect(ctx context.Context, name string, maxWaiters int) (driver.Status, error) {
	step := Step{Name: name, Reads: Queue, Writes: Queue, Counts: true}
	return call(ctx, c, step, func(r *Record) driver.Status { return r.status(name, maxWaiters) })
}

// Break implements [driver.Store].
func (c Calls) Break(ctx context.Context, name, id string, place uint64, now bool) (bool, error) {
	step := Step{Name: name, Reads: Queue, Writes: Queue, Place: place}
	return call(ctx, c, step, func(r *Record) bool { return r.revoke(id, place, now) })
}

// Swap implements [driver.Store].
func (c Calls) Swap(ctx context.Context, name string, prev, next []byte, keep time.Duration) (driver.Journal, error) {
	step := Step{Name: name, Reads: Journal, Writes: Journal}
	return call(ctx, c, step, func(r *Record) driver.Journal { return r.swap(prev, next, keep) })
}

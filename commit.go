package holdfast

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/retry"
)

// commit writes under a claim, releases it, or both, and returns the truth
// about the write or, without one, the release.
func (c *Client) commit(ctx context.Context, cl *claim, w *driver.Write, release bool) error {
	request := driver.Commit{Ref: cl.ref(), Place: cl.place, Write: w, Release: release}
	outcome, doubt, err := retry.Timed(ctx, c.clock, w != nil, func(ctx context.Context, _ time.Duration) (driver.Outcome, error) {
		return c.store.Commit(ctx, request)
	})
	if err != nil && release {
		c.withdraw(cl, false)
	}
	switch {
	case outcome == driver.Done:
		return nil
	case w != nil && doubt && outcome != driver.Denied:
		return unknownOutcome(cl.Name, err)
	case err != nil:
		return err
	case w == nil && doubt: // the first try released it, and only the reply was lost
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if outcome == driver.Gone {
		cl.vanish(whyGone)
	} else {
		cl.lapse("the store refused the write")
	}
	return cl.lock.lost
}

// unknownOutcome does not wrap the store's error, which promises that nothing was written.
func unknownOutcome(name string, cause error) error {
	why := "the reply was lost, and the lock has ended since"
	if cause != nil {
		why = cause.Error()
	}
	return fmt.Errorf("%w: %q: %s", ErrUnknownOutcome, name, why)
}

// withdraw removes a claim in the background, and keeps trying for as long as
// the claim could block others. With inFlight, the request that makes the claim
// may yet arrive, so not finding it does not end the matter at once.
// The channel is closed after the first attempt.
func (c *Client) withdraw(cl *claim, inFlight bool) <-chan struct{} {
	c.untrack(cl)
	request := driver.Commit{Ref: Ref{Name: cl.Name, ID: cl.ID}, Place: cl.place, Release: true}
	tried := make(chan struct{})
	closeTried := sync.OnceFunc(func() { close(tried) })
	c.background.Go(func() {
		start, last := time.Now(), false
		for delay := retry.FirstDelay; ; delay = min(2*delay, time.Second) {
			outcome, err := c.store.Commit(c.life, request)
			closeTried()
			elapsed := time.Since(start)
			if err == nil && (outcome == driver.Done || !inFlight || last || elapsed > driver.Timeout) {
				return
			}
			if last || errors.Is(err, driver.ErrInvalid) || c.leased() && elapsed > cl.lease() {
				c.mu.Lock()
				c.litter = c.litter || last
				c.mu.Unlock()
				return
			}
			select {
			case <-time.After(delay):
			case <-c.closing:
				last = true
			}
		}
	})
	return tried
}

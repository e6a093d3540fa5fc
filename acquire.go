package holdfast

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/clock"
	"github.com/holdfast-lock/holdfast/internal/retry"
)

// A purpose is what a lock is taken for.
type purpose int

const (
	forFunc   purpose = iota // the caller's context reaches the work
	forUpdate                // as forFunc, and the value comes with the grant
	forHandle                // the caller's context bounds only the wait
)

// lock takes every name of a call, or none.
func (c *Client) lock(ctx context.Context, name string, o *options, p purpose) (*Lock, error) {
	names, err := c.namesOf(o, []string{name})
	if err != nil {
		return nil, err
	}
	l := &Lock{client: c, options: o, name: name, outer: lockIn(ctx)}
	parent := ctx
	if p == forHandle {
		parent = context.WithoutCancel(ctx)
	}
	l.ctx, l.cancel = context.WithCancelCause(context.WithValue(parent, lockKey{}, l))
	if err := l.begin(); err != nil {
		l.cancel(err)
		return nil, err
	}

	for _, n := range names {
		if err = l.take(ctx, n, p == forUpdate && n == name); err != nil {
			break
		}
	}
	if err == nil {
		err = l.start(p)
	}
	if err != nil {
		l.cancel(err)
		_ = l.free()
		l.emit(Event{Kind: Failed, Err: err}, l.began)
		l.forget()
		return nil, err
	}
	l.emit(Event{Kind: Acquired}, l.began)
	return l, nil
}

// namesOf checks a call and returns its names. Everyone takes names in sorted
// order, so two calls cannot each hold what the other waits for.
func (c *Client) namesOf(o *options, names []string) ([]string, error) {
	switch {
	case o.err != nil:
		return nil, o.err
	case o.key != "" && !c.traits.ValueKeys:
		return nil, invalidf("only Redis can keep a value at a key of your choice")
	case len(o.also) >= maxNames:
		return nil, invalidf("one call takes at most %d names, not %d", maxNames, len(o.also)+1)
	}
	names = append(names, o.also...)
	for _, n := range names {
		if err := CheckName(n); err != nil {
			return nil, err
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// start hands a lock that has all its names to the caller.
func (l *Lock) start(p purpose) error {
	c := l.client
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return ErrClosed
	case l.lost != nil:
		return l.lost
	}
	l.acquired, l.handedOut = max(c.clock.Now(), 1), p == forHandle
	if d := l.options.maxHold; d > 0 {
		l.maxHold = time.AfterFunc(d, l.overstay)
	}
	return nil
}

// take adds one name to the lock: by re-entry if it can, else by a claim.
func (l *Lock) take(ctx context.Context, name string, load bool) error {
	if entered, err := l.reenter(ctx, name); entered || err != nil {
		return err
	}
	// A claim says what its caller holds only once it has to wait.
	mayQueue := l.holdsNothing()
	for {
		if err := l.interrupted(ctx); err != nil {
			return err
		}
		patient := l.patience() > 0
		cl, reply, err := l.ask(ctx, name, patient && mayQueue, load)
		switch {
		case err != nil:
			return err
		case l.hold(name) != nil:
			return nil
		case reply.Busy == nil:
			// A claim that lapses or runs out of patience is followed by a new
			// one, with a new ID, so that a late grant for the old means nothing.
			if granted, err := l.await(ctx, cl); granted || err != nil {
				return err
			}
		case patient:
			mayQueue = true
		default:
			if err := l.refused(ctx, reply.Busy); err != nil {
				return err
			}
		}
	}
}

// ask sends a new claim to the store.
func (l *Lock) ask(ctx context.Context, name string, wait, load bool) (*claim, driver.Reply, error) {
	c := l.client
	cl := l.newClaim(name, wait)
	if err := c.track(cl); err != nil {
		return nil, driver.Reply{}, err
	}
	request := driver.Request{Claim: cl.request(), Wait: wait, First: true, Load: load, Key: l.options.key}
	var sent time.Duration
	reply, doubt, err := retry.Timed(ctx, c.clock, load, func(ctx context.Context, now time.Duration) (driver.Reply, error) {
		attempt := request
		sent, request.First = now, false
		return c.store.Acquire(ctx, attempt)
	})
	switch {
	case err == nil && reply.Busy == nil:
		if load && reply.Token != 0 {
			cl.loaded = &driver.Value{}
			*cl.loaded = reply.Value
		}
		if err = c.confirm(cl, &reply, sent, doubt); err != nil {
			c.withdraw(cl, false)
		}
	case doubt:
		c.withdraw(cl, true)
	default:
		c.untrack(cl)
	}
	return cl, reply, err
}

// refused judges a try that was not granted. It returns nil if the lock is not
// really busy, and another try is due.
func (l *Lock) refused(ctx context.Context, s *Status) error {
	if l.client.bury(ctx, s) {
		return nil
	}
	limit := l.options.limit
	for _, h := range s.Holders {
		limit = min(limit, h.Limit)
	}
	if s.Pause == 0 || s.Foreign != nil || len(s.Holders) >= limit {
		return &BusyError{*s}
	}
	// Nobody is in the way, but the store waits for holders that it may have forgotten.
	l.emit(Event{Kind: Waiting, Status: s}, l.began)
	clock.Sleep(ctx, min(s.Pause, 250*time.Millisecond))
	return nil
}

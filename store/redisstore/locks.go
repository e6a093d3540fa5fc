package redisstore

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/holdfast-lock/holdfast/driver"
)

// Acquire implements [driver.Store].
func (s *Store) Acquire(ctx context.Context, r driver.Request) (driver.Reply, error) {
	r.Claim.Broken = false
	c := s.claimCall(acquireKind(r), &r.Claim)
	c.plain = !r.Load && !r.Claim.Ticket && c.lease <= longLease
	if r.Load {
		key, err := s.keyOfValue(r.Claim.Name, r.Key)
		if err != nil {
			return driver.Reply{}, err
		}
		c.furtherKeys = []string{key}
	}
	if err := s.do(ctx, c); err != nil {
		return driver.Reply{}, err
	}
	defer c.recycle()
	if token, bare := c.reply.(int64); bare {
		if token == 0 {
			s.awaited.Store(c.shard)
		}
		return driver.Reply{Token: uint64(token)}, nil
	}
	reply := asList(c.reply)
	if token := reply.number(0); token != 0 {
		return driver.Reply{Token: uint64(token), Value: decodeValue(reply.list(1))}, nil
	}
	busy, err := s.status(ctx, r.Claim.Name, reply.list(1), driver.BusyWaiters)
	return driver.Reply{Busy: &busy}, err
}

func acquireKind(r driver.Request) kind {
	switch {
	case r.Wait && r.Load:
		return kindWaitLoad
	case r.Wait:
		return kindWait
	case r.Load:
		return kindTryLoad
	}
	return kindTry
}

// Renew implements [driver.Store].
func (s *Store) Renew(ctx context.Context, claims []driver.Claim) ([]driver.Standing, error) {
	calls := make([]*call, len(claims))
	for i, claim := range claims {
		c := s.claimCall(kindRenew, &claim)
		c.token, c.furtherArgs = claim.Token, []any{claim.Token}
		calls[i] = c
	}
	if err := interruptible(ctx, func() error { s.doAll(ctx, driver.Timeout, calls); return nil }); err != nil {
		return nil, err
	}
	if len(calls) > 0 && !slices.ContainsFunc(calls, func(c *call) bool { return c.err == nil }) {
		return nil, calls[0].err
	}
	standings := make([]driver.Standing, len(claims))
	for i, c := range calls {
		if standings[i].Err = c.err; c.err != nil {
			continue
		}
		// A broken claim's token comes negated, and -1 stands for a broken waiter.
		token, live := c.reply.(int64)
		standings[i] = driver.Standing{Live: live, Broken: token < 0}
		if token != -1 {
			standings[i].Token = uint64(max(token, -token))
		}
	}
	return standings, nil
}

// Commit implements [driver.Store].
func (s *Store) Commit(ctx context.Context, commit driver.Commit) (driver.Outcome, error) {
	if commit.Write != nil {
		return s.write(ctx, commit)
	}
	if !commit.Release {
		return s.outcome(ctx, s.newCall(kindFind, commit.Name, commit.ID))
	}
	c := s.newCall(kindRelease, commit.Name, `:"`+signature, commit.ID, " - ")
	if c.id = commit.ID; commit.Token == 0 {
		c.kind = kindLeave
	}
	return s.outcome(ctx, c)
}

func (s *Store) outcome(ctx context.Context, c *call) (driver.Outcome, error) {
	if err := s.do(ctx, c); err != nil {
		return 0, err
	}
	defer c.recycle()
	outcome, _ := c.reply.(int64)
	return driver.Outcome(outcome), nil
}

// Inspect implements [driver.Store].
func (s *Store) Inspect(ctx context.Context, name string, maxWaiters int) (driver.Status, error) {
	maxWaiters = min(max(maxWaiters, 0), driver.Shared)
	c := s.newCall(kindInspect, name, string(appendNumber(nil, int64(maxWaiters))))
	if err := s.do(ctx, c); err != nil {
		return driver.Status{}, err
	}
	return s.status(ctx, name, asList(c.reply), maxWaiters)
}

// status decodes a reply, and fetches the holders that the script had no time to list.
func (s *Store) status(ctx context.Context, name string, reply list, maxWaiters int) (driver.Status, error) {
	holders := reply.list(3)
	for more := int64(len(holders)) < reply.number(5); more; {
		last, _, _ := strings.Cut(cmp.Or(holders.text(max(len(holders)-1, 0)), "h"), " ")
		c := s.newCall(kindHolders, name, last, "!") // sorts just after that holder
		if err := s.do(ctx, c); err != nil {
			return driver.Status{}, err
		}
		holders, more = append(holders, asList(c.reply)...), len(asList(c.reply)) > 0
	}
	return decodeStatus(name, reply, holders, maxWaiters)
}

// Break implements [driver.Store].
func (s *Store) Break(ctx context.Context, name, id string, _ uint64, now bool) (bool, error) {
	c := s.newCall(kindBreak, name, id)
	if now {
		c.kind = kindBreakNow
	}
	if err := s.do(ctx, c); err != nil {
		return false, err
	}
	return c.reply == int64(1), nil
}

package holdfast

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/retry"
)

type (
	// A Status is who holds a lock and who waits for it, at one moment.
	Status = driver.Status
	// A Claim is one holder or waiter.
	Claim = driver.Claim
)

const maxWaiters = 1000

// Status returns the holders of a lock and its first 1,000 waiters, leaving out
// those that are provably dead.
func (c *Client) Status(ctx context.Context, name string) (Status, error) {
	if err := CheckName(name); err != nil {
		return Status{}, err
	}
	return c.inspect(ctx, name, maxWaiters)
}

// Holders is like [Client.Status], but reads no waiters, and so suits frequent looks.
func (c *Client) Holders(ctx context.Context, name string) ([]Claim, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	s, err := c.inspect(ctx, name, 0)
	return s.Holders, err
}

func (c *Client) inspect(ctx context.Context, name string, waiters int) (Status, error) {
	for {
		s, err := query(ctx, c, false, func(ctx context.Context) (Status, error) {
			return c.store.Inspect(ctx, name, waiters)
		})
		if err != nil || !c.bury(ctx, &s) {
			return s, err
		}
	}
}

// List returns the locks that start with prefix and are held or waited for,
// sorted by name. Waiters are counted but not named.
func (c *Client) List(ctx context.Context, prefix string) ([]Status, error) {
	if err := checkText("prefix", prefix, maxName); err != nil {
		return nil, err
	}
	names, err := query(ctx, c, true, func(ctx context.Context) ([]string, error) {
		return c.store.Names(ctx, prefix, driver.Claims)
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	names = slices.Compact(names)
	all, slots := make([]Status, len(names)), make([]*Status, len(names))
	for i, name := range names {
		all[i].Name, slots[i] = name, &all[i]
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err = each(slots, func(s *Status) (err error) {
		if err = context.Cause(ctx); err != nil {
			return err
		}
		if *s, err = c.inspect(ctx, s.Name, 0); err != nil {
			stop(err)
		}
		return context.Cause(ctx)
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(s Status) bool { return len(s.Holders) == 0 && s.Waiting == 0 }), nil
}

// Break tells the holders in a status that they have lost the lock. It is free
// once they have stopped, or their leases end. Later holders are left alone.
// Break returns how many of the holders were still there.
func (c *Client) Break(ctx context.Context, seen Status) (int, error) {
	return c.breakAll(ctx, seen, false)
}

// BreakNow is like [Client.Break], but frees the lock at once, while the
// holders may still be at work. It also deletes another tool's key.
func (c *Client) BreakNow(ctx context.Context, seen Status) (int, error) {
	return c.breakAll(ctx, seen, true)
}

func (c *Client) breakAll(ctx context.Context, seen Status, now bool) (int, error) {
	holders := slices.Clip(seen.Holders)
	if now && seen.Foreign != nil {
		holders = append(holders, Claim{ID: seen.Foreign.ID})
	}
	var broken atomic.Int64
	err := each(holders, func(h Claim) error {
		found, err := query(ctx, c, false, func(ctx context.Context) (bool, error) {
			return c.store.Break(ctx, seen.Name, h.ID, h.Place, now)
		})
		if found {
			broken.Add(1)
		}
		return err
	})
	return int(broken.Load()), err
}

// query makes a call that takes no lock.
func query[T any](ctx context.Context, c *Client, withValue bool, call func(context.Context) (T, error)) (result T, err error) {
	select {
	case <-c.closing:
		return result, ErrClosed
	default:
		return retry.Query(ctx, withValue, call)
	}
}

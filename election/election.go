// Package election picks one leader among processes, on any store. The leader
// is the holder of an exclusive lock, and candidates are served in order.
package election

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/clock"
)

const (
	campaignPause = 200 * time.Millisecond
	watchEvery    = 200 * time.Millisecond
)

// Run campaigns for the name and calls lead whenever this process is leader.
// The context of lead ends before another leader can start. After such a loss,
// or an outage of the store, Run campaigns again. Use [holdfast.Label] to tell
// others where to reach the leader.
//
// Run resigns and returns when ctx ends and lead has stopped, or when lead
// returns for a reason of its own. It also returns if the store refuses the
// very first campaign, since a wrong password does not mend itself.
func Run(ctx context.Context, locks *holdfast.Client, name string, lead func(context.Context) error, o ...holdfast.Option) error {
	o = append(slices.Clip(o), holdfast.Limit(1))
	for first := true; ; first = false {
		err := locks.Do(ctx, name, lead, o...)
		passing := errors.Is(err, holdfast.ErrLost) || errors.Is(err, holdfast.ErrUnavailable)
		if !passing || first && errors.Is(err, driver.ErrRefused) {
			return err
		}
		if !clock.Sleep(ctx, campaignPause) {
			return ctx.Err()
		}
	}
}

// A Leader is the process that leads. The zero Leader means that nobody does.
type Leader struct {
	Label string
	Host  string
	PID   int
	Term  uint64 // the fencing token, which rises with each change of leader
}

// Current returns who leads now.
func Current(ctx context.Context, locks *holdfast.Client, name string) (Leader, error) {
	holders, err := locks.Holders(ctx, name)
	if err != nil || len(holders) == 0 {
		return Leader{}, err
	}
	h := holders[0]
	return Leader{Label: h.Label, Host: h.Owner.Host, PID: h.Owner.PID, Term: h.Token}, nil
}

// Watch yields the current leader and then each change, until ctx ends. It
// looks five times a second, and so can miss a shorter term. It yields
// [holdfast.ErrUnavailable] during an outage and carries on; any other error
// is its last.
func Watch(ctx context.Context, locks *holdfast.Client, name string) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		var last Leader
		for known := false; ; {
			leader, err := Current(ctx, locks, name)
			if ctx.Err() != nil {
				return
			}
			if (!known || leader != last || err != nil) && !yield(leader, err) {
				return
			}
			if err != nil && !errors.Is(err, holdfast.ErrUnavailable) || !clock.Sleep(ctx, watchEvery) {
				return
			}
			last, known = leader, err == nil
		}
	}
}

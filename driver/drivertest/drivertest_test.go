package drivertest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/store/memstore"
)

// A flawed store is a sound one whose calls are tampered with on their way in.
type flawed struct {
	driver.Store
	acquire func(driver.Store, *driver.Request)
	renew   func(driver.Store, *driver.Claim)
	commit  func(driver.Store, *driver.Commit)
	deaf    bool
}

func (f flawed) Acquire(ctx context.Context, r driver.Request) (driver.Reply, error) {
	if f.acquire != nil {
		f.acquire(f.Store, &r)
	}
	return f.Store.Acquire(ctx, r)
}

func (f flawed) Renew(ctx context.Context, claims []driver.Claim) ([]driver.Standing, error) {
	for i := 0; f.renew != nil && i < len(claims); i++ {
		f.renew(f.Store, &claims[i])
	}
	return f.Store.Renew(ctx, claims)
}

func (f flawed) Commit(ctx context.Context, c driver.Commit) (driver.Outcome, error) {
	if f.commit != nil {
		f.commit(f.Store, &c)
	}
	return f.Store.Commit(ctx, c)
}

func (f flawed) Watch(ctx context.Context, client string, notify func(driver.Event)) {
	f.Store.Watch(ctx, client, func(event driver.Event) {
		if !f.deaf || event.ID == "" {
			notify(event)
		}
	})
}

func TestSuiteCatchesFlawedStores(t *testing.T) {
	ctx := t.Context()
	for name, test := range map[string]struct {
		store    flawed
		caughtBy []func(*env)
	}{
		"no owner check": {
			flawed{commit: func(s driver.Store, c *driver.Commit) {
				if status, _ := s.Inspect(ctx, c.Name, 0); len(status.Holders) > 0 {
					c.Ref = refOf(&status.Holders[0])
				}
			}},
			[]func(*env){acquireAndRelease, onlyAnExclusiveHolderWrites, leaseEnds, frozenHolderReleases, lateAcquireCannotWrite, delayedDuplicates},
		},
		"unguarded write": {
			flawed{commit: func(s driver.Store, c *driver.Commit) {
				reply, _ := s.Acquire(ctx, driver.Request{Claim: driver.Claim{Name: c.Name, ID: c.ID, Limit: 1, Lease: long}})
				c.Token = reply.Token
			}},
			[]func(*env){repeatedWrites, everyCallSeesExpiry, frozenHolderWrites},
		},
		"late writes land": {
			flawed{commit: func(_ driver.Store, c *driver.Commit) {
				if c.Write != nil && string(c.Write.Data) == "late" {
					c.Write.Seq += 100
				}
			}},
			[]func(*env){repeatedWrites},
		},
		"renewal creates claims": {
			flawed{renew: func(s driver.Store, cl *driver.Claim) { _, _ = s.Acquire(ctx, driver.Request{Claim: *cl, Wait: true}) }},
			[]func(*env){renewReportsStandings, leaseEnds},
		},
		"renewal cuts the lease short": {
			flawed{renew: func(_ driver.Store, cl *driver.Claim) { cl.Lease /= 10 }},
			[]func(*env){renewalExtends(byRenew), longJob, longQueueKeepsItsOrder, cancelledJobKeepsItsLock, closedClientKeepsItsLock, shortCutIsRiddenOut},
		},
		"leases end early": {
			flawed{acquire: func(_ driver.Store, r *driver.Request) { r.Claim.Lease /= 2 }},
			[]func(*env){claimsKeepTheirDetails, expiryFreesOnePlace, silentHolderStopsFirst, brokenClaimEnds},
		},
		"one holder too many": {
			flawed{acquire: func(_ driver.Store, r *driver.Request) { r.Claim.Limit++ }},
			[]func(*env){racingTries, contention(3, 1), contention(3, 3), grantRule([]int{2, 2, 2}), severalNamesInAnyOrder, writerIsNotStarved},
		},
		"a repeated acquire is a new claim": {
			flawed{acquire: func(s driver.Store, r *driver.Request) { _, _ = s.Break(ctx, r.Claim.Name, r.Claim.ID, 0, true) }},
			[]func(*env){acquireIsSafeToRepeat, crowdFollowsTheRule},
		},
		"trailing space is ignored": {
			flawed{acquire: func(_ driver.Store, r *driver.Request) { r.Claim.Name = strings.TrimRight(r.Claim.Name, " ") }},
			[]func(*env){oddNames},
		},
		"held locks are not recorded": {
			flawed{acquire: func(_ driver.Store, r *driver.Request) { r.Claim.Holds = nil }},
			[]func(*env){claimsKeepTheirDetails, deadlock(2)},
		},
		"no events": {flawed{deaf: true}, []func(*env){watchDeliversGrants, watchDeliversBreaks, handOverIsPushed}},
	} {
		for i, run := range test.caughtBy {
			synctest.Test(t, func(t *testing.T) {
				store := test.store
				store.Store = memstore.New()
				if err := suiteOn(store.Store).verdict(run, t.Logf); err != nil {
					t.Errorf("%s: case %d fails a sound store: %v", name, i, err)
				}
				if suiteOn(store).verdict(run, t.Logf) == nil {
					t.Errorf("%s: case %d passes", name, i)
				}
			})
		}
	}
}

func suiteOn(s driver.Store) *suite {
	return &suite{Config{Lease: time.Second}, [3]driver.Store{s, s, s}, s.Traits(), 5 * time.Second, "suite"}
}

func TestOnlyLatenessGetsAnotherAttempt(t *testing.T) {
	s := suiteOn(memstore.New())
	if err := s.verdict(func(e *env) { e.timely(e.lease > s.Lease, "stalled") }, t.Logf); err != nil {
		t.Errorf("a case that was late once: %v", err)
	}
	if err := s.verdict(func(e *env) { e.check(e.lease > s.Lease, "wrong") }, t.Logf); err == nil || errors.Is(err, errLate) {
		t.Errorf("a case that was wrong once: %v", err)
	}
}

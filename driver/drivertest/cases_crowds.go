package drivertest

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/holdfast-lock/holdfast/driver"
)

// A crowd is a queue that is long enough for a store to work on parts of it,
// and what the store should have.
type crowd struct {
	*env
	callers []*caller
	random  *rand.Rand
	line    []*driver.Claim
}

func (e *env) crowd() *crowd {
	return &crowd{env: e, callers: []*caller{e.caller(), e.caller()}, random: rand.New(rand.NewPCG(1, 2))}
}

func (c *crowd) anyone() *caller { return c.callers[c.random.IntN(len(c.callers))] }

// join adds claims as the library does, one after another.
func (c *crowd) join(who *caller, n, limit int) []*driver.Claim {
	for range n {
		cl := who.claim(limit)
		c.line = append(c.line, cl)
		granted := who.send(cl, driver.Request{Wait: true, First: true}).Token != 0
		equal(c.env, fmt.Sprint("granted, behind ", len(c.line)-1), granted, admitted(c.line) == len(c.line))
	}
	return slices.Clone(c.line[len(c.line)-n:])
}

// leave releases a claim, now and then without saying its place.
func (c *crowd) leave(cl *driver.Claim) {
	commit := driver.Commit{Ref: driver.Ref{Name: cl.Name, ID: cl.ID}, Place: cl.Place, Release: true}
	if c.random.IntN(8) == 0 {
		commit.Place = 0
	}
	c.outcome(c.anyone().commit(commit), driver.Done)
	c.forget(cl)
}

func (c *crowd) forget(claims ...*driver.Claim) {
	c.line = slices.DeleteFunc(c.line, func(cl *driver.Claim) bool { return slices.Contains(claims, cl) })
	for _, cl := range claims {
		for _, who := range c.callers {
			who.made.Delete(driver.Ref{Name: cl.Name, ID: cl.ID})
		}
	}
}

func (c *crowd) renew(claims []*driver.Claim) []driver.Standing {
	requests := make([]driver.Claim, len(claims))
	for i, cl := range claims {
		requests[i] = *cl
	}
	standings, err := c.anyone().store.Renew(c.ctx, requests)
	c.ok(err)
	for _, s := range standings {
		c.ok(s.Err)
	}
	return standings
}

// verify starts with a renewal, since a look would grant what a release had not.
func (c *crowd) verify() {
	holders := admitted(c.line)
	for i, s := range c.renew(c.line) {
		c.check(s.Live && (s.Token != 0) == (i < holders), "claim %d of %d, of which %d hold, stands as %+v", i, len(c.line), holders, s)
	}
	equal(c.env, "waiters counted", c.inspect(c.name, 0).Waiting, len(c.line)-holders)
	c.queueIs(holders, c.line...)
}

func crowdFollowsTheRule(e *env) {
	c := e.crowd()
	for _, run := range [][2]int{{40, exclusive}, {70, shared}, {1, exclusive}, {30, 5}} {
		c.join(c.anyone(), run[0], run[1])
	}
	for step := 0; len(c.line) > 0; step++ {
		some := c.line[c.random.IntN(len(c.line))]
		switch c.random.IntN(16) {
		case 0:
			c.leave(some)
		case 1:
			c.join(c.anyone(), 1, []int{exclusive, 5, shared}[step%3])
		case 2:
			place := some.Place
			c.anyone().send(some, driver.Request{Wait: true})
			equal(e, "place after a repeated request", some.Place, place)
		case 3:
			e.check(c.anyone().revoke(some, true), "Break did not find a claim")
			equal(e, "standing of a removed claim", c.renew([]*driver.Claim{some})[0], driver.Standing{})
			c.forget(some)
		case 4:
			busy := c.anyone().send(c.anyone().claim(exclusive), driver.Request{First: true}).Busy
			e.check(busy != nil && len(busy.Holders) == admitted(c.line) && len(busy.Holders)+busy.Waiting == len(c.line), "a try found %+v", busy)
		default:
			c.leave(c.line[c.random.IntN(admitted(c.line))])
		}
		if step%24 == 0 {
			c.verify()
		}
	}
	c.queueIs(0)
}

// Readers come and go in a crowd of others, while claims with a limit come and go behind them.
func crowdOfReaders(e *env) {
	c := e.crowd()
	writer := c.join(c.anyone(), 1, exclusive)[0]
	c.join(c.anyone(), 110, shared)
	c.leave(writer)
	c.verify()
	for _, limit := range []int{exclusive, 108, exclusive} {
		c.leave(c.join(c.anyone(), 2, shared)[0])
		limited := c.join(c.anyone(), 1, limit)[0]
		c.join(c.anyone(), 2, shared)
		for range 8 {
			c.leave(c.line[c.random.IntN(100)])
		}
		c.verify()
		c.leave(limited)
		c.verify()
	}
	c.join(c.anyone(), 1, exclusive)
	for len(c.line) > 1 {
		if c.leave(c.line[c.random.IntN(len(c.line)-1)]); len(c.line)%16 == 1 {
			c.verify()
		}
	}
}

// Holders and waiters lapse in the middle of a crowd, where no call concerns them.
func crowdExpires(e *env) {
	c := e.crowd()
	readers := c.join(c.callers[0], 70, shared)
	last := c.join(c.callers[0], 1, 60)[0]
	waiters := c.join(c.callers[1], 90, exclusive)
	doomed := slices.Concat(readers[40:51], waiters[30:80])
	for _, cl := range doomed {
		cl.Lease, cl.Ticket = e.lease, true
	}
	c.renew(doomed)
	c.forget(doomed...)
	e.sleep(e.expiry())
	e.until("the lapsed waiters are not counted", func() bool { return e.inspect(e.name, 0).Waiting == 40 })
	e.check(c.renew([]*driver.Claim{last})[0].Token != 0, "lapsed holders still count")
	c.verify()
	for _, cl := range slices.Backward(slices.Clone(c.line)) {
		c.leave(cl)
	}
}

func crowdLosesAnOwner(e *env) {
	if e.leased() {
		e.skip("the store has leases")
	}
	c, crashed := e.crowd(), e.caller()
	c.join(c.callers[0], 40, shared)
	doomed := c.join(crashed, 1, shared)
	c.join(c.callers[0], 40, shared)
	last := c.join(c.callers[0], 1, 81)[0]
	crashed.witness.Remove()
	c.forget(doomed...)
	e.check(c.callers[0].renew(last).Token != 0, "a dead holder still counts")
	c.verify()
}

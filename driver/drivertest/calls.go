package drivertest

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/witness"
)

// A caller calls the store directly, as one client, and fails the case on an error.
type caller struct {
	*env
	store   driver.Store
	owner   driver.Owner
	witness *witness.Witness // where the store has no leases
	made    sync.Map         // the Ref of every claim sent
}

func (e *env) caller() *caller {
	c := &caller{env: e, store: e.handle(), owner: driver.Owner{Client: rand.Text()[:16], Host: "host", PID: 4711}}
	if !e.leased() {
		w, err := witness.Create(e.traits.WitnessDir)
		e.ok(err)
		e.cleanup(w.Remove)
		c.witness, c.owner.Witness = w, w.Path
	}
	e.cleanup(func() {
		for ref := range c.made.Range {
			if _, err := c.store.Commit(context.Background(), driver.Commit{Ref: ref.(driver.Ref), Release: true}); err != nil {
				return
			}
		}
	})
	return c
}

// claim returns a new claim on the case's name, without sending it.
func (c *caller) claim(limit int) *driver.Claim {
	return &driver.Claim{Name: c.name, ID: rand.Text(), Limit: limit, Lease: long, Owner: c.owner}
}

// brief returns a new claim that ends after the short lease, on every store.
func (c *caller) brief(limit int) *driver.Claim {
	cl := c.claim(limit)
	cl.Lease, cl.Ticket = c.lease, !c.leased()
	return cl
}

// send acquires, and notes the token in the claim.
func (c *caller) send(cl *driver.Claim, r driver.Request) driver.Reply {
	c.made.Store(driver.Ref{Name: cl.Name, ID: cl.ID}, nil)
	r.Claim = *cl
	r.Claim.Token, r.Claim.Place = 0, 0
	reply, err := c.store.Acquire(c.ctx, r)
	c.ok(err)
	c.check(reply.Token == 0 || reply.Busy == nil, "a reply is both granted and busy: %+v", reply)
	c.check(reply.Token < 1<<53, "token %d is not below 2^53", reply.Token)
	cl.Token, cl.Place = reply.Token, reply.Place
	return reply
}

func (c *caller) try(cl *driver.Claim) driver.Reply { return c.send(cl, driver.Request{}) }

// hold sends a claim that must be granted at once.
func (c *caller) hold(cl *driver.Claim) *driver.Claim {
	reply := c.try(cl)
	c.check(reply.Token != 0, "%q was not granted: %+v", cl.Name, reply.Busy)
	return cl
}

// queue sends a claim that must have to wait.
func (c *caller) queue(cl *driver.Claim) *driver.Claim {
	reply := c.send(cl, driver.Request{Wait: true})
	c.check(reply.Token == 0 && reply.Busy == nil, "the claim did not queue: %+v", reply)
	return cl
}

// renew notes a new token in the claim.
func (c *caller) renew(cl *driver.Claim) driver.Standing {
	standings, err := c.store.Renew(c.ctx, []driver.Claim{*cl})
	c.ok(err)
	equal(c.env, "number of standings", len(standings), 1)
	if c.ok(standings[0].Err); standings[0].Live {
		cl.Token = standings[0].Token
	}
	return standings[0]
}

func (c *caller) commit(commit driver.Commit) driver.Outcome {
	outcome, err := c.store.Commit(c.ctx, commit)
	c.ok(err)
	return outcome
}

func (c *caller) release(cl *driver.Claim) driver.Outcome {
	c.made.Delete(driver.Ref{Name: cl.Name, ID: cl.ID})
	return c.commit(driver.Commit{Ref: driver.Ref{Name: cl.Name, ID: cl.ID}, Release: true})
}

func (c *caller) write(cl *driver.Claim, seq uint64, data string) driver.Outcome {
	return c.commit(driver.Commit{Ref: refOf(cl), Write: &driver.Write{Data: []byte(data), Seq: seq}})
}

// finish writes and releases in one call.
func (c *caller) finish(cl *driver.Claim, seq uint64, data string) driver.Outcome {
	return c.commit(driver.Commit{Ref: refOf(cl), Write: &driver.Write{Data: []byte(data), Seq: seq}, Release: true})
}

func (c *caller) revoke(cl *driver.Claim, now bool) bool {
	found, err := c.store.Break(c.ctx, cl.Name, cl.ID, cl.Place, now)
	c.ok(err)
	return found
}

func (c *caller) swap(name, prev, next string, keep time.Duration) string {
	journal, err := c.store.Swap(c.ctx, name, []byte(prev), []byte(next), keep)
	c.ok(err)
	c.check(time.Since(journal.Now).Abs() < time.Hour, "the store's clock reads %v", journal.Now)
	return string(journal.Data)
}

func (c *caller) names(prefix string, with driver.Content) []string {
	names, err := c.store.Names(c.ctx, prefix, with)
	c.ok(err)
	return append([]string{}, slices.Compact(slices.Sorted(slices.Values(names)))...)
}

// watch returns the caller's events, once the store listens.
func (c *caller) watch() <-chan driver.Event {
	if c.NoEvents {
		c.skip("the store delivers no events")
	}
	events := make(chan driver.Event, 1000)
	c.tasks.Go(func() {
		c.store.Watch(c.ctx, c.owner.Client, func(event driver.Event) {
			select {
			case events <- event:
			default:
			}
		})
	})
	equal(c.env, "the first event", receive(c.env, "the first event", events), driver.Event{})
	return events
}

func refOf(cl *driver.Claim) driver.Ref {
	return driver.Ref{Name: cl.Name, ID: cl.ID, Token: cl.Token}
}

func (e *env) inspect(name string, maxWaiters int) driver.Status {
	s, err := e.handle().Inspect(e.ctx, name, maxWaiters)
	e.ok(err)
	return s
}

// queueIs checks the whole queue of the case's name, and notes the holders' tokens.
func (e *env) queueIs(holders int, claims ...*driver.Claim) {
	s := e.inspect(e.name, len(claims)+1)
	place := func(found driver.Claim) int {
		return slices.IndexFunc(claims, func(cl *driver.Claim) bool { return cl.ID == found.ID })
	}
	var got, want []int
	for _, found := range slices.Concat(s.Holders, s.Waiters) {
		got = append(got, place(found))
	}
	for i := range claims {
		want = append(want, i)
	}
	slices.Sort(got[:len(s.Holders)]) // holders come in any order
	equal(e, "places of the claims in the queue", got, want)
	equal(e, "number of holders", len(s.Holders), holders)
	equal(e, "number of waiters", s.Waiting, len(claims)-holders)
	for _, h := range s.Holders {
		cl := claims[place(h)]
		e.check(h.Token != 0 && (cl.Token == 0 || cl.Token == h.Token), "a holder has token %d, and was granted %d", h.Token, cl.Token)
		cl.Token = h.Token
	}
}

// missing stands for a value that is not found.
const missing = "(no value)"

func textOf(v driver.Value) string {
	if !v.Found {
		return missing
	}
	return string(v.Data)
}

func (e *env) read(name string) driver.Value {
	v, err := e.handle().Read(e.ctx, name, "")
	e.ok(err)
	return v
}

func (e *env) valueIs(want string) { equal(e, "the stored value", textOf(e.read(e.name)), want) }

func (e *env) outcome(got, want driver.Outcome) {
	names := map[driver.Outcome]string{driver.Done: "Done", driver.Denied: "Denied", driver.Gone: "Gone"}
	equal(e, "outcome", names[got], names[want])
}

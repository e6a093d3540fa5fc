package holdfast

import (
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
)

// A claim is this client's record of one of its places in a queue.
type claim struct {
	Name, ID string
	Holds    []Ref
	owner    *driver.Owner
	lock     *Lock
	loaded   *driver.Value // what came with the grant
	place    uint64        // fixed once stored
	settled  chan struct{} // signalled when a waiter is granted or must give up

	writing sync.Mutex // keeps writes in the order of seq
	seq     uint64

	// Guarded by client.mu. Times are readings of the client's clock.
	token     uint64        // fixed once adopted
	stored    bool          // the store has answered the request
	repeated  bool          // the request was sent more than once
	adopted   bool          // it is one of its lock's holds
	confirmed time.Duration // when the last confirmed request was sent
	asked     time.Duration // when the last renewal was sent
	due       bool          // it is on the keeper's list
	stale     bool          // the store asked for a renewal
	lapsed    bool          // it is no longer renewed, nor believed
	endsBy    time.Duration // set if something other than the lease ends it
	deadlock  error
	epoch     uint64   // of the value as last loaded
	updating  []string // keys of the values that an Update is changing
}

// margin is how long before the end of its lease a claim is given up for lost,
// which is the time that the work has to stop.
func margin(lease time.Duration) time.Duration { return lease / 5 }

func (l *Lock) newClaim(name string, wait bool) *claim {
	cl := &l.first.claim
	if cl.lock != nil {
		cl = new(claim)
	}
	cl.Name, cl.ID, cl.lock, cl.endsBy = name, rand.Text(), l, forever
	if wait && !l.holdsNothing() {
		cl.Holds = l.exclusiveRefs()
	}
	return cl
}

// request returns the claim as a store takes it.
func (cl *claim) request() driver.Claim {
	o := cl.lock.options
	return driver.Claim{Name: cl.Name, ID: cl.ID, Limit: o.limit, Lease: o.lease, Label: o.label, Owner: *cl.owner, Holds: cl.Holds, Place: cl.place}
}

func (cl *claim) lease() time.Duration { return cl.lock.options.lease }

func (cl *claim) ref() Ref { return Ref{Name: cl.Name, ID: cl.ID, Token: cl.token} }

// wake signals the claim's waiter, if it has one. The caller holds client.mu.
func (cl *claim) wake() {
	select {
	case cl.settled <- struct{}{}:
	default:
	}
}

// grant notes a token from the store. The caller holds client.mu.
func (cl *claim) grant(token uint64) {
	if cl.token == 0 && token != 0 {
		cl.token = token
		cl.wake()
	}
}

// lapse stops believing in the claim: a holder has lost its lock, and a waiter
// queues again. The caller holds client.mu.
func (cl *claim) lapse(why string) {
	cl.lapsed = true
	if cl.wake(); cl.adopted {
		cl.lock.lose(lostError(cl.Name, why))
	}
}

// vanish is lapse for a claim whose lock may have been granted again already.
func (cl *claim) vanish(why string) {
	cl.endsBy = 0
	cl.lapse(why)
}

const (
	whyGone    = "the store no longer has it"
	whyOverdue = "the store did not confirm a renewal in time"
)

// leased reports whether claims end with their lease, and not only with their witness.
func (c *Client) leased() bool { return c.traits.WitnessDir == "" }

// leaseEnd returns the earliest time at which the store may drop the claim.
// The caller holds client.mu.
func (c *Client) leaseEnd(cl *claim) time.Duration {
	if c.leased() || cl.lapsed {
		return min(cl.endsBy, cl.confirmed+cl.lease())
	}
	return cl.endsBy
}

// overdue reports whether the claim is too near its end to work under.
// The caller holds client.mu.
func (c *Client) overdue(cl *claim, now time.Duration) bool {
	return now >= c.leaseEnd(cl)-margin(cl.lease())
}

// confirm notes the store's answer to the request that made the claim, and
// adopts the claim if that is a grant.
func (c *Client) confirm(cl *claim, reply *driver.Reply, sent time.Duration, repeated bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// An earlier copy of the request may have been granted and have expired
	// since, so a pushed grant for this ID is only a reason to ask.
	if cl.repeated = repeated; repeated && cl.token != 0 {
		cl.token, cl.stale = 0, true
	}
	cl.stored, cl.place, cl.confirmed, cl.asked = true, reply.Place, sent, sent
	now := c.clock.Now()
	if c.overdue(cl, now) {
		return fmt.Errorf("%w: its answer took %v, too long for a lease of %v", ErrUnavailable, (now - sent).Round(time.Millisecond), cl.lease())
	}
	if cl.grant(reply.Token); cl.stale {
		c.renewNow(cl)
	}
	cl.adopt(now)
	return nil
}

// adopt makes the claim a hold of its lock, if it is granted and still good.
// The caller holds client.mu.
func (cl *claim) adopt(now time.Duration) bool {
	if cl.adopted = cl.token != 0 && !cl.lapsed && !cl.lock.client.overdue(cl, now); cl.adopted {
		cl.lock.add(cl, nil)
	}
	return cl.adopted
}

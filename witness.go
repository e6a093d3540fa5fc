package holdfast

import (
	"context"
	"slices"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/witness"
)

// ensureWitness gives the client a witness, or a new one if someone deleted
// the old. Only a store without leases cannot do without; elsewhere a failure
// just leaves a crash to the lease. The caller holds client.mu.
func (c *Client) ensureWitness() (err error) {
	if c.traits.InProcess || c.witness != nil && c.witness.Intact() {
		return nil
	}
	if c.witness != nil {
		c.witness.Abandon()
	}
	if c.leased() {
		c.witness, _ = witness.CreateTemp()
	} else {
		for _, cl := range c.keeper.claims {
			cl.vanish("its witness file was deleted")
		}
		c.witness, err = witness.Create(c.traits.WitnessDir)
	}
	owner := *c.owner
	if owner.Witness = ""; c.witness != nil {
		owner.Witness = c.witness.Path
	}
	c.owner = &owner
	return err
}

// retireWitness runs at the end of Close. If a claim may be left in the store, the
// file stays as proof that the claim is dead.
func (c *Client) retireWitness(tidy bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.witness == nil:
	case (c.litter || !tidy) && c.leased():
		c.witness.Abandon()
	default:
		c.witness.Remove()
	}
	c.witness = nil
}

// died reports whether the owner of a witness has provably died.
func (c *Client) died(path string) bool {
	if c.leased() {
		return witness.Dead(path)
	}
	return !witness.Alive(c.traits.WitnessDir, path)
}

// obituaries remembers probes of witnesses for the length of one pass.
type obituaries map[string]bool

func (o obituaries) died(c *Client, path string) bool {
	dead, known := o[path]
	if !known {
		dead = c.died(path)
		o[path] = dead
	}
	return dead
}

// bury removes the claims of dead owners from a queue, and reports whether
// the status is out of date as a result.
func (c *Client) bury(ctx context.Context, s *Status) bool {
	if c.traits.InProcess {
		return false
	}
	seen := obituaries{}
	alive := func(cl Claim) bool { return cl.Ticket || !seen.died(c, cl.Owner.Witness) }
	if len(slices.DeleteFunc(slices.Concat(s.Holders, s.Waiters), alive)) == 0 {
		return false
	}
	// Read again, now that the deaths are known: an owner may have turned its
	// claim into a ticket just before it ended.
	again, err := c.store.Inspect(ctx, s.Name, len(s.Waiters))
	return err == nil && each(slices.Concat(again.Holders, again.Waiters), func(cl Claim) (err error) {
		if !cl.Ticket && seen[cl.Owner.Witness] {
			_, err = c.store.Commit(ctx, driver.Commit{Ref: Ref{Name: s.Name, ID: cl.ID}, Place: cl.Place, Release: true})
		}
		return err
	}) == nil
}

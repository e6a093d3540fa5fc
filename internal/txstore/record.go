package txstore

import (
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
)

// Parts is a set of the things that are stored about a name.
type Parts uint8

// The parts of a [Record].
const (
	Queue Parts = 1 << iota
	Value
	Receipt
	Journal
)

// A Record is what is stored about one name, during a transaction. An empty
// queue, a value that is not found, a zero receipt and an empty journal are
// each stored as nothing at all.
type Record struct {
	// The backend sets these for the steps.

	Now       time.Time                 // the store's clock
	NextToken func() uint64             // larger than every earlier token of the name
	NextPlace func(limit int) uint64    // set where places do not follow from the queue
	Orphaned  func(witness string) bool // set where witnesses stand in for leases
	// Page returns the claims behind a stub. If they are not at hand, the backend
	// must discard what the steps did, and run them again once they are.
	Page func(number uint64) (claims queue.Queue, atHand bool)

	// The backend loads those of these that a step reads.

	Queue          queue.Queue
	Value          driver.Value
	Receipt        WriteID
	Journal        []byte
	JournalExpires time.Time

	// The steps add to these.

	Changed Parts    // what the backend must store
	Notices []Notice // what it must then deliver

	lastFound int
	unfolded  []uint64 // page numbers
}

// A WriteID tells one write to a value from all others.
type WriteID struct{ Token, Seq uint64 }

// A Notice is an event on its way to a client.
type Notice struct {
	Client string
	driver.Event
}

func (r *Record) dead(e *queue.Entry) bool {
	switch {
	case e.Expired(r.Now):
		return true
	case r.Orphaned == nil:
		return false
	case e.Stub != nil:
		return slices.ContainsFunc(e.Stub.Witnesses, r.Orphaned)
	}
	return !e.Ticket && r.Orphaned(e.Owner.Witness)
}

// settle applies the grant rule, and tells the owner of each new grant, except
// of the claim that is asking and will read it in the reply.
func (r *Record) settle(asking string) {
	changed := r.Queue.Settle(r.dead, func(e *queue.Entry) {
		e.Token, e.Since = r.NextToken(), r.Now
		if e.ID != asking {
			r.notify(e, e.Token)
		}
	}, r.open)
	if changed {
		r.Changed |= Queue
	}
}

func (r *Record) notify(e *queue.Entry, token uint64) {
	r.Notices = append(r.Notices, Notice{e.Owner.Client, driver.Event{ID: e.ID, Token: token}})
}

// find returns a live claim from the settled queue, or nil.
func (r *Record) find(id string, place uint64) *queue.Entry {
	r.settle("")
	e := r.search(id)
	if e == nil && r.Unfold(func(e *queue.Entry) bool { return place == 0 || queue.PageOf(e.Place) == queue.PageOf(place) }) {
		e = r.search(id)
	}
	if e != nil && e.Expired(r.Now) {
		r.drop(id)
		return nil
	}
	return e
}

// search goes on from the last find, since renewals come in the order of the queue.
func (r *Record) search(id string) *queue.Entry {
	from := min(r.lastFound, len(r.Queue))
	if from > 0 && r.Queue[0].ID == id {
		from = 0
	}
	i := r.Queue[from:].Index(id)
	if i >= 0 {
		i += from
	} else if i = r.Queue[:from].Index(id); i < 0 {
		return nil
	}
	r.lastFound = i
	return r.Queue[i]
}

func (r *Record) drop(id string) {
	r.Queue.Remove(id)
	r.Changed |= Queue
	r.settle("")
}

func (r *Record) extend(e *queue.Entry) {
	if !e.Broken && (r.Orphaned == nil || e.Ticket) {
		e.Expires = r.Now.Add(e.Lease)
		r.Changed |= Queue
	}
}

func (r *Record) acquire(req *driver.Request, first bool) driver.Reply {
	var e *queue.Entry
	if first {
		r.settle("")
	} else {
		e = r.find(req.Claim.ID, 0)
	}
	if e == nil {
		e = &queue.Entry{Claim: req.Claim}
		e.Token, e.Since, e.Place = 0, r.Now, r.Queue.NextPlace()
		if r.NextPlace != nil {
			e.Place = r.NextPlace(e.Limit)
		}
		r.Queue = append(r.Queue, e)
		r.settle(e.ID)
		if e.Token == 0 && !req.Wait {
			r.Queue.Remove(e.ID) // as it was, so a refused try costs no write
			busy := r.status(e.Name, driver.BusyWaiters)
			return driver.Reply{Busy: &busy}
		}
		r.Changed |= Queue
	}
	r.extend(e)
	if e.Token != 0 && req.Load {
		return driver.Reply{Token: e.Token, Place: e.Place, Value: r.Value}
	}
	return driver.Reply{Token: e.Token, Place: e.Place}
}

func (r *Record) renew(c *driver.Claim) driver.Standing {
	e := r.find(c.ID, c.Place)
	if e == nil || c.Token != 0 && c.Token != e.Token {
		return driver.Standing{}
	}
	if !e.Broken && (c.Ticket || !e.Ticket) {
		e.Lease, e.Ticket = c.Lease, c.Ticket
		r.extend(e)
	}
	return driver.Standing{Live: true, Token: e.Token, Broken: e.Broken}
}

func (r *Record) commit(c *driver.Commit) driver.Outcome {
	e := r.find(c.ID, c.Place)
	outcome := driver.Done
	if c.Write != nil {
		outcome = r.write(e, c.Token, c.Write)
	} else if e == nil {
		outcome = driver.Gone
	}
	if c.Release && e != nil {
		r.drop(c.ID)
	}
	return outcome
}

func (r *Record) write(e *queue.Entry, token uint64, w *driver.Write) driver.Outcome {
	held := e != nil && token != 0 && e.Token == token
	switch last := r.Receipt; {
	case held && w.Seq <= e.Seq, last.Token == token && w.Seq <= last.Seq:
		return driver.Done
	case held && e.Limit == driver.Exclusive && !e.Broken:
		e.Seq = w.Seq
		r.Value, r.Receipt = driver.Value{Data: w.Data, Found: true}, WriteID{token, w.Seq}
		if w.Delete {
			r.Value, r.Receipt = driver.Value{}, WriteID{}
		}
		r.Changed |= Queue | Value | Receipt
		return driver.Done
	case held, last.Token != 0 && last.Token <= token:
		return driver.Denied
	}
	return driver.Gone
}

func (r *Record) status(name string, maxWaiters int) driver.Status {
	r.settle("")
	listed := 0
	r.Unfold(func(e *queue.Entry) bool {
		if e.Token != 0 || e.Expired(r.Now) {
			return true
		}
		listed += e.Count()
		return listed-e.Count() < maxWaiters
	})
	s := driver.Status{Name: name, Now: r.Now}
	for _, e := range r.Queue {
		switch {
		case e.Stub != nil:
			s.Waiting, maxWaiters = s.Waiting+e.Count(), 0
		case e.Token != 0:
			s.Holders = append(s.Holders, e.Claim)
		case e.Expired(r.Now):
		case len(s.Waiters) >= maxWaiters:
			s.Waiting++
		case !r.dead(e):
			s.Waiters = append(s.Waiters, e.Claim)
			s.Waiting++
		}
	}
	return s
}

func (r *Record) revoke(id string, place uint64, now bool) bool {
	e := r.find(id, place)
	if e == nil {
		return false
	}
	r.notify(e, 0)
	if now {
		r.drop(id)
	} else if !e.Broken {
		if e.Broken = true; e.Expires.IsZero() {
			e.Expires = r.Now.Add(e.Lease)
		}
		r.Changed |= Queue
	}
	return true
}

func (r *Record) swap(prev, next []byte, keep time.Duration) driver.Journal {
	if len(r.Journal) > 0 && !r.Now.Before(r.JournalExpires) {
		r.Journal = nil
		r.Changed |= Journal
	}
	if len(next) > 0 && string(prev) == string(r.Journal) {
		r.Journal, r.JournalExpires = next, r.Now.Add(keep)
		r.Changed |= Journal
	}
	return driver.Journal{Data: r.Journal, Now: r.Now}
}

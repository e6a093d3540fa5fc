package queue

import (
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
)

// PageSize is how many places make a page. Places rise in order of arrival, so
// a claim never changes its page. A long queue is folded: the pages between its
// two ends are stored apart, and a call reads only those that it needs.
const PageSize = 32

const (
	unfoldedLength = 2 * PageSize // a queue is not folded until it is longer
	frontWaiters   = 16           // those that every look at a queue asks for
)

// PageOf returns the number of the page that a place is on.
func PageOf(place uint64) uint64 { return place / PageSize }

// A Stub stands in a queue for a page of only holders or only waiters. Its entry
// has the page's first place, its smallest limit and earliest expiry, a token if
// they are holders, and is a ticket if one of them is.
type Stub struct {
	Count     int
	Until     time.Time // the latest expiry
	Witnesses []string  // of the holders, where witnesses stand in for leases
}

// Count returns how many claims the entry stands for.
func (e *Entry) Count() int {
	if e.Stub != nil {
		return e.Stub.Count
	}
	return 1
}

// Until returns when the last of the entry's leases ends.
func (e *Entry) Until() time.Time {
	if e.Stub != nil {
		return e.Stub.Until
	}
	return e.Expires
}

// NextPlace returns the place of a claim that joins the queue.
func (q Queue) NextPlace() uint64 {
	if len(q) == 0 {
		return 1
	}
	last := q[len(q)-1]
	if last.Stub != nil {
		return last.Place + PageSize
	}
	return last.Place + 1
}

// Fold puts stubs in place of the pages that the usual calls do not need, and
// passes those pages to keep.
func (q *Queue) Fold(withWitnesses bool, keep func(page uint64, claims Queue)) {
	entries := *q
	if len(entries) <= unfoldedLength {
		return
	}
	kept, waiters := 0, 0
	for from, to := 0, 1; from < len(entries); from, to = to, to+1 {
		first := entries[from]
		for to < len(entries) && PageOf(entries[to].Place) == PageOf(first.Place) {
			to++
		}
		page, ahead := entries[from:to], waiters
		if first.Token == 0 {
			waiters += page.Count()
		}
		atEnd := from == 0 || to == len(entries)
		if first.Stub == nil && !atEnd && (page[len(page)-1].Token != 0 || ahead >= frontWaiters) {
			keep(PageOf(first.Place), slices.Clone(page))
			page = Queue{page.stub(withWitnesses)}
		}
		kept += copy(entries[kept:], page)
	}
	*q = slices.Delete(entries, kept, len(entries))
}

func (q Queue) stub(withWitnesses bool) *Entry {
	s := &Entry{Stub: &Stub{Count: len(q)}}
	s.Place, s.Token, s.Limit = PageOf(q[0].Place)*PageSize, min(q[0].Token, 1), driver.Shared
	for _, e := range q {
		s.Limit, s.Ticket = min(s.Limit, e.Limit), s.Ticket || e.Ticket
		if !e.Expires.IsZero() && (s.Expires.IsZero() || e.Expires.Before(s.Expires)) {
			s.Expires = e.Expires
		}
		if e.Expires.After(s.Stub.Until) {
			s.Stub.Until = e.Expires
		}
		if withWitnesses && e.Token != 0 && !e.Ticket && !slices.Contains(s.Stub.Witnesses, e.Owner.Witness) {
			s.Stub.Witnesses = append(s.Stub.Witnesses, e.Owner.Witness)
		}
	}
	return s
}

// Package queue is the grant rule: a claim is granted when fewer live claims
// are ahead of it than the smallest limit among them and itself.
//
// It does no I/O and reads no clock. Redis runs the same rule in Lua, and a
// property test holds the two equal.
package queue

import (
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
)

// An Entry is a claim as a store keeps it, or the stub of a page of claims.
type Entry struct {
	driver.Claim
	Seq  uint64 // of the claim's last write
	Stub *Stub
}

// Expired reports whether the entry's lease has ended.
func (e *Entry) Expired(now time.Time) bool {
	return !e.Expires.IsZero() && !now.Before(e.Expires)
}

// A Queue holds the claims on one name in order of arrival. The rule always
// admits a prefix, so the holders come first.
type Queue []*Entry

// Index returns the place of the entry with the given ID, or -1.
func (q Queue) Index(id string) int {
	return slices.IndexFunc(q, func(e *Entry) bool { return e.ID == id })
}

// Find returns the entry with the given ID, or nil.
func (q Queue) Find(id string) *Entry {
	if i := q.Index(id); i >= 0 {
		return q[i]
	}
	return nil
}

// Remove takes out the entry with the given ID, if it is there.
func (q *Queue) Remove(id string) {
	if i := q.Index(id); i >= 0 {
		*q = slices.Delete(*q, i, i+1)
	}
}

// Count returns the number of claims.
func (q Queue) Count() (n int) {
	for _, e := range q {
		n += e.Count()
	}
	return n
}

// Holders returns the granted entries.
func (q Queue) Holders() Queue {
	if i := slices.IndexFunc(q, func(e *Entry) bool { return e.Token == 0 }); i >= 0 {
		return q[:i]
	}
	return q
}

// Settle drops dead entries and calls grant, which must set the token, for
// each waiter that the rule then admits. It reports whether that changed anything.
//
// It looks no further than the first live entry that has to wait: those behind
// decide nothing, and judging one can cost a system call. It unfolds a stub only
// if a holder in it may be dead or a waiter admitted, and stops if that fails.
func (q *Queue) Settle(dead func(*Entry) bool, grant func(*Entry), unfold func(stub *Entry) (Queue, bool)) (changed bool) {
	entries := *q
	kept, seen := 0, 0
	for ahead, limit := 0, driver.Shared; seen < len(entries); seen++ {
		e := entries[seen]
		if e.Stub != nil && (e.Token == 0 || dead(e)) {
			if ahead >= limit {
				break
			}
			claims, ok := unfold(e)
			if !ok {
				break
			}
			entries, seen = slices.Replace(entries, seen, seen+1, claims...), seen-1
			continue
		}
		if e.Stub == nil && dead(e) {
			continue
		}
		if limit = min(limit, e.Limit); ahead >= limit {
			break
		}
		if e.Token == 0 {
			grant(e)
			changed = true
		}
		entries[kept] = e
		kept, ahead = kept+1, ahead+e.Count()
	}
	*q = slices.Delete(entries, kept, seen)
	return changed || kept < seen
}

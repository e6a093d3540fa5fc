package txstore

import (
	"cmp"
	"slices"

	"github.com/holdfast-lock/holdfast/internal/queue"
)

// A Page is a change to one of the pages of a long queue.
type Page struct {
	Number uint64
	Claims queue.Queue // none if the page is no longer stored apart
}

// Fold folds the queue after the steps, and returns the pages to store with it.
func (r *Record) Fold() (pages []Page) {
	r.Queue.Fold(r.Orphaned != nil, func(number uint64, claims queue.Queue) {
		pages = append(pages, Page{number, claims})
	})
	folded := pages // in order
	for _, number := range r.unfolded {
		if _, again := slices.BinarySearchFunc(folded, number, func(p Page, n uint64) int { return cmp.Compare(p.Number, n) }); !again {
			pages = append(pages, Page{Number: number})
		}
	}
	r.unfolded = nil
	return pages
}

// Unfold shows pick every entry in order, and puts their claims in place of the
// stubs that it picks. It reports whether there were any.
func (r *Record) Unfold(pick func(*queue.Entry) bool) bool {
	var unfolded queue.Queue
	next := 0 // the first entry that is not in unfolded yet
	for i, e := range r.Queue {
		if !pick(e) || e.Stub == nil {
			continue
		}
		if claims, ok := r.open(e); ok {
			unfolded, next = append(append(unfolded, r.Queue[next:i]...), claims...), i+1
		}
	}
	if next > 0 {
		r.Queue = append(unfolded, r.Queue[next:]...)
	}
	return next > 0
}

// open returns the claims that are to replace a stub. It leaves out the expired
// waiters, for whose sake every count would open the page again.
func (r *Record) open(stub *queue.Entry) (queue.Queue, bool) {
	number := queue.PageOf(stub.Place)
	claims, ok := r.Page(number)
	if !ok {
		return nil, false
	}
	r.unfolded = append(r.unfolded, number)
	if stub.Token == 0 && stub.Expired(r.Now) {
		claims = slices.DeleteFunc(claims, func(e *queue.Entry) bool { return e.Expired(r.Now) })
		r.Changed |= Queue
	}
	return claims, true
}

package txstore

import (
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
)

// A shelf stores one queue in bytes, folded or not.
type shelf struct {
	folds bool
	head  []byte
	pages map[uint64][]byte
	token uint64
	moved int // bytes read and written
}

func (s *shelf) run(now time.Time, step func(*Record)) []Notice {
	r := &Record{Now: now, NextToken: func() uint64 { s.token++; return s.token }}
	r.Queue, _ = queue.Decode("name", s.head)
	r.Page = func(number uint64) (queue.Queue, bool) {
		s.moved += len(s.pages[number])
		claims, _ := queue.Decode("name", s.pages[number])
		return claims, true
	}
	if step(r); s.folds {
		for _, p := range r.Fold() {
			if s.pages[p.Number], _ = p.Claims.AppendBinary(nil); p.Claims == nil {
				delete(s.pages, p.Number)
			}
			s.moved += len(s.pages[p.Number])
		}
	}
	s.head, _ = r.Queue.AppendBinary(nil)
	s.moved += 2 * len(s.head)
	return r.Notices
}

func TestFoldingChangesNoAnswer(t *testing.T) {
	random, now := rand.New(rand.NewPCG(1, 2)), time.Unix(1e9, 0)
	folded, plain := &shelf{folds: true, pages: map[uint64][]byte{}}, &shelf{}
	var claims []driver.Claim // with the places in the folded queue
	limit, holderStubs, waiterStubs := driver.Exclusive, 0, 0
	for step := range 6000 {
		now = now.Add(time.Millisecond)
		if step%100 == 0 {
			limit = []int{driver.Exclusive, 3, 90, driver.Shared, driver.Shared}[random.IntN(5)]
		}
		i := random.IntN(len(claims) + 1)
		if random.IntN(2) == 0 {
			i = 0
		}
		var call func(*Record) answer
		switch kind, filling := random.IntN(10), step%1500 < 600; {
		case i == len(claims), kind < 7 && filling:
			i = len(claims)
			claims = append(claims, driver.Claim{Name: "name", ID: strconv.Itoa(step), Limit: limit, Lease: time.Duration(1+random.IntN(4000)) * time.Millisecond})
			call = func(r *Record) answer {
				reply := r.acquire(&driver.Request{Claim: claims[i], Wait: kind > 0}, kind != 1)
				claims[i].Place = reply.Place
				return answer{token: reply.Token, status: placeless(reply.Busy)}
			}
		case kind < 7:
			commit := driver.Commit{Ref: driver.Ref{ID: claims[i].ID}, Place: claims[i].Place * uint64(min(kind, 1)), Release: true}
			claims = slices.Delete(claims, i, i+1)
			call = func(r *Record) answer { return answer{outcome: r.commit(&commit)} }
		case kind < 9:
			call = func(r *Record) answer { return answer{standing: r.renew(&claims[i])} }
		default:
			waiters := random.IntN(80)
			call = func(r *Record) answer { return answer{status: placeless(new(r.status("name", waiters)))} }
		}
		var got, want answer
		wantNotices := plain.run(now, func(r *Record) { want = call(r) })
		gotNotices := folded.run(now, func(r *Record) { got = call(r) })
		if !reflect.DeepEqual(got, want) || !slices.Equal(gotNotices, wantNotices) {
			t.Fatalf("step %d:\n got %+v and %v\nwant %+v and %v", step, got, gotNotices, want, wantNotices)
		}
		head, _ := queue.Decode("name", folded.head)
		stubs := slices.DeleteFunc(head, func(e *queue.Entry) bool { return e.Stub == nil })
		if len(stubs) != len(folded.pages) {
			t.Fatalf("step %d: %d stubs for %d pages", step, len(stubs), len(folded.pages))
		}
		holderStubs, waiterStubs = holderStubs+len(stubs.Holders()), waiterStubs+len(stubs)-len(stubs.Holders())
	}
	if holderStubs == 0 || waiterStubs == 0 {
		t.Errorf("saw %d stubs of holders and %d of waiters", holderStubs, waiterStubs)
	}
}

// A first request skips the search for its claim, unless it runs after its caller gave up.
func TestAnAbandonedFirstRequestFindsItsRepeat(t *testing.T) {
	r := &Record{Now: time.Now(), NextToken: func() uint64 { return 1 }}
	request := driver.Request{Claim: driver.Claim{ID: "id", Limit: driver.Exclusive, Lease: time.Hour}, Wait: true, First: true}
	var late Step
	_, _ = New(func(_ context.Context, steps ...Step) error {
		late = steps[0]
		return context.DeadlineExceeded
	}).Acquire(t.Context(), request)
	r.acquire(&request, false)
	if late.Apply(r); len(r.Queue) != 1 {
		t.Errorf("one claim has %d places", len(r.Queue))
	}
}

type answer struct {
	token    uint64
	outcome  driver.Outcome
	standing driver.Standing
	status   *driver.Status
}

func placeless(s *driver.Status) *driver.Status {
	if s != nil {
		for _, claims := range [][]driver.Claim{s.Holders, s.Waiters} {
			for i := range claims {
				claims[i].Place = 0
			}
		}
	}
	return s
}

func TestCallsReadLittleOfALongQueue(t *testing.T) {
	for _, limit := range []int{driver.Exclusive, driver.Shared} {
		s, now := &shelf{folds: true, pages: map[uint64][]byte{}}, time.Now()
		var claims []driver.Claim
		join := func(r *Record) {
			c := driver.Claim{Name: "name", ID: strconv.Itoa(len(claims)), Limit: limit, Lease: time.Hour, Label: string(make([]byte, 100))}
			c.Place = r.acquire(&driver.Request{Claim: c, Wait: true}, true).Place
			claims = append(claims, c)
		}
		s.run(now, func(r *Record) {
			for range 3000 {
				join(r)
			}
		})
		whole, rounds := s.moved, 64
		s.moved = 0
		for i := range rounds {
			s.run(now, join)
			s.run(now, func(r *Record) { r.renew(&claims[1000+20*i]) })
			s.run(now, func(r *Record) {
				r.commit(&driver.Commit{Ref: driver.Ref{ID: claims[i].ID}, Place: claims[i].Place, Release: true})
			})
		}
		if each := s.moved / (3 * rounds); each > whole/12 {
			t.Errorf("with a limit of %d, a call moves %d bytes of %d", limit, each, whole)
		}
	}
}

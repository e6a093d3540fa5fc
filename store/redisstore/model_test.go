package redisstore_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/testserver"
	"github.com/holdfast-lock/holdfast/store/memstore"
)

// A subject is a store under comparison. Tokens differ between stores, so it
// reports each as the claim that has it.
type subject struct {
	driver.Store
	t      *testing.T
	name   string
	tokens map[string]uint64
	latest uint64   // of the tokens
	floor  uint64   // the latest at the last look
	queue  []string // IDs to pick from: those of the last look, then recent ones

	mu     sync.Mutex
	events []string
}

func (s *subject) must(err error) {
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *subject) granted(id string, token uint64) bool {
	if token != 0 && token != s.tokens[id] {
		if token <= s.floor {
			s.t.Fatalf("token %d of %s follows %d", token, id, s.floor)
		}
		s.tokens[id], s.latest = token, max(token, s.latest)
	}
	return token != 0
}

func (s *subject) describe(status *driver.Status) string {
	if status == nil {
		return "-"
	}
	text := fmt.Sprint(status.Waiting, " waiting;")
	for _, c := range append(status.Holders, status.Waiters...) {
		text += fmt.Sprintln(c.ID, s.granted(c.ID, c.Token), c.Limit, c.Lease, c.Ticket, c.Broken, c.Label, c.Owner, c.Holds)
	}
	return text
}

// A step is one random call. It returns all that the call revealed.
type step func(*subject) string

func randomStep(r *rand.Rand, ids *[]string, limits []int) step {
	id := fmt.Sprint("c", r.Uint32())
	if len(*ids) > 0 && r.IntN(8) > 0 { // mostly from the front, where things happen
		id = (*ids)[r.IntN(1+r.IntN(len(*ids)))]
	}
	leases := []time.Duration{time.Minute, time.Minute, time.Minute, time.Minute, 50 * time.Second, time.Hour}
	claim := driver.Claim{
		ID: id, Limit: limits[r.IntN(len(limits))], Lease: leases[r.IntN(len(leases))], Ticket: r.IntN(12) == 0,
		Label: "a - 1 \"; \x00\xff", Owner: driver.Owner{Client: "model", Host: "h 2:", PID: 7},
	}
	if r.IntN(8) == 0 {
		claim.Holds = []driver.Ref{{Name: "1:x y", ID: "z", Token: 9}}
	}
	on := func(s *subject) driver.Claim {
		c := claim
		c.Name = s.name
		return c
	}
	yes, also, rarely := r.IntN(4) > 0, r.IntN(2) == 0, r.IntN(6) == 0
	write := driver.Write{Data: fmt.Append(nil, r.Uint32()), Seq: 1 + r.Uint64N(5)/3, Delete: r.IntN(8) == 0}
	token := func(s *subject) uint64 {
		if rarely {
			return 1 << 52 // wrong
		}
		return s.tokens[id]
	}

	switch n := r.IntN(20); {
	case n < 6:
		if !rarely {
			id = fmt.Sprint("c", r.Uint32())
			claim.ID = id
		}
		*ids = append(*ids, id)
		return func(s *subject) string {
			reply, err := s.Acquire(s.t.Context(), driver.Request{Claim: on(s), Wait: yes, Load: also})
			s.must(err)
			return fmt.Sprint("acquire ", id, s.granted(id, reply.Token), reply.Value.Found, string(reply.Value.Data), s.describe(reply.Busy))
		}
	case n < 13:
		return func(s *subject) string {
			commit := driver.Commit{Ref: driver.Ref{Name: s.name, ID: id, Token: token(s)}, Release: yes}
			if also && commit.Token != 0 {
				commit.Write = &write
			}
			outcome, err := s.Commit(s.t.Context(), commit)
			s.must(err)
			value, err := s.Read(s.t.Context(), s.name, "")
			s.must(err)
			return fmt.Sprint("commit ", id, commit.Release, commit.Write, outcome, value.Found, string(value.Data))
		}
	case n < 18:
		lapse := n >= 15
		return func(s *subject) string {
			c := on(s)
			c.Token, c.Broken = token(s), also // as in a claim from Inspect, which a store ignores
			if lapse {
				c.Lease = time.Millisecond
				defer time.Sleep(3 * time.Millisecond)
			}
			standings, err := s.Renew(s.t.Context(), []driver.Claim{c})
			s.must(err)
			return fmt.Sprint("renew ", id, c.Lease, standings[0].Live, standings[0].Token != 0, standings[0].Broken)
		}
	}
	return func(s *subject) string {
		found, err := s.Break(s.t.Context(), s.name, id, 0, also)
		s.must(err)
		return fmt.Sprint("break ", id, also, found)
	}
}

// look returns the queue, and the events since the last look.
func (s *subject) look(maxWaiters int) string {
	status, err := s.Inspect(s.t.Context(), s.name, maxWaiters)
	s.must(err)
	defer func() { s.floor = s.latest }()
	s.queue = s.queue[max(0, len(s.queue)-2):] // perhaps gone
	for i, c := range append(status.Holders, status.Waiters...) {
		s.queue = slices.Insert(s.queue, i, c.ID)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { s.events = nil }()
	return s.describe(&status) + fmt.Sprint(s.events)
}

func newSubject(t *testing.T, store driver.Store, name string) *subject {
	s := &subject{Store: store, t: t, name: name, tokens: map[string]uint64{}}
	listening, done := make(chan struct{}), make(chan struct{})
	ready := sync.OnceFunc(func() { close(listening) })
	go func() {
		defer close(done)
		store.Watch(t.Context(), "model", func(e driver.Event) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if ready(); e.ID != "" {
				s.events = append(s.events, fmt.Sprint(e.ID, e.Token != 0))
			}
		})
	}()
	t.Cleanup(func() { <-done })
	next(t, listening)
	return s
}

// The memory store runs internal/queue and internal/txstore as they are.
func TestTheScriptAgreesWithTheGoRule(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	mixes := [][]int{{1}, {1, 1, 1, driver.Shared}, {1, driver.Shared, driver.Shared}, {1, 2, 3, driver.Shared}, {2, 3}}
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			model, script := newSubject(t, memstore.New(), ""), newSubject(t, open(t, server.URL), "")
			r := rand.New(rand.NewPCG(seed, 0))
			for round := range 30 {
				name := fmt.Sprint(seed, "/", round)
				model.name, script.name, model.queue = name, name, nil
				var history []string
				for range 20 {
					step, maxWaiters := randomStep(r, &model.queue, mixes[seed%5]), r.IntN(12)
					want, got := step(model), step(script)
					if r.IntN(2) == 0 { // a look settles the queue, which the next step must do by itself too
						want, got = want+" => "+model.look(maxWaiters), got+" => "+script.look(maxWaiters)
					}
					if history = append(history, want); got != want {
						t.Fatalf("after\n%s\nthe script's last step gave\n%s", strings.Join(history, "\n"), got)
					}
				}
			}
		})
	}
}

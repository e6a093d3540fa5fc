package redisstore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/proxy"
	"github.com/holdfast-lock/holdfast/internal/testserver"
	"github.com/holdfast-lock/holdfast/store/redisstore"
)

func TestMain(m *testing.M) {
	logging.Disable()
	_ = flag.Set("test.parallel", "16") // the tests mostly wait
	os.Exit(m.Run())
}

// patience is for what must happen, but not by any given time.
const patience = 30 * time.Second

func open(t testing.TB, url string) *redisstore.Store {
	t.Helper()
	s, err := redisstore.Open(context.Background(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func newClient(t *testing.T, url string, options ...holdfast.Option) *holdfast.Client {
	locks := holdfast.New(open(t, url), options...)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

// guarded turns a test server's URL into one with the default pause.
func guarded(url string) string { return strings.Replace(url, "grace=0", "prefix=", 1) }

// inUse starts a server that is past the pause of a new one, and returns its
// URL with the default pause.
func inUse(t *testing.T, args ...string) (*testserver.RedisServer, string) {
	server := testserver.Redis(t, args...)
	use(t, server.URL).inspect("any")
	return server, guarded(server.URL)
}

func startProxy(t *testing.T, server *testserver.RedisServer) *proxy.Proxy {
	p, err := proxy.Start(server.Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got error %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error does not say %q: %v", word, err)
		}
	}
}

// wantDoubt wants an error after which the call may have taken effect.
func wantDoubt(t *testing.T, err error) {
	t.Helper()
	if err == nil || errors.Is(err, driver.ErrRefused) || errors.Is(err, driver.ErrInvalid) {
		t.Fatalf("got error %v, want one that leaves the outcome open", err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// A user calls a store directly, and fails the test on any error.
type user struct {
	*redisstore.Store
	t *testing.T
}

func use(t *testing.T, url string) user { return user{open(t, url), t} }

func (u user) must(err error) {
	u.t.Helper()
	if err != nil {
		u.t.Fatal(err)
	}
}

func claimOn(name string) driver.Claim {
	return driver.Claim{Name: name, ID: rand.Text(), Limit: driver.Exclusive, Lease: 40 * time.Second, Owner: driver.Owner{Client: "someone"}}
}

func ref(c driver.Claim) driver.Ref { return driver.Ref{Name: c.Name, ID: c.ID, Token: c.Token} }

func (u user) ask(r driver.Request) driver.Reply {
	u.t.Helper()
	reply, err := u.Acquire(u.t.Context(), r)
	u.must(err)
	return reply
}

func (u user) try(name string) driver.Reply {
	u.t.Helper()
	return u.ask(driver.Request{Claim: claimOn(name)})
}

func (u user) hold(c driver.Claim) driver.Claim {
	u.t.Helper()
	reply := u.ask(driver.Request{Claim: c})
	if c.Token = reply.Token; c.Token == 0 {
		u.t.Fatalf("%s was not granted: %+v", c.Name, reply.Busy)
	}
	return c
}

func (u user) queue(c driver.Claim) driver.Claim {
	u.t.Helper()
	equal(u.t, "a waiter's token", u.ask(driver.Request{Claim: c, Wait: true}).Token, 0)
	return c
}

func (u user) renew(c driver.Claim) driver.Standing {
	u.t.Helper()
	standings, err := u.Renew(u.t.Context(), []driver.Claim{c})
	u.must(err)
	return standings[0]
}

func (u user) commit(c driver.Commit) driver.Outcome {
	u.t.Helper()
	outcome, err := u.Commit(u.t.Context(), c)
	u.must(err)
	return outcome
}

func (u user) release(c driver.Claim) driver.Outcome {
	u.t.Helper()
	return u.commit(driver.Commit{Ref: ref(c), Release: true})
}

func (u user) write(c driver.Claim, w driver.Write) driver.Outcome {
	u.t.Helper()
	return u.commit(driver.Commit{Ref: ref(c), Write: &w})
}

func (u user) read(name string) driver.Value {
	u.t.Helper()
	value, err := u.Read(u.t.Context(), name, "")
	u.must(err)
	return value
}

func (u user) inspect(name string) driver.Status {
	u.t.Helper()
	status, err := u.Inspect(u.t.Context(), name, 100)
	u.must(err)
	return status
}

func (u user) revoke(name, id string) bool {
	u.t.Helper()
	found, err := u.Break(u.t.Context(), name, id, 0, true)
	u.must(err)
	return found
}

// wantPause checks how much longer the store pauses: no more than atMost
// and, allowing for a slow machine, not far below.
func (u user) wantPause(atMost time.Duration) {
	u.t.Helper()
	if pause := u.inspect("job").Pause; pause > atMost || pause < atMost/3 {
		u.t.Fatalf("the pause lasts another %v, want nearly %v", pause, atMost)
	}
}

// watch returns a client's events, from the moment that the store listens.
func (u user) watch(client string) <-chan driver.Event {
	events, done := make(chan driver.Event, 1000), make(chan struct{})
	go func() {
		defer close(done)
		u.Watch(u.t.Context(), client, func(e driver.Event) { events <- e })
	}()
	u.t.Cleanup(func() { <-done })
	equal(u.t, "the first event", next(u.t, events), driver.Event{})
	return events
}

func next[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(patience):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func (u user) finding(check string) driver.Finding {
	u.t.Helper()
	findings, err := u.Examine(u.t.Context())
	u.must(err)
	for _, f := range findings {
		if f.Check == check {
			if (f.Fix == "") != (f.Severity == driver.Fine) {
				u.t.Errorf("only a fault needs a fix, and each does: %+v", f)
			}
			return f
		}
	}
	u.t.Fatalf("no finding on %s in %+v", check, findings)
	return driver.Finding{}
}

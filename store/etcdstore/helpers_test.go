package etcdstore

import (
	"context"
	"crypto/rand"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/driver"
)

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// overlap runs subtests all at once, where t.Parallel would run one for each CPU.
func overlap(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

func open(t testing.TB, url string) *Store {
	s, err := Open(context.Background(), url)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func dial(t testing.TB, addr string) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{addr}, Logger: zap.NewNop()})
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func newClient(t testing.TB, s *Store, o ...holdfast.Option) *holdfast.Client {
	c := holdfast.New(s, o...)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func newClaim(name string) driver.Claim {
	return driver.Claim{Name: name, ID: rand.Text(), Limit: driver.Exclusive, Lease: time.Hour, Owner: driver.Owner{Client: "client"}}
}

// enqueue returns the claim with its token, if it got one.
func enqueue(t testing.TB, s *Store, c driver.Claim) driver.Claim {
	t.Helper()
	reply, err := s.Acquire(context.Background(), driver.Request{Claim: c, Wait: true})
	must(t, err)
	c.Token, c.Place = reply.Token, reply.Place
	return c
}

func commit(t testing.TB, s *Store, c driver.Claim, w *driver.Write) driver.Outcome {
	t.Helper()
	outcome, err := s.Commit(context.Background(), driver.Commit{Ref: driver.Ref{Name: c.Name, ID: c.ID, Token: c.Token}, Place: c.Place, Write: w, Release: true})
	must(t, err)
	return outcome
}

func receive[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(30 * time.Second):
		t.Fatal("nothing came")
	}
	return v
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Package memstore keeps locks in memory, for tests and for use within one
// process. Clients that share a Store exclude each other. It works under
// [testing/synctest].
package memstore

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// A Store is a [driver.Store] in memory.
type Store struct {
	txstore.Calls
	watchers txstore.Watchers

	mu      sync.Mutex
	records map[string]*record
	token   uint64
}

type record struct {
	txstore.Record
	pages map[uint64]queue.Queue
}

// New returns an empty store.
func New() *Store {
	s := &Store{records: map[string]*record{}}
	s.Calls = txstore.New(s.transact)
	return s
}

func (s *Store) transact(_ context.Context, steps ...txstore.Step) error {
	for _, step := range steps {
		for _, n := range s.apply(step) {
			s.watchers.Deliver(n)
		}
	}
	return nil
}

func (s *Store) apply(step txstore.Step) []txstore.Notice {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.records[step.Name]
	if r == nil {
		r = &record{Record: txstore.Record{NextToken: s.nextToken}}
		s.records[step.Name] = r
	}
	r.Now, r.Changed, r.Notices = time.Now(), 0, nil
	step.Apply(&r.Record)
	for _, p := range r.Fold() {
		r.keep(p)
	}

	// The caller keeps the bytes that it gave or got, and may change them.
	if (step.Reads|r.Changed)&txstore.Value != 0 {
		r.Value.Data = bytes.Clone(r.Value.Data)
	}
	if step.Reads&txstore.Journal != 0 {
		r.Journal = bytes.Clone(r.Journal)
	}
	if len(r.Queue) == 0 && !r.Value.Found && len(r.Journal) == 0 {
		delete(s.records, step.Name)
	}
	return r.Notices
}

func (r *record) keep(p txstore.Page) {
	if r.pages == nil {
		r.pages = map[uint64]queue.Queue{}
		r.Page = func(number uint64) (queue.Queue, bool) { return r.pages[number], true }
	}
	if r.pages[p.Number] = p.Claims; p.Claims == nil {
		delete(r.pages, p.Number)
	}
}

func (s *Store) nextToken() uint64 {
	s.token++
	return s.token
}

// Names implements [driver.Store].
func (s *Store) Names(_ context.Context, prefix string, with driver.Content) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for name, r := range s.records {
		has := with == driver.Claims && len(r.Queue) > 0 || with == driver.Journals && len(r.Journal) > 0
		if has && strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	return names, nil
}

// Watch implements [driver.Store].
func (s *Store) Watch(ctx context.Context, client string, notify func(driver.Event)) {
	s.watchers.Add(ctx, client, notify)
	notify(driver.Event{})
	<-ctx.Done()
}

// Traits implements [driver.Store].
func (s *Store) Traits() driver.Traits {
	return driver.Traits{InProcess: true, MaxValue: driver.MaxValue}
}

// Close implements [driver.Store]. It does nothing.
func (s *Store) Close() error { return nil }

// Package etcdstore keeps locks in etcd, where they survive the loss of any
// minority of its members.
//
// Each claim is a key on an etcd lease, and lives exactly as long as that key.
// No clock decides anything, and tokens come from etcd's revisions.
package etcdstore

import (
	"context"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/batch"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// maxValue is the size in bytes of the largest value. It leaves room for the
// rest of a transaction in the 1.5 MiB that etcd takes by default.
const maxValue = 1280 << 10

// A Store is a [driver.Store] in etcd.
type Store struct {
	txstore.Calls
	conn    *connection
	keys    keys
	leases  leasePool
	guesses guesses
	lines   lines
	merger  batch.Lanes[*call]
}

// An Option changes a [Store].
type Option func(*Store)

// Prefix sets what all keys start with, in place of "holdfast/". Clients
// exclude each other only if they have the same prefix.
func Prefix(prefix string) Option { return func(s *Store) { s.keys = keys(prefix) } }

// New returns a store that uses client, and never closes it.
func New(client *clientv3.Client, options ...Option) *Store {
	return newStore(&connection{client: client}, options)
}

func newStore(conn *connection, options []Option) *Store {
	s := &Store{conn: conn, keys: "holdfast/"}
	for _, option := range options {
		option(s)
	}
	conn.formatKey, conn.gate = s.keys.format(), make(chan struct{}, 1)
	s.merger = batch.NewLanes(batch.Overlapped, func(ctx context.Context, calls []*call) error { return s.send(ctx, calls, nil) })
	s.Calls = txstore.New(func(ctx context.Context, steps ...txstore.Step) error {
		return s.merge(ctx, &call{Step: steps[0]}) // only Renew has more than one
	})
	return s
}

func (s *Store) merge(ctx context.Context, c *call) error {
	if err := s.merger.Do(ctx, c, c.CarriesValue()); err != nil {
		return err
	}
	return c.Err
}

// Renew implements [driver.Store]. It goes around the other calls.
func (s *Store) Renew(ctx context.Context, claims []driver.Claim) ([]driver.Standing, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.Timeout)
	defer cancel()
	return txstore.New(func(ctx context.Context, steps ...txstore.Step) error {
		calls := make([]*call, len(steps))
		for i := range steps {
			calls[i] = &call{Step: steps[i]}
		}
		err := s.send(ctx, calls, claims)
		for i := 0; i < len(calls) && err == nil; i++ {
			err = calls[i].Err
		}
		return err
	}).Renew(ctx, claims)
}

// Inspect implements [driver.Store]. It asks etcd how long each lease has left.
func (s *Store) Inspect(ctx context.Context, name string, maxWaiters int) (driver.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.Timeout)
	defer cancel()
	var c call
	status, err := txstore.New(func(ctx context.Context, steps ...txstore.Step) error {
		c.Step = steps[0]
		return s.merge(ctx, &c)
	}).Inspect(ctx, name, maxWaiters)
	if err == nil {
		s.dateLeases(ctx, &status, c.claims)
	}
	return status, err
}

// Names implements [driver.Store].
func (s *Store) Names(ctx context.Context, prefix string, with driver.Content) ([]string, error) {
	const pageSize = 20_000
	area := s.keys.claimArea()
	if with == driver.Journals {
		area = s.keys.journal("")
	}
	var names []string
	for from, end := area+prefix, clientv3.GetPrefixRangeEnd(area+prefix); ; {
		page, err := s.get(ctx, clientv3.OpGet(from, clientv3.WithRange(end), clientv3.WithKeysOnly(), clientv3.WithLimit(pageSize)))
		if err != nil {
			return nil, err
		}
		for _, kv := range page.Kvs {
			name, _, _ := strings.Cut(string(kv.Key[len(area):]), nameEnd)
			if len(names) == 0 || names[len(names)-1] != name {
				names = append(names, name)
			}
			from = string(kv.Key) + "\x00"
		}
		if !page.More {
			return names, nil
		}
	}
}

func (s *Store) get(ctx context.Context, op clientv3.Op) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.ValueTimeout)
	defer cancel()
	if err := s.conn.open(ctx); err != nil {
		return nil, err
	}
	reply, err := s.conn.transact(ctx, true, op)
	if err != nil {
		return nil, err
	}
	return (*clientv3.GetResponse)(reply.Responses[0].GetResponseRange()), nil
}

// Traits implements [driver.Store].
func (s *Store) Traits() driver.Traits { return driver.Traits{MaxValue: maxValue} }

// Close implements [driver.Store]. It closes the client only if [Open] made it.
func (s *Store) Close() error { return s.conn.close() }

package etcdstore

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/driver/drivertest"
	"github.com/holdfast-lock/holdfast/internal/proxy"
	"github.com/holdfast-lock/holdfast/internal/testserver"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	url := testserver.Etcd(t).URL
	drivertest.Run(t, drivertest.Config{
		Open:  func(t *testing.T) driver.Store { return open(t, url) },
		Lease: 900 * time.Millisecond,
		Slack: 1600 * time.Millisecond, // etcd counts whole seconds, and looks twice a second
	})
}

// A bed is a test's own prefix on a server that nothing else is using.
type bed struct {
	*testing.T
	addr   string
	client *clientv3.Client
	store  *Store
}

func (b bed) another() *Store { return New(b.client, Prefix(string(b.store.keys))) }

func (b bed) get(key string, options ...clientv3.OpOption) *clientv3.GetResponse {
	reply, err := b.client.Get(b.Context(), key, options...)
	must(b, err)
	return reply
}

func (b bed) revision() int64 { return b.get("any").Header.Revision }

// stored reads a claim without settling its queue.
func (b bed) stored(c driver.Claim) claim {
	claims, _, err := decodeClaims(c.Name, b.get(b.store.keys.claims(c.Name), clientv3.WithPrefix()).Kvs)
	must(b, err)
	return claims[slices.IndexFunc(claims, func(stored claim) bool { return stored.ID == c.ID })]
}

func (b bed) renew(claims ...driver.Claim) []driver.Standing {
	standings, err := b.store.Renew(b.Context(), claims)
	must(b, err)
	return standings
}

func TestOneMember(t *testing.T) {
	server := testserver.Etcd(t)
	client := dial(t, server.Addr)
	for name, test := range map[string]func(bed){
		"ReleaseLeavesNothing":             releaseLeavesNothing,
		"CycleIsTwoTransactions":           cycleIsTwoTransactions,
		"SteadyRenewalWritesNothing":       steadyRenewalWritesNothing,
		"RenewalLeavesOtherClaimsBehind":   renewalLeavesOtherClaimsBehind,
		"NoClockEndsAClaim":                noClockEndsAClaim,
		"MoreGrantsThanOneTransactionFits": moreGrantsThanOneTransactionFits,
		"RequeuedClaimGoesLast":            requeuedClaimGoesLast,
		"StaleViewGrantsNothing":           staleViewGrantsNothing,
		"NewcomerIsNotStarved":             newcomerIsNotStarved,
		"LateCopyTakesNoSecondPlace":       lateCopyTakesNoSecondPlace,
		"RepeatedReaderFindsItsCopy":       repeatedReaderFindsItsCopy,
		"KeysAreReused":                    keysAreReused,
		"LostLeaseFailsNoCall":             lostLeaseFailsNoCall,
		"LongQueueLeavesNobodyWaiting":     longQueueLeavesNobodyWaiting,
		"LongQueueMovesToANewLease":        longQueueMovesToANewLease,
		"HandOverReadsLittleOfALongQueue":  handOverReadsLittleOfALongQueue,
		"ReadersReadLittleOfACrowd":        readersReadLittleOfACrowd,
		"StaleWindowAdmitsNoReader":        staleWindowAdmitsNoReader,
		"OldLineGrantsInOrder":             oldLineGrantsInOrder,
		"OneIDOnTwoNames":                  oneIDOnTwoNames,
		"JournalKeepsOneLease":             journalKeepsOneLease,
		"CompactionLosesNoWakeUp":          compactionLosesNoWakeUp,
		"ReadsFormat1":                     readsFormat1,
		"RefusesANewerFormat":              refusesANewerFormat,
		"Examine":                          examineOneMember,
	} {
		t.Run(name, func(t *testing.T) { test(bed{t, server.Addr, client, New(client, Prefix(name+"/"))}) })
	}
}

func releaseLeavesNothing(b bed) {
	first, second := enqueue(b, b.store, newClaim("name")), enqueue(b, b.store, newClaim("name"))
	commit(b, b.store, first, &driver.Write{Data: []byte("x"), Seq: 1})
	second.Token = b.renew(second)[0].Token
	commit(b, b.store, second, &driver.Write{Delete: true, Seq: 1})
	if left := b.get(string(b.store.keys), clientv3.WithPrefix()).Kvs; len(left) != 1 || string(left[0].Key) != b.store.keys.format() {
		b.Errorf("left in etcd: %v", left)
	}
	commit(b, b.store, enqueue(b, b.store, newClaim("alone")), nil)
	if left := b.store.guesses.claims; len(left) > 0 {
		b.Errorf("left in memory: %v", left)
	}
}

type countingKV struct {
	clientv3.KV
	transactions int
}

func (kv *countingKV) Txn(ctx context.Context) clientv3.Txn {
	kv.transactions++
	return kv.KV.Txn(ctx)
}

func cycleIsTwoTransactions(b bed) {
	client := dial(b, b.addr)
	kv, s := &countingKV{KV: client.KV}, New(client, Prefix(string(b.store.keys)))
	must(b, s.conn.open(b.Context()))
	client.KV = kv
	for _, want := range []string{"", "written"} {
		c := newClaim("name")
		reply, err := s.Acquire(b.Context(), driver.Request{Claim: c, Load: true})
		if c.Token = reply.Token; err != nil || string(reply.Value.Data) != want {
			b.Fatalf("got %+v, %v", reply, err)
		}
		commit(b, s, c, &driver.Write{Data: []byte("written"), Seq: 1})
	}
	if kv.transactions != 4 {
		b.Errorf("two updates took %d transactions", kv.transactions)
	}
}

func steadyRenewalWritesNothing(b bed) {
	var claims []driver.Claim
	for i := range 200 {
		claims = append(claims, enqueue(b, b.store, newClaim(strconv.Itoa(i%150))))
	}
	before := b.revision()
	if standings := b.renew(claims...); slices.ContainsFunc(standings, func(s driver.Standing) bool { return !s.Live }) {
		b.Errorf("standings: %v", standings)
	}
	if after := b.revision(); after != before {
		b.Errorf("%d revisions", after-before)
	}
}

func renewalLeavesOtherClaimsBehind(b bed) {
	var kept, left driver.Claim
	eventually(b, "two claims share a lease", func() bool {
		kept, left = enqueue(b, b.store, newClaim("a")), enqueue(b, b.store, newClaim("b"))
		return b.stored(kept).lease == b.stored(left).lease
	})
	if b.renew(kept); b.stored(kept).lease == b.stored(left).lease {
		b.Error("a claim that was not renewed is on the renewed lease")
	}
}

func noClockEndsAClaim(b bed) {
	holder := newClaim("name")
	holder.Lease = time.Minute
	enqueue(b, b.store, holder)
	r := b.another().group([]*call{acquireCall(newClaim("name"))})[0]
	b.store.exchange(b.Context(), []request{r.readRequest()}, &leaseSource{})
	if q := r.run(r.calls, time.Now().Add(3*time.Minute), 0).Queue; len(q) != 2 || q[1].Token != 0 {
		b.Errorf("a contender three minutes fast made the queue %+v", q)
	}
}

func moreGrantsThanOneTransactionFits(b bed) {
	writer := enqueue(b, b.store, newClaim("name"))
	for range 3 * maxGrants {
		reader := newClaim("name")
		reader.Limit = driver.Shared
		enqueue(b, b.store, reader)
	}
	commit(b, b.store, writer, nil)
	events, last := b.get(b.store.keys.events("client"), clientv3.WithPrefix()).Kvs, writer.Token
	status, err := b.store.Inspect(b.Context(), "name", 0)
	if err != nil || len(status.Holders) != 3*maxGrants || len(events) != 3*maxGrants {
		b.Fatalf("%d holders, %d events; %v", len(status.Holders), len(events), err)
	}
	for _, h := range status.Holders {
		announced := slices.ContainsFunc(events, func(kv *mvccpb.KeyValue) bool {
			return decodeEvent(b.store.keys.events("client"), kv) == driver.Event{ID: h.ID, Token: h.Token}
		})
		if h.Token <= last || !announced {
			b.Errorf("token %d follows %d; announced: %v", h.Token, last, announced)
		}
		last = h.Token
	}
}

// capture returns the call that use makes.
func capture(use func(txstore.Calls)) (c *call) {
	use(txstore.New(func(_ context.Context, steps ...txstore.Step) error {
		c = &call{Step: steps[0]}
		return nil
	}))
	return c
}

func acquireCall(c driver.Claim) *call {
	return capture(func(calls txstore.Calls) {
		_, _ = calls.Acquire(context.Background(), driver.Request{Claim: c, Wait: true})
	})
}

func commitCall(c driver.Claim, w *driver.Write) *call {
	return capture(func(calls txstore.Calls) {
		_, _ = calls.Commit(context.Background(), driver.Commit{Ref: driver.Ref{Name: c.Name, ID: c.ID, Token: c.Token}, Place: c.Place, Write: w, Release: true})
	})
}

func requeuedClaimGoesLast(b bed) {
	first, second := enqueue(b, b.store, newClaim("name")), enqueue(b, b.store, newClaim("name"))
	calls := []*call{commitCall(first, nil), acquireCall(first)}
	must(b, errors.Join(b.store.send(b.Context(), calls, nil), calls[0].Err, calls[1].Err))
	status, err := b.store.Inspect(b.Context(), "name", 1)
	if err != nil || len(status.Holders) != 1 || status.Holders[0].ID != second.ID || status.Waiting != 1 {
		b.Errorf("got %+v, %v", status, err)
	}
}

// late serves a call from a read that is older than what meanwhile does.
func (b bed) late(c *call, meanwhile func()) {
	r := b.store.group([]*call{c})[0]
	b.store.exchange(b.Context(), []request{r.readRequest()}, &leaseSource{})
	meanwhile()
	for leases := (&leaseSource{conn: b.store.conn, pool: &leasePool{}, began: time.Now()}); ; {
		next, err := b.store.plan(b.Context(), r, leases)
		if must(b, errors.Join(err, c.Err)); next.ops == nil {
			return
		}
		b.store.exchange(b.Context(), []request{next}, leases)
	}
}

// Another claim comes in before each of the newcomer's transactions.
func newcomerIsNotStarved(b bed) {
	for limit, wait := range map[int]bool{100: true, driver.Shared: false} {
		newcomer, rounds := limited(limit), 0
		newcomer.Name = strconv.Itoa(limit)
		c := capture(func(calls txstore.Calls) {
			_, _ = calls.Acquire(b.Context(), driver.Request{Claim: newcomer, Wait: wait, First: true})
		})
		r, leases := b.store.group([]*call{c})[0], &leaseSource{conn: b.store.conn, pool: &leasePool{}, began: time.Now()}
		for ; rounds < 10; rounds++ {
			next, err := b.store.plan(b.Context(), r, leases)
			if must(b, errors.Join(err, c.Err)); next.ops == nil {
				break
			}
			rival := newcomer
			rival.ID = strconv.Itoa(rounds)
			enqueue(b, b.another(), rival)
			b.store.exchange(b.Context(), []request{next}, leases)
		}
		if rounds == 10 || b.stored(newcomer).Token == 0 {
			b.Errorf("with a limit of %d, the newcomer is not granted after %d rounds", limit, rounds)
		}
	}
}

func staleViewGrantsNothing(b bed) {
	other := b.another()
	var holder driver.Claim
	second, third := newClaim("name"), newClaim("name")
	b.late(acquireCall(second), func() {
		first := enqueue(b, other, newClaim("name")) // so that the holder has another key
		holder = enqueue(b, other, newClaim("name"))
		commit(b, other, first, nil)
		holder.Token = b.stored(holder).Token
	})
	if token := b.stored(second).Token; token != 0 {
		b.Fatal("two holders")
	}
	b.late(commitCall(holder, &driver.Write{Data: []byte("stale"), Seq: 1}), func() { commit(b, other, holder, nil) })
	if v, err := other.Read(b.Context(), "name", ""); v.Found || err != nil {
		b.Errorf("a former holder wrote %q; %v", v.Data, err)
	}
	// Nor does it leave a waiter on a free lock.
	b.late(acquireCall(third), func() { commit(b, other, second, nil) })
	if b.stored(third).Token == 0 {
		b.Error("the waiter was not granted")
	}
}

func longQueueLeavesNobodyWaiting(b bed) {
	var ahead []driver.Claim
	for range 20 {
		ahead = append(ahead, enqueue(b, b.store, newClaim("name")))
	}
	last := newClaim("name")
	b.late(acquireCall(last), func() {
		for _, c := range ahead {
			commit(b, b.store, c, nil)
		}
	})
	if b.stored(last).Token == 0 {
		b.Error("the waiter was not granted")
	}
}

func longQueueMovesToANewLease(b bed) {
	var claims []driver.Claim
	var calls []*call
	for range 3 * maxOps {
		c := newClaim("name")
		calls, c.Lease = append(calls, acquireCall(c)), 2*c.Lease
		claims = append(claims, c)
	}
	must(b, b.store.send(b.Context(), calls, nil))
	b.renew(claims...)
	stored, _, err := decodeClaims("name", b.get(b.store.keys.claims("name"), clientv3.WithPrefix()).Kvs)
	if err != nil || !slices.EqualFunc(stored, claims, func(s claim, c driver.Claim) bool {
		return s.ID == c.ID && s.Lease == c.Lease && s.lease == stored[0].lease
	}) {
		b.Errorf("the claims are out of order or not all renewed; %v", err)
	}
}

func oneIDOnTwoNames(b bed) {
	var releases []*call
	waiter := newClaim("")
	for _, waiter.Name = range []string{"a", "b"} {
		releases = append(releases, commitCall(enqueue(b, b.store, newClaim(waiter.Name)), nil))
		enqueue(b, b.store, waiter)
	}
	must(b, errors.Join(b.store.send(b.Context(), releases, nil), releases[0].Err, releases[1].Err))
}

func lateCopyTakesNoSecondPlace(b bed) {
	holder, waiter := enqueue(b, b.store, newClaim("name")), newClaim("name")
	b.late(acquireCall(waiter), func() { enqueue(b, b.another(), waiter) })
	commit(b, b.store, waiter, nil)
	commit(b, b.store, holder, nil)
	if left := b.get(b.store.keys.claimArea(), clientv3.WithPrefix()).Kvs; len(left) > 0 {
		b.Errorf("left: %v", left)
	}
}

// A second key would be dropped, and the reader left with a lease that it knows nothing of.
func repeatedReaderFindsItsCopy(b bed) {
	enqueue(b, b.store, limited(driver.Shared))
	if b.get(b.store.keys.claims("name")+"s0").Count != 1 {
		b.Error("the first reader does not have the key that format 1 gives it")
	}
	reader := limited(driver.Shared)
	b.late(acquireCall(reader), func() { enqueue(b, b.another(), reader) })
	if keys := b.get(b.store.keys.claims("name"), clientv3.WithPrefix()).Kvs; len(keys) != 2 {
		b.Errorf("two readers have the keys %v", keys)
	}
}

func keysAreReused(b bed) {
	keys, holder := map[string]bool{}, enqueue(b, b.store, newClaim("name"))
	for range 50 {
		next := enqueue(b, b.store, newClaim("name"))
		keys[b.stored(next).key] = true
		commit(b, b.store, holder, nil)
		holder = next
	}
	if len(keys) > 20 {
		b.Errorf("a queue of two used %d keys", len(keys))
	}
}

func lostLeaseFailsNoCall(b bed) {
	_, err := b.client.Revoke(b.Context(), b.stored(enqueue(b, b.store, newClaim("a"))).lease)
	must(b, err)
	if enqueue(b, b.store, newClaim("b")).Token == 0 {
		b.Error("not granted")
	}
}

func journalKeepsOneLease(b bed) {
	count := func() int {
		list, err := b.client.Leases(b.Context())
		must(b, err)
		return len(list.Leases)
	}
	before, prev := count(), ""
	for _, next := range []string{"a", "b", "c"} {
		_, err := b.store.Swap(b.Context(), "name", []byte(prev), []byte(next), time.Hour)
		must(b, err)
		prev = next
	}
	if added := count() - before; added > 1 {
		b.Errorf("%d leases", added)
	}
}

func compactionLosesNoWakeUp(b bed) {
	link, err := proxy.Start(b.addr)
	must(b, err)
	defer link.Close()
	events := make(chan driver.Event, 100)
	go open(b, "etcd://"+link.Addr+"?prefix="+string(b.store.keys)).Watch(b.Context(), "client", func(e driver.Event) { events <- e })
	receive(b, events)
	first, second, third := enqueue(b, b.store, newClaim("name")), enqueue(b, b.store, newClaim("name")), enqueue(b, b.store, newClaim("name"))

	link.Set(proxy.Flow{Stall: true}, proxy.Flow{Stall: true})
	link.Cut()
	commit(b, b.store, first, nil)
	enqueue(b, b.store, newClaim("other"))
	_, err = b.client.Compact(b.Context(), b.revision(), clientv3.WithCompactPhysical())
	must(b, err)
	link.Heal()
	if e := receive(b, events); e != (driver.Event{}) {
		b.Errorf("got %+v, want a call to renew all claims", e)
	}
	commit(b, b.store, second, nil)
	if e := receive(b, events); e.ID != third.ID || e.Token == 0 {
		b.Errorf("got %+v, want the grant of %s", e, third.ID)
	}
}

func readsFormat1(b bed) {
	data, err := os.ReadFile("testdata/format1.json")
	must(b, err)
	var fixture []struct {
		Key   string
		Value []byte
	}
	must(b, json.Unmarshal(data, &fixture))
	for _, kv := range fixture {
		_, err := b.client.Put(b.Context(), string(b.store.keys)+kv.Key, string(kv.Value))
		must(b, err)
	}
	status, err := b.store.Inspect(b.Context(), "name", 1)
	if err != nil || len(status.Holders) != 1 || status.Holders[0].Label != "holder" || status.Waiting != 1 {
		b.Errorf("status: %+v, %v", status, err)
	}
	value, err := b.store.Read(b.Context(), "name", "")
	if err != nil || string(value.Data) != "value" {
		b.Errorf("value: %q, %v", value.Data, err)
	}
	journal, err := b.store.Swap(b.Context(), "name", nil, nil, 0)
	if err != nil || string(journal.Data) != "journal" {
		b.Errorf("journal: %q, %v", journal.Data, err)
	}
	if outcome := commit(b, b.store, driver.Claim{Name: "name", ID: "former", Token: 64}, &driver.Write{Seq: 1}); outcome != driver.Done {
		b.Errorf("the receipt gives outcome %v", outcome)
	}
}

func refusesANewerFormat(b bed) {
	_, err := b.client.Put(b.Context(), b.store.keys.format(), "2")
	must(b, err)
	_, acquire := b.store.Acquire(b.Context(), driver.Request{Claim: newClaim("name")})
	_, names := b.store.Names(b.Context(), "", driver.Claims)
	for _, err := range []error{acquire, names} {
		if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "upgrade holdfast") {
			b.Errorf("got %v", err)
		}
	}
}

func severities(t testing.TB, s *Store) (all []driver.Severity) {
	findings, err := s.Examine(context.Background())
	must(t, err)
	for _, f := range findings {
		all = append(all, f.Severity)
	}
	return all
}

func examineOneMember(b bed) {
	if got := severities(b, b.store); !slices.Equal(got, []driver.Severity{driver.Fine, driver.Warning}) {
		b.Errorf("one member: %v", got)
	}
	if got := severities(b, open(b, "etcd://"+b.addr+","+testserver.Etcd(b).Addr)); !slices.Contains(got, driver.Unsafe) {
		b.Errorf("two clusters: %v", got)
	}
}

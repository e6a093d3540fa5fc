package redisstore_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/proxy"
	"github.com/holdfast-lock/holdfast/internal/testserver"
	"github.com/holdfast-lock/holdfast/store/redisstore"
)

func start(t *testing.T, args ...string) (*testserver.RedisServer, user) {
	t.Parallel()
	server := testserver.Redis(t, args...)
	return server, use(t, server.URL)
}

func shared(name string) driver.Claim {
	c := claimOn(name)
	c.Limit = driver.Shared
	return c
}

func TestAServerThatMayEvictIsRefused(t *testing.T) {
	server, u := start(t, "--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru")
	daring := use(t, server.URL+"&eviction=allow")
	for i := range 2 { // another client's check must not let it pass
		daring.hold(claimOn(fmt.Sprint(i)))
		_, err := u.Acquire(t.Context(), driver.Request{Claim: claimOn("job")})
		wantError(t, err, driver.ErrRefused, "volatile-lru", "noeviction", "eviction=allow")
	}
	equal(t, "eviction", u.finding("eviction").Severity, driver.Unsafe)
	server.Do("CONFIG", "SET", "maxmemory", "0")
	u.hold(claimOn("job"))
}

func TestAtMaxmemoryHoldersRenewAndRelease(t *testing.T) {
	server, u := start(t)
	lone, waiter := u.hold(claimOn("a")), u.queue(claimOn("a"))
	first, second := u.hold(shared("b")), u.hold(shared("b"))
	server.Do("CONFIG", "SET", "maxmemory", "1")
	for _, u := range []user{u, use(t, server.URL)} {
		_, err := u.Commit(t.Context(), driver.Commit{Ref: ref(lone), Write: &driver.Write{Data: []byte("x"), Seq: 1}, Release: true})
		wantError(t, err, driver.ErrRefused, "maxmemory")
		_, err = u.Acquire(t.Context(), driver.Request{Claim: claimOn("c")})
		wantError(t, err, driver.ErrRefused, "maxmemory")
		for _, c := range []driver.Claim{lone, waiter, first, second} {
			equal(t, "a renewal", u.renew(c), driver.Standing{Live: true, Token: c.Token})
		}
	}
	equal(t, "memory", u.finding("eviction").Severity, driver.Warning)
	for _, c := range []driver.Claim{lone, first, second} {
		equal(t, "a release", u.release(c), driver.Done)
	}
	equal(t, "the waiter is granted", u.renew(waiter).Token > 0, true)
}

func TestAHolderWhoseKeyIsDeletedHasLost(t *testing.T) {
	server, u := start(t)
	lone, reader := u.hold(claimOn("a")), u.hold(shared("b"))
	u.hold(shared("b"))
	waiter := u.queue(claimOn("b"))
	server.Do("DEL", "a", "b")
	equal(t, "a write", u.write(lone, driver.Write{Data: []byte("x"), Seq: 1}), driver.Gone)
	equal(t, "the lone holder lives", u.renew(lone).Live, false)
	equal(t, "a reader lives", u.renew(reader).Live, false)
	equal(t, "the waiter is granted", u.renew(waiter).Token > 0, true)
}

func TestAForeignKeyOfAnyTypeIsBusy(t *testing.T) {
	server, u := start(t)
	for kind, create := range map[string]func(content string){
		"string": func(content string) { server.Do("SET", "string", content) },
		"zset":   func(content string) { server.Do("ZADD", "zset", 1, content) },
		"hash":   func(content string) { server.Do("HSET", "hash", content, 1) },
	} {
		create("the token of the first holder")
		foreign := u.try(kind).Busy.Foreign
		equal(t, "the foreign key", *foreign, driver.Foreign{ID: foreign.ID, Kind: kind})
		waiter := u.queue(claimOn(kind))
		server.Do("DEL", kind)
		create("the token of the second holder")
		server.Do("EXPIRE", kind, 100)
		equal(t, "a break hit the next holder", u.revoke(kind, foreign.ID), false)
		foreign = u.inspect(kind).Foreign
		equal(t, "it expires", foreign.Expires.After(time.Now()), true)
		equal(t, "a break hit it", u.revoke(kind, foreign.ID), true)
		equal(t, "the waiter is granted", u.renew(waiter).Token > 0, true)
	}
}

func TestNobodyOvertakesAWaiterOnAFreeName(t *testing.T) {
	server, u := start(t)
	server.Do("SET", "job", "another tool")
	waiter := u.queue(claimOn("job"))
	server.Do("DEL", "job")
	equal(t, "a newcomer's token", u.try("job").Token, 0)
	equal(t, "the waiter is granted", u.renew(waiter).Token > 0, true)
}

func TestAHandOverPassesADeadWaiter(t *testing.T) {
	_, u := start(t)
	events, holder := u.watch("someone"), u.hold(claimOn("job"))
	dead, live := u.queue(claimOn("job")), u.queue(claimOn("job"))
	dead.Lease = time.Millisecond
	u.renew(dead)
	time.Sleep(3 * time.Millisecond)
	u.release(holder)
	equal(t, "the next holder", next(t, events).ID, live.ID)
}

func TestABrokenClaimFromInspectIsNotExtended(t *testing.T) {
	_, u := start(t)
	holder := u.hold(claimOn("job"))
	_, err := u.Break(t.Context(), "job", holder.ID, 0, false)
	u.must(err)
	seen := u.inspect("job").Holders[0]
	equal(t, "its standing", u.renew(seen), driver.Standing{Live: true, Token: holder.Token, Broken: true})
	equal(t, "its expiry", u.inspect("job").Holders[0].Expires, seen.Expires)
}

func TestAWaitersRenewalKeepsItsPlaceAndItsQueue(t *testing.T) {
	server, u := start(t)
	u.hold(claimOn("job"))
	first := u.queue(claimOn("job"))
	u.queue(claimOn("job"))
	before := u.inspect("job").Waiters[0]
	time.Sleep(5 * time.Millisecond)
	u.renew(first)
	after := u.inspect("job").Waiters[0]
	equal(t, "the same waiter, for longer", after.ID == first.ID && after.Since.Equal(before.Since) && after.Expires.After(before.Expires), true)
	equal(t, "the queue's expiry", server.Do("PEXPIRETIME", "holdfast\x1fqueue{job}"), fmt.Sprint(after.Expires.UnixMilli()))
}

func TestTheStringAtTheName(t *testing.T) {
	server, _ := start(t)
	u := use(t, server.URL+"&prefix=app*:")
	wantString := func(lease time.Duration) {
		t.Helper()
		length, text, _ := strings.Cut(strings.TrimPrefix(server.Do("GET", "app*:job"), "s:"), ":")
		equal(t, "PHP's length", length, strconv.Itoa(len(text)-len(`"";`)))
		left, _ := time.ParseDuration(server.Do("PTTL", "app*:job") + "ms")
		equal(t, fmt.Sprint("it expires in ", left, ", with the last holder"), left <= lease && left > lease/2, true)
	}
	short, long, writer, last := shared("job"), shared("job"), claimOn("job"), claimOn("job")
	long.Lease, short.Label, last.Label = time.Hour, "café", "naïve"
	short = u.hold(short)
	wantString(short.Lease)
	long = u.hold(long)
	wantString(time.Hour)
	u.queue(writer)
	u.queue(last)
	for _, c := range []driver.Claim{long, short, writer} {
		c.Token = u.renew(c).Token
		u.release(c)
		wantString(short.Lease)
	}
	u.release(last)
	server.Do("DEL", "app*:holdfast\x1fstate", "app*:holdfast\x1ffresh")
	equal(t, "keys left", server.Do("KEYS", "*"), "[]")
}

func TestValueKeys(t *testing.T) {
	server, _ := start(t)
	u := use(t, server.URL+"&prefix=app:")
	server.Do("SET", "app:list", "old", "EX", 100)
	holder := claimOn("lock")
	reply := u.ask(driver.Request{Claim: holder, Load: true, Key: "list"})
	equal(t, "the value", string(reply.Value.Data), "old")
	holder.Token = reply.Token
	u.commit(driver.Commit{Ref: ref(holder), Write: &driver.Write{Data: []byte("new"), Key: "list", Seq: 1}, Release: true})
	equal(t, "the key and its expiry", server.Do("GET", "app:list")+server.Do("TTL", "app:list"), "new-1")

	server.Do("RPUSH", "app:queue", "task")
	_, err := u.Acquire(t.Context(), driver.Request{Claim: claimOn("lock"), Load: true, Key: "queue"})
	wantError(t, err, driver.ErrRefused, "other than a string")
	holder = u.hold(claimOn("lock"))
	for _, w := range []driver.Write{{Key: "queue", Seq: 1}, {Key: "queue", Seq: 1, Delete: true}} {
		_, err = u.Commit(t.Context(), driver.Commit{Ref: ref(holder), Write: &w, Release: true})
		wantError(t, err, driver.ErrRefused, "other than a string")
	}
	equal(t, "the other key", server.Do("LLEN", "app:queue"), "1")
	_, err = u.Read(t.Context(), "lock", "lock")
	wantError(t, err, driver.ErrInvalid)
}

func TestNamesAmongOtherKeys(t *testing.T) {
	server, u := start(t, "--enable-debug-command", "yes")
	server.Do("DEBUG", "POPULATE", 5000, "j[o]b")
	server.Do("ZADD", "j[o]b:zset", 1, "x")
	server.Do("SET", "j[o]b:php", `s:3:"abc";`)
	for _, name := range []string{"j[o]b:held", "job:other"} {
		u.write(u.hold(claimOn(name)), driver.Write{Data: []byte(server.Do("GET", name)), Seq: 1})
	}
	u.queue(claimOn("j[o]b:1"))
	for prefix, want := range map[string]string{"j[o]b": "[j[o]b:1 j[o]b:held]", "": "[j[o]b:1 j[o]b:held job:other]"} {
		names, err := u.Names(t.Context(), prefix, driver.Claims)
		u.must(err)
		slices.Sort(names)
		equal(t, "the names", fmt.Sprint(slices.Compact(names)), want)
	}
}

// One script drops or grants only so many claims, and the store calls again.
func TestACrowdIsSettledInFull(t *testing.T) {
	_, u := start(t)
	const crowd = 150
	writer := u.hold(claimOn("job"))
	var doomed []driver.Claim
	for range crowd {
		c := u.queue(claimOn("job"))
		c.Lease = time.Second
		doomed = append(doomed, c)
	}
	for range crowd {
		u.queue(shared("job"))
	}
	events, last := u.watch("last"), shared("job")
	last.Owner.Client = "last"
	u.queue(last)
	_, err := u.Renew(t.Context(), doomed)
	u.must(err)
	time.Sleep(time.Second + 10*time.Millisecond)
	equal(t, "the release", u.release(writer), driver.Done)
	equal(t, "the last grant", next(t, events).ID, last.ID)
	equal(t, "holders", len(u.inspect("job").Holders), crowd+1)
}

func TestACrowdOfHoldersIsListedInSteps(t *testing.T) {
	server, u := start(t)
	want := make([]string, 2500)
	var wg sync.WaitGroup
	for i := range want {
		wg.Go(func() { want[i] = u.hold(shared("job")).ID })
	}
	wg.Wait()
	server.Do("CONFIG", "RESETSTAT")
	status, err := u.Inspect(t.Context(), "job", 0)
	if stats := server.Do("INFO", "commandstats"); err != nil || !strings.Contains(stats, "cmdstat_evalsha:calls=4,") {
		t.Errorf("Inspect returned %v after %s", err, stats)
	}
	reply, err := u.Acquire(t.Context(), driver.Request{Claim: claimOn("job")})
	if err != nil || reply.Busy == nil {
		t.Fatalf("a try got %+v, %v", reply, err)
	}
	// Looks that share a script find its allowance spent.
	lists := make([][]driver.Claim, 12)
	for i := range lists {
		wg.Go(func() {
			status, _ := u.Inspect(t.Context(), "job", 0)
			lists[i] = status.Holders
		})
	}
	wg.Wait()
	slices.Sort(want)
	for _, holders := range append(lists, status.Holders, reply.Busy.Holders) {
		var got []string
		for _, h := range holders {
			got = append(got, h.ID)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("listed %d holders, which are not the %d that hold", len(got), len(want))
		}
	}
}

func TestWatchResumesAfterACut(t *testing.T) {
	server, u := start(t)
	events, holder, waiter := use(t, server.URL).watch("someone"), u.hold(claimOn("job")), u.queue(claimOn("job"))
	server.Do("CLIENT", "KILL", "TYPE", "pubsub")
	equal(t, "the event on listening again", next(t, events), driver.Event{})
	u.release(holder)
	equal(t, "the grant", next(t, events), driver.Event{ID: waiter.ID, Token: u.renew(waiter).Token})
}

func TestAForbiddenNameFailsNoOtherCall(t *testing.T) {
	server, _ := start(t)
	addUser(t, server, "resetkeys", "~holdfast*", "~mine*")
	s := open(t, "redis://app:secret@"+server.Addr+"?grace=0")
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() {
			name := fmt.Sprint([]string{"mine", "theirs"}[i%2], i)
			if _, err := s.Acquire(t.Context(), driver.Request{Claim: claimOn(name)}); (err != nil) != (i%2 == 1) {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
	wg.Wait()
}

func TestABorrowedClient(t *testing.T) {
	server, direct := start(t)
	link := startProxy(t, server)
	client := redis.NewClient(&redis.Options{Addr: link.Addr, ReadTimeout: time.Hour})
	defer client.Close()
	u := user{redisstore.New(client, redisstore.Grace(0)), t}
	holder := u.hold(claimOn("job"))

	link.Set(proxy.Flow{}, proxy.Flow{Drop: true})
	failed := make(chan error)
	go func() {
		_, err := u.Commit(context.Background(), driver.Commit{Ref: ref(holder), Release: true})
		failed <- err
	}()
	eventually(t, "the release has landed", func() bool { return len(direct.inspect("job").Holders) == 0 })
	link.Cut()
	link.Heal()
	wantDoubt(t, next(t, failed)) // a second copy would have said Gone

	u.inspect("job")
	link.Set(stalled, stalled)
	go func() {
		_, err := u.Inspect(context.Background(), "job", 0)
		failed <- err
	}()
	wantDoubt(t, next(t, failed))
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	_, err := u.Inspect(ctx, "job", 0)
	wantError(t, err, context.Canceled)

	link.Heal()
	u.must(u.Close())
	u.must(client.Ping(t.Context()).Err())
	equal(t, "its options are unchanged", client.Options().ReadTimeout == time.Hour && !client.Options().ContextTimeoutEnabled, true)
}

func TestARingIsRefused(t *testing.T) {
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	_, err := redisstore.New(ring).Acquire(t.Context(), driver.Request{Claim: claimOn("job")})
	wantError(t, err, driver.ErrInvalid, "Ring")
}

func TestFormat1StaysReadable(t *testing.T) {
	server, u := start(t)
	fixture, err := os.ReadFile("testdata/format1.lua")
	u.must(err)
	server.Do("EVAL", fixture, 0)

	status := u.inspect("report")
	holder := status.Holders[0]
	equal(t, "the holder", fmt.Sprint(holder.ID, " ", holder.Owner, holder.Label, holder.Token, " ", holder.Since.UTC()),
		"HOLDER {CLIENT web-1 4242 /run/w}nightly1798761600000001 2027-01-01 00:00:00 +0000 UTC")
	equal(t, "the waiter", fmt.Sprint(status.Waiters[0].ID, status.Waiters[0].Holds), "WAITER[{outer OUTER 7}]")
	equal(t, "readers", len(u.inspect("a}b").Holders), 2)
	equal(t, "the value", string(u.read("report").Data), "[1,2]")
	equal(t, "a repeated write", u.write(driver.Claim{Name: "report", ID: "PAST", Token: 5}, driver.Write{Seq: 2}), driver.Done)
	journal, err := u.Swap(t.Context(), "report", nil, nil, 0)
	u.must(err)
	equal(t, "the journal", string(journal.Data), "runs")
	u.release(holder)
	equal(t, "the next holder", u.inspect("report").Holders[0].ID, "WAITER")
}

func TestANewerFormatIsRefused(t *testing.T) {
	server, u := start(t)
	server.Do("SET", "job", `s:12:"holdfast:2 x";`)
	_, err := u.Acquire(t.Context(), driver.Request{Claim: claimOn("job")})
	wantError(t, err, driver.ErrRefused, "format 2", "upgrade")

	server.Do("HSET", stateKey, "format", 2)
	before := server.Do("HGETALL", stateKey)
	_, err = open(t, server.URL).Acquire(t.Context(), driver.Request{Claim: claimOn("other")})
	wantError(t, err, driver.ErrRefused, "format 2", "upgrade")
	equal(t, "the state", server.Do("HGETALL", stateKey), before)
}

func TestExamine(t *testing.T) {
	server, hasty := start(t, "--appendonly", "yes", "--appendfsync", "always")
	equal(t, "grace=0", hasty.finding("pause").Severity, driver.Unsafe)
	url := guarded(server.URL)
	u := use(t, url)
	for _, check := range []string{"server", "pause", "eviction", "replication", "persistence", "pub/sub"} {
		equal(t, check, u.finding(check).Severity, driver.Fine)
	}
	u.hold(claimOn("job"))
	equal(t, "a grace below the lease", use(t, url+"&grace=5").finding("pause").Severity, driver.Unsafe)
	server.Do("CONFIG", "SET", "appendfsync", "everysec")
	equal(t, "everysec", u.finding("persistence").Severity, driver.Warning)
	equal(t, "a missing replica", use(t, url+"&replicas=1").finding("replication").Severity, driver.Unsafe)

	server.Replica()
	equal(t, "no min-replicas-to-write", u.finding("replication").Severity, driver.Unsafe)
	equal(t, "a fixed number", use(t, url+"&replicas=1").finding("replication").Severity, driver.Fine)
	server.Do("CONFIG", "SET", "min-replicas-to-write", 1)
	equal(t, "min-replicas-to-write", u.finding("replication").Severity, driver.Fine)
	equal(t, "replicas=0", use(t, url+"&replicas=0").finding("replication").Severity, driver.Unsafe)
}

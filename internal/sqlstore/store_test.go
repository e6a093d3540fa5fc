package sqlstore_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/driver/drivertest"
	"github.com/holdfast-lock/holdfast/internal/proxy"
	"github.com/holdfast-lock/holdfast/internal/testserver"
	"github.com/holdfast-lock/holdfast/store/mysqlstore"
	"github.com/holdfast-lock/holdfast/store/pgstore"
)

func TestPostgres(t *testing.T) {
	t.Parallel()
	// With these settings a crash loses every commit that does not insist.
	s := postgres(t, "-c", "synchronous_commit=off", "-c", "wal_writer_delay=10s")
	runCases(t, s)
	t.Run("PgBouncer", func(t *testing.T) {
		s := s
		s.front = testserver.PgBouncer(t, s.SQLServer).Addr
		t.Run("Conformance", func(t *testing.T) { conformance(t, s.database(t)) })
		t.Run("Guard", func(t *testing.T) { guardKeepsTheSuccessorOut(t, s.database(t)) })
	})
	t.Run("Crash", func(t *testing.T) { crashKeepsGrantsAndTokens(t, s.database(t)) })
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	s := mysql(t)
	runCases(t, s)
	t.Run("Crash", func(t *testing.T) { crashKeepsGrantsAndTokens(t, s.database(t)) })
	t.Run("OneStatementAtATime", func(t *testing.T) { // as on a pool with the driver's defaults
		d := s.database(t)
		drivertest.Run(t, drivertest.Config{Lease: 600 * time.Millisecond, Open: func(*testing.T) driver.Store { return d.borrow(6) }})
	})
	t.Run("Turns", func(t *testing.T) { clientsWaitForTurnsAndNotAtTheRow(t, s.database(t)) })
	t.Run("CrashAfterRead", func(t *testing.T) { crashKeepsWhatWasReported(t, s.database(t)) })
}

func runCases(t *testing.T, s server) {
	t.Run("Conformance", func(t *testing.T) { conformance(t, s.database(t)) })
	var wg sync.WaitGroup
	for name, run := range map[string]func(*testing.T, *database){
		"Stampede":                   stampede,
		"RestrictedAccount":          restrictedAccount,
		"Format1":                    format1,
		"NewerFormat":                newerFormat,
		"TableIsMadeAnew":            tableIsMadeAnew,
		"DamagedRows":                damagedRows,
		"TokenIsDrawnAfterTheInsert": tokenIsDrawnAfterTheInsert,
		"GuessesAreChecked":          guessesAreChecked,
		"MergedGuessesAreChecked":    mergedGuessesAreChecked,
		"SlowLink":                   slowLink,
		"Sweep":                      sweep,
		"RenewalPassesHungCalls":     renewalPassesHungCalls,
		"LongQueueIsGone":            longQueueIsGone,
		"LongQueueIsStoredInPages":   longQueueIsStoredInPages,
		"LostPageIsDamage":           lostPageIsDamage,
		"OneTransactionInLine":       oneTransactionInLine,
		"GuardKeepsTheSuccessorOut":  guardKeepsTheSuccessorOut,
		"GuardHoldsUpNothingElse":    guardHoldsUpNothingElse,
		"GuardRefuses":               guardRefuses,
	} {
		wg.Go(func() { t.Run(name, func(t *testing.T) { run(t, s.database(t)) }) })
	}
	wg.Wait()
	t.Run("TenThousandLocksOnFourConnections", func(t *testing.T) { tenThousandLocks(t, s.database(t)) })
	t.Run("ConflictsStayInside", func(t *testing.T) { conflictsStayInside(t, s.database(t)) })
}

func conformance(t *testing.T, d *database) {
	drivertest.Run(t, drivertest.Config{Lease: 600 * time.Millisecond, Open: func(*testing.T) driver.Store { return d.open() }})
}

// notLate fails on any error but a timeout, which a busy machine can cause.
func notLate(t *testing.T, err error) (ok bool) {
	t.Helper()
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
	return err == nil
}

func stampede(t *testing.T, d *database) {
	tokens := make([]uint64, 12)
	var wg sync.WaitGroup
	for i := range tokens {
		s, request := d.open(), driver.Request{Claim: newClaim("a", time.Hour)}
		wg.Go(func() {
			for !t.Failed() {
				if reply, err := s.Acquire(t.Context(), request); notLate(t, err) {
					tokens[i] = reply.Token
					return
				}
			}
		})
	}
	wg.Wait()
	if granted := slices.DeleteFunc(tokens, func(token uint64) bool { return token == 0 }); len(granted) != 1 {
		t.Errorf("granted %v, want one token", granted)
	}
}

func refusal(t *testing.T, s driver.Store, name, want string) {
	t.Helper()
	var err error
	await(t, "the store answers", func() bool {
		_, err = s.Acquire(t.Context(), driver.Request{Claim: newClaim(name, time.Hour)})
		return !errors.Is(err, context.DeadlineExceeded)
	})
	if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), testserver.SQLPassword) {
		t.Fatalf("Acquire = %v, want a refusal that says %q", err, want)
	}
}

func restrictedAccount(t *testing.T, d *database) {
	d.user = d.name
	page, err := os.ReadFile(d.either("../../docs/postgresql.md", "../../docs/mysql.md"))
	check(t, err)
	schema := d.either(pgstore.Schema, mysqlstore.Schema)
	_, rest, found := strings.Cut(string(page), schema)
	if !found {
		t.Fatal("the docs do not show the schema")
	}
	grants, _, _ := strings.Cut(rest, "```")

	account := d.either(d.user, d.user+"@'127.0.0.1'")
	d.exec("CREATE USER " + account + d.either(" PASSWORD '", " IDENTIFIED BY '") + testserver.SQLPassword + "'")
	if d.mysql {
		d.exec("GRANT SELECT, INSERT ON " + d.name + ".* TO " + account)
	} else {
		d.exec("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	}
	refusal(t, d.open(), "a", "cannot create it")
	refusal(t, d.openURL(strings.Replace(d.url(d.front), testserver.SQLPassword, testserver.SQLPassword+"x", 1)), "a", d.user)

	d.exec(schema, strings.ReplaceAll(grants, "app", account))
	s := d.open()
	first, second := hold(t, s, newClaim("a", time.Hour)), acquire(t, s, newClaim("a", time.Hour), true)
	check(t, d.guard(first).Commit())
	write(t, s, first, "x")
	release(t, s, first)
	release(t, s, second)
	if _, err := s.(driver.Examiner).Examine(t.Context()); err != nil {
		t.Error(err)
	}
}

func write(t *testing.T, s driver.Store, ref driver.Ref, data string) {
	t.Helper()
	commit := driver.Commit{Ref: ref, Write: &driver.Write{Data: []byte(data), Seq: 1}}
	if outcome := persist(t, func() (driver.Outcome, error) { return s.Commit(t.Context(), commit) }); outcome != driver.Done {
		t.Fatalf("write = %v", outcome)
	}
}

func read(t *testing.T, s driver.Store, name string) string {
	t.Helper()
	return string(persist(t, func() (driver.Value, error) { return s.Read(t.Context(), name, "") }).Data)
}

func format1(t *testing.T, d *database) {
	fixture, err := os.ReadFile(d.either("testdata/format1.postgres.sql", "testdata/format1.mysql.sql"))
	check(t, err)
	d.exec(strings.Split(strings.TrimSpace(string(fixture)), "\n\n")...)
	s := d.open()

	fresh, queued := inspect(t, s, "fresh"), inspect(t, s, "queued")
	if len(fresh.Holders) != 1 || fresh.Holders[0].ID != "A" || fresh.Holders[0].Token != 1 || fresh.Holders[0].Since.Year() != 2027 {
		t.Errorf("a queue as created reads as %+v", fresh)
	}
	if len(queued.Holders) != 1 || queued.Holders[0].Label != "label" || queued.Waiting != 1 {
		t.Errorf("a queue with a waiter reads as %+v", queued)
	}
	if got := read(t, s, "queued"); got != "value" {
		t.Errorf("value = %q", got)
	}
	journal := persist(t, func() (driver.Journal, error) { return s.Swap(t.Context(), "queued", nil, nil, 0) })
	if string(journal.Data) != "journal" {
		t.Errorf("journal = %q", journal.Data)
	}
	release(t, s, driver.Ref{Name: "queued", ID: "B"})
	if next := inspect(t, s, "queued").Holders; len(next) != 1 || next[0].ID != "C" || next[0].Token != queued.Holders[0].Token+1 {
		t.Errorf("the next holder is %+v", next)
	}
}

func newerFormat(t *testing.T, d *database) {
	old := d.open()
	hold(t, old, newClaim("a", time.Hour))
	d.exec("UPDATE holdfast SET data = '2' WHERE id = 'format'")
	refusal(t, d.open(), "b", "upgrade holdfast")
	refusal(t, old, "a", "upgrade holdfast")
}

func tableIsMadeAnew(t *testing.T, d *database) {
	s := d.open()
	for _, loss := range []string{"DROP TABLE holdfast", "DELETE FROM holdfast"} {
		c := newClaim("a", time.Hour)
		hold(t, s, c)
		d.exec(loss)
		if standings := persist(t, func() ([]driver.Standing, error) { return s.Renew(t.Context(), []driver.Claim{c}) }); standings[0].Live {
			t.Errorf("the claim outlived %s", loss)
		}
	}
}

func damagedRows(t *testing.T, d *database) {
	s, claims := d.open(), []driver.Claim{newClaim("bad", time.Hour), newClaim("good", time.Hour)}
	hold(t, s, claims[0])
	hold(t, s, claims[1])
	d.exec("UPDATE holdfast SET data = 'nonsense' WHERE id = 'q:bad'")
	refusal(t, s, "bad", "damaged")
	standings := persist(t, func() ([]driver.Standing, error) { return s.Renew(t.Context(), claims) })
	if standings[0].Err == nil || !standings[1].Live {
		t.Errorf("standings = %+v", standings)
	}
}

// blocked counts the statements that wait for a row lock.
func (d *database) blocked() int {
	return d.count(d.either(
		"SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
		"SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID() AND info LIKE '%holdfast%'"))
}

// occupy inserts a head and leaves the transaction open, so that any acquire
// of the name hangs.
func (d *database) occupy(names ...string) (free func()) {
	tx := d.begin()
	for _, name := range names {
		_, err := tx.Exec("INSERT INTO holdfast VALUES ('q:" + name + "', 1, -1, 0, '')")
		check(d.t, err)
	}
	return func() { _ = tx.Rollback() }
}

// An insert that had to wait must not keep a token from before the wait: whoever
// it waited for may have had a later one.
func tokenIsDrawnAfterTheInsert(t *testing.T, d *database) {
	s := d.open()
	for _, warmUp := range []int{1, 40} { // before and after the store prepares its statements
		for range warmUp {
			release(t, s, hold(t, s, newClaim("warm-up", time.Hour)))
		}
		name := fmt.Sprint("late", warmUp)
		free := d.occupy(name)
		var late driver.Ref
		var wg sync.WaitGroup
		wg.Go(func() { late = acquire(t, s, newClaim(name, time.Hour), false) })
		await(t, "the insert waits", func() bool { return d.blocked() > 0 })
		meanwhile := hold(t, s, newClaim(fmt.Sprint("meanwhile", warmUp), time.Hour))
		free()
		if wg.Wait(); late.Token <= meanwhile.Token {
			t.Errorf("token %d was granted after token %d", late.Token, meanwhile.Token)
		}
	}
}

// A release is sent on the guess that the queue is as its claim created it.
func guessesAreChecked(t *testing.T, d *database) {
	s, other := d.open(), d.open()
	for i := range 20 { // before and after the store prepares its statements
		name := fmt.Sprint("日本 \\'", i)
		first := hold(t, s, newClaim(name, time.Hour))
		next := acquire(t, other, newClaim(name, time.Hour), true)
		release(t, s, first)
		if holders := inspect(t, s, name).Holders; len(holders) != 1 || holders[0].ID != next.ID {
			t.Fatalf("the holders after a hand-over are %+v", holders)
		}

		expired := hold(t, s, newClaim("brief", time.Millisecond))
		time.Sleep(2 * time.Millisecond)
		commit := driver.Commit{Ref: expired, Release: true}
		if outcome := persist(t, func() (driver.Outcome, error) { return s.Commit(t.Context(), commit) }); outcome != driver.Gone {
			t.Fatalf("the release of an expired claim = %v", outcome)
		}
	}
}

// Of releases that share a statement, each gets its own outcome.
func mergedGuessesAreChecked(t *testing.T, d *database) {
	s, other := d.open(), d.open()
	for _, meanwhile := range [][]string{{"removed"}, {"awaited"}, {"removed", "awaited"}} {
		refs, next := make([]driver.Ref, 24), map[int]string{}
		for i := range refs {
			refs[i] = hold(t, s, newClaim(fmt.Sprint(meanwhile, i), time.Hour))
			if i%4 == 0 && slices.Contains(meanwhile, "removed") {
				release(t, other, refs[i])
			}
			if i%4 == 0 && slices.Contains(meanwhile, "awaited") {
				next[i] = acquire(t, other, newClaim(refs[i].Name, time.Hour), true).ID
			}
		}
		var wg sync.WaitGroup
		for i, ref := range refs {
			wg.Go(func() {
				outcome, err := s.Commit(t.Context(), driver.Commit{Ref: ref, Release: true})
				if !notLate(t, err) {
					return
				}
				if gone := i%4 == 0 && slices.Contains(meanwhile, "removed"); gone != (outcome == driver.Gone) {
					t.Errorf("the release of %s = %v", ref.Name, outcome)
				}
				if holders := append(inspect(t, s, ref.Name).Holders, driver.Claim{}); holders[0].ID != next[i] {
					t.Errorf("%s is held by %q, want %q", ref.Name, holders[0].ID, next[i])
				}
			})
		}
		wg.Wait()
	}
}

func renewalPassesHungCalls(t *testing.T, d *database) {
	s, held := d.borrow(4), newClaim("held", time.Hour)
	hold(t, s, held)
	free := d.occupy("0", "1", "2", "3")
	var wg sync.WaitGroup
	defer wg.Wait()
	defer free()
	for i := range 4 {
		wg.Go(func() {
			_, _ = s.Acquire(t.Context(), driver.Request{Claim: newClaim(fmt.Sprint(i), time.Hour), Load: i%2 == 0})
		})
	}
	await(t, "the calls hang", func() bool { return d.blocked() >= 3 })
	ctx, cancel := context.WithTimeout(t.Context(), driver.Timeout*3/4) // before any of them gives up
	defer cancel()
	if standings, err := s.Renew(ctx, []driver.Claim{held}); err != nil || !standings[0].Live {
		t.Errorf("Renew = %v, %v", standings, err)
	}
}

// The renewals of a long queue go straight for its row lock, which may not be there.
func longQueueIsGone(t *testing.T, d *database) {
	s, claims := d.open(), make([]driver.Claim, 120)
	var wg sync.WaitGroup
	for i := range claims {
		claims[i] = newClaim("a", time.Hour)
		wg.Go(func() { acquire(t, s, claims[i], true) })
	}
	wg.Wait()
	for _, live := range []bool{true, false} {
		for _, standing := range persist(t, func() ([]driver.Standing, error) { return s.Renew(t.Context(), claims) }) {
			if standing.Live != live || standing.Err != nil {
				t.Fatalf("standing = %+v, want live %t", standing, live)
			}
		}
		d.exec("DELETE FROM holdfast WHERE id <> 'format'")
	}
}

// crowd queues n claims at once on "a", and returns them with their places.
func crowd(t *testing.T, s driver.Store, n int) []driver.Claim {
	claims := make([]driver.Claim, n)
	var wg sync.WaitGroup
	for i := range claims {
		wg.Go(func() {
			c := newClaim("a", time.Hour)
			c.Place = persist(t, func() (driver.Reply, error) { return s.Acquire(t.Context(), driver.Request{Claim: c, Wait: true}) }).Place
			claims[i] = c
		})
	}
	wg.Wait()
	return claims
}

func longQueueIsStoredInPages(t *testing.T, d *database) {
	s := d.open()
	claims := crowd(t, s, 600)
	if largest, all := d.count("SELECT MAX(LENGTH(data)) FROM holdfast"), d.count("SELECT SUM(LENGTH(data)) FROM holdfast"); largest > all/6 {
		t.Errorf("one row has %d of the queue's %d bytes", largest, all)
	}
	const secondPage = "p:ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb:2" // in format 1
	if d.count("SELECT COUNT(*) FROM holdfast WHERE id = '"+secondPage+"'") != 1 {
		t.Errorf("there is no row %s", secondPage)
	}
	var wg sync.WaitGroup
	for _, c := range claims {
		wg.Go(func() {
			commit := driver.Commit{Ref: driver.Ref{Name: c.Name, ID: c.ID}, Place: c.Place, Release: true}
			persist(t, func() (driver.Outcome, error) { return s.Commit(t.Context(), commit) })
		})
	}
	if wg.Wait(); d.rows() != 0 {
		t.Errorf("%d rows are left", d.rows())
	}
}

func lostPageIsDamage(t *testing.T, d *database) {
	s := d.open()
	crowd(t, s, 130)
	d.exec("DELETE FROM holdfast WHERE id LIKE 'p:%'")
	refusal(t, s, "a", "are damaged")
}

// What a MySQL connection can be waiting for.
const atTheRow, forATurn = "info LIKE 'SELECT CONCAT%ORDER BY id FOR UPDATE'", "state = 'User lock'"

// A crowd at one row can stall the whole server.
func clientsWaitForTurnsAndNotAtTheRow(t *testing.T, d *database) {
	const clients = 8
	held := newClaim("a", time.Hour)
	hold(t, d.open(), held)
	tx := d.begin()
	_, err := tx.Exec("SELECT id FROM holdfast WHERE id = 'q:a' FOR UPDATE")
	check(t, err)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer func() { check(t, tx.Rollback()) }()
	for range clients {
		s := d.open()
		wg.Go(func() {
			persist(t, func() ([]driver.Standing, error) { return s.Renew(t.Context(), []driver.Claim{held}) })
		})
	}
	await(t, "one client waits at the row, and the others for their turns", func() bool {
		const count = "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND "
		return d.count(count+atTheRow) == 1 && d.count(count+forATurn) >= clients-1
	})
}

// However many of a store's calls want a locked row, the server's line stays short.
func oneTransactionInLine(t *testing.T, d *database) {
	s, held := d.borrow(12), newClaim("a", time.Hour)
	hold(t, s, held)
	tx := d.begin()
	_, err := tx.Exec("SELECT id FROM holdfast WHERE id = 'q:a' FOR UPDATE")
	check(t, err)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			standings := persist(t, func() ([]driver.Standing, error) { return s.Renew(t.Context(), []driver.Claim{held}) })
			if !standings[0].Live {
				t.Errorf("standing = %+v", standings[0])
			}
		})
	}
	inLine := func() int {
		return d.count(d.either(
			"SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
			"SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND ("+atTheRow+" OR "+forATurn+")"))
	}
	await(t, "a renewal waits for the row", func() bool { return inLine() > 0 })
	time.Sleep(200 * time.Millisecond)
	if n := inLine(); n > 2 { // the server may not have noticed yet that one gave up
		t.Errorf("%d transactions wait for one row", n)
	}
	check(t, tx.Rollback())
	wg.Wait()
}

// Each call must need few enough round trips to fit in its timeout.
func slowLink(t *testing.T, d *database) {
	p, err := proxy.Start(d.front)
	check(t, err)
	defer p.Close()
	s, claims := d.openURL(d.url(p.Addr)), []driver.Claim{newClaim("a", time.Hour), newClaim("b", time.Hour)}
	first := hold(t, s, claims[0])
	p.Set(proxy.Flow{}, proxy.Flow{Delay: 300 * time.Millisecond})
	hold(t, s, claims[1])
	acquire(t, s, newClaim("a", time.Hour), true)
	for _, standing := range persist(t, func() ([]driver.Standing, error) { return s.Renew(t.Context(), claims) }) {
		if !standing.Live {
			t.Errorf("standing = %+v", standing)
		}
	}
	release(t, s, first)
	p.Heal()
}

func sweep(t *testing.T, d *database) {
	s := d.open()
	hold(t, s, newClaim("crashed", time.Millisecond))
	persist(t, func() (driver.Journal, error) { return s.Swap(t.Context(), "old", nil, []byte("x"), time.Millisecond) })
	persist(t, func() (driver.Journal, error) { return s.Swap(t.Context(), "new", nil, []byte("x"), time.Hour) })
	hold(t, s, newClaim("live", time.Hour))
	if n := d.rows(); n != 6 {
		t.Fatalf("%d rows before the sweep, want 6", n)
	}
	time.Sleep(2 * time.Millisecond)
	d.exec("UPDATE holdfast SET expires = 0 WHERE id = 'format'")
	inspect(t, d.open(), "other")
	await(t, "only live rows are left", func() bool { return d.rows() == 3 })
	if n := d.count("SELECT COUNT(*) FROM holdfast WHERE id IN ('q:live', 't:live', 'j:new')"); n != 3 {
		t.Errorf("%d of the live rows are left", n)
	}
}

func tenThousandLocks(t *testing.T, d *database) {
	s, claims := d.borrow(4), make([]driver.Claim, 10_000)
	each := func(do func(*driver.Claim)) {
		var wg sync.WaitGroup
		for part := range slices.Chunk(claims, 40) {
			wg.Go(func() {
				for i := range part {
					do(&part[i])
				}
			})
		}
		wg.Wait()
	}
	for i := range claims {
		claims[i] = newClaim(fmt.Sprint("lock", i), time.Hour)
	}
	each(func(c *driver.Claim) { c.Token = acquire(t, s, *c, false).Token })
	for part := range slices.Chunk(claims, 1000) {
		standings := persist(t, func() ([]driver.Standing, error) {
			standings, err := s.Renew(t.Context(), part)
			for _, standing := range standings {
				err = cmp.Or(err, standing.Err)
			}
			return standings, err
		})
		for i, standing := range standings {
			if !standing.Live || standing.Token == 0 || standing.Token != part[i].Token {
				t.Fatalf("%s with token %d stands as %+v", part[i].Name, part[i].Token, standing)
			}
		}
	}
	each(func(c *driver.Claim) { release(t, s, driver.Ref{Name: c.Name, ID: c.ID}) })
	if n := d.rows(); n != 0 {
		t.Errorf("%d rows are left", n)
	}
}

// Batches from several clients keep creating, changing and deleting the same
// few rows, which makes the server report duplicates and deadlocks.
func conflictsStayInside(t *testing.T, d *database) {
	var wg sync.WaitGroup
	for range 4 {
		s := d.open()
		inspect(t, s, "warm-up")
		for caller := range 8 {
			wg.Go(func() {
				for i := range 10 {
					claims := []driver.Claim{newClaim(fmt.Sprint((caller+i)%12), time.Hour), newClaim(fmt.Sprint(caller*i%12), time.Hour)}
					for _, c := range claims {
						_, err := s.Acquire(t.Context(), driver.Request{Claim: c, Wait: i%2 == 0, Load: caller%2 == 0})
						notLate(t, err)
					}
					standings, err := s.Renew(t.Context(), claims)
					notLate(t, err)
					for _, standing := range standings {
						notLate(t, standing.Err)
					}
					for _, c := range claims {
						_, err := s.Commit(t.Context(), driver.Commit{Ref: driver.Ref{Name: c.Name, ID: c.ID}, Release: true})
						notLate(t, err)
					}
				}
			})
		}
	}
	wg.Wait()
}

func crashKeepsGrantsAndTokens(t *testing.T, d *database) {
	s := d.open()
	// Hand-overs count tokens up within the name's rows, which then go away.
	// The second round also writes and deletes a value in turn, which takes
	// another path on MySQL.
	var last uint64
	for _, writes := range []bool{false, true} {
		ref := hold(t, s, newClaim("a", time.Hour))
		if ref.Token <= last {
			t.Fatalf("token %d after a crash follows token %d", ref.Token, last)
		}
		kept := hold(t, s, newClaim(fmt.Sprint("kept", writes), time.Hour))
		for i := range 41 { // more than PostgreSQL logs of a sequence in advance
			next := acquire(t, s, newClaim("a", time.Hour), true)
			commit := driver.Commit{Ref: ref, Release: true}
			if writes {
				commit.Write = &driver.Write{Data: []byte("written"), Delete: i%2 == 1, Seq: 1}
			}
			persist(t, func() (driver.Outcome, error) { return s.Commit(t.Context(), commit) })
			ref = next
			ref.Token = inspect(t, s, "a").Holders[0].Token
		}
		last = ref.Token
		release(t, s, ref)
		d.Restart()
		if holders := inspect(t, s, kept.Name).Holders; len(holders) != 1 || holders[0].Token != kept.Token {
			t.Fatalf("after a crash %q has the holders %+v", kept.Name, holders)
		}
	}
	if ref := hold(t, s, newClaim("a", time.Hour)); ref.Token <= last || read(t, s, "a") != "written" {
		t.Errorf("after a crash, token %d follows token %d, and the value is %q", ref.Token, last, read(t, s, "a"))
	}
}

// InnoDB shows a commit before it is on disk. Here that moment lasts until the crash.
func crashKeepsWhatWasReported(t *testing.T, d *database) {
	for name, report := range map[string]func(driver.Store, driver.Ref){
		"read":     func(s driver.Store, ref driver.Ref) { read(t, s, ref.Name) },
		"repeated": func(s driver.Store, ref driver.Ref) { write(t, s, ref, "new") },
	} {
		s := d.open()
		ref := hold(t, s, newClaim(name, time.Hour))
		d.exec("SET GLOBAL innodb_flush_log_at_timeout = 2700", "SET GLOBAL innodb_flush_log_at_trx_commit = 0")
		time.Sleep(1100 * time.Millisecond) // past the server's next flush of its own
		write(t, s, ref, "new")
		d.exec("SET GLOBAL innodb_flush_log_at_trx_commit = 1")
		report(s, ref)
		d.Restart()
		if got := read(t, d.open(), name); got != "new" {
			t.Errorf("a crash left %q of a write that was %s", got, name)
		}
	}
}

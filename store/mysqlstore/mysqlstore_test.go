package mysqlstore

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/sqlstore"
	"github.com/holdfast-lock/holdfast/internal/testserver"
)

// The conformance suite, and all that holds for both SQL stores, is tested in
// internal/sqlstore.

func must[T any](result T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
}

func open(t *testing.T, url string) *Store {
	s := must(Open(t.Context(), url))(t)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// acquire repeats a call that times out, as it can on a busy machine.
func acquire(t *testing.T, s *Store, name, id string) (ref driver.Ref, err error) {
	claim := driver.Claim{Name: name, ID: id, Limit: 1, Lease: time.Hour, Owner: driver.Owner{Client: "client"}}
	for range 10 {
		var reply driver.Reply
		reply, err = s.Acquire(t.Context(), driver.Request{Claim: claim, Wait: true})
		if !errors.Is(err, context.DeadlineExceeded) {
			return driver.Ref{Name: name, ID: id, Token: reply.Token}, err
		}
	}
	return ref, err
}

func TestBadURLs(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://u:secret@127.0.0.1/db":                  "scheme",
		"mysql://u:secret@127.0.0.1":                        "database is missing",
		"mysql://u:secret@/db":                              "host is missing",
		"mysql://u:1/secret@127.0.0.1/db":                   "percent-encode",
		"mysql://u:1?secret@127.0.0.1/db":                   "percent-encode",
		"mysql://u:1@secret/x@127.0.0.1/db":                 "percent-encode",
		"mysql://u:secret%zz@127.0.0.1/db":                  "escape",
		"mysql://u:secret@tcp(127.0.0.1:1)/db":              "port",
		"mysql://u:secret@127.0.0.1:99999/db":               "port",
		"mysql://u@127.0.0.1/db?password=secret":            `"password"`,
		"mysql://u:secret@127.0.0.1/db?tls=yes":             "tls must be",
		"mysql://u:secret@127.0.0.1/db?tls=false&tls_ca=x":  "tls must be",
		"mysql://u:secret@127.0.0.1/db?tls_ca=/no/such":     "/no/such",
		"mysql://u:secret@127.0.0.1/db?tls_ca=schema.sql":   "no PEM certificate",
		"mysql://u:secret@127.0.0.1/db?tls_cert=schema.sql": "tls_cert and tls_key",
		"mysql://u:secret@127.0.0.1/db?cleartext=true":      "needs tls=true",
		"mysql://u:secret@127.0.0.1/db?allow_unflushed=x":   "true or false",
	} {
		_, err := Open(t.Context(), url)
		if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("Open(%s) = %v, want it to say %q", url, err, want)
		}
	}
}

func TestURLParts(t *testing.T) {
	config, _, err := parseURL("mariadb://a%40b:p%40%2F%3F:x@[::1]/my%20db")
	if err != nil || config.User != "a@b" || config.Passwd != "p@/?:x" || config.Addr != "[::1]:3306" || config.DBName != "my db" {
		t.Errorf("parseURL = %+v, %v", config, err)
	}
}

func TestServer(t *testing.T) {
	cert, key := testserver.SQLCertificate(t)
	server := testserver.MySQL(t, "--ssl-cert="+cert, "--ssl-key="+key, "--ssl-ca="+cert, "--max-allowed-packet=1M")
	admin := must(sql.Open("mysql", server.DSN))(t)
	defer admin.Close()
	admin.SetMaxOpenConns(1)
	exec := func(t *testing.T, query string) { must(admin.Exec(query))(t) }
	s := open(t, server.URL)
	held := must(acquire(t, s, "held", "a"))(t)

	t.Run("TLS", func(t *testing.T) {
		exec(t, "CREATE USER certified@'127.0.0.1' IDENTIFIED BY '"+testserver.SQLPassword+"' REQUIRE X509")
		exec(t, "GRANT ALL ON holdfast.* TO certified@'127.0.0.1'")
		certified := strings.Replace(server.URL, testserver.SQLUser, "certified", 1)
		for url, works := range map[string]bool{
			server.URL + "?tls_ca=" + cert:  true,
			server.URL + "?tls=skip-verify": true,
			server.URL + "?tls=true":        false,
			certified + "?tls_ca=" + cert:   false,
			certified + "?tls_ca=" + cert + "&tls_cert=" + cert + "&tls_key=" + key: true,
		} {
			if _, err := acquire(t, open(t, url), "tls", "a"); (err == nil) != works {
				t.Errorf("%s: %v", url, err)
			}
		}
	})

	t.Run("ValuesUpToThePacketSize", func(t *testing.T) {
		data := bytes.Repeat([]byte("'\\\x00\xff"), 1<<18)
		must(s.Commit(t.Context(), driver.Commit{Ref: held, Write: &driver.Write{Data: data, Seq: 1}}))(t)
		_, err := s.Commit(t.Context(), driver.Commit{Ref: held, Write: &driver.Write{Data: append(data, 0), Seq: 2}})
		if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "max_allowed_packet") {
			t.Errorf("one byte more: %v", err)
		}
		if got := must(s.Read(t.Context(), held.Name, ""))(t); !bytes.Equal(got.Data, data) {
			t.Errorf("read %d other bytes", len(got.Data))
		}
	})

	t.Run("BorrowedSessionsStayAsTheyWere", func(t *testing.T) {
		exec(t, "SET SESSION wait_timeout = 1234, innodb_lock_wait_timeout = 56")
		db := New(admin).db
		db.maxPacket.Store(1 << 20)
		for _, row := range []sqlstore.Row{{ID: "j:fine"}, {ID: strings.Repeat("too long", 100)}} {
			err := db.Lock(t.Context(), []string{"q:held"}, []string{"q:held"}, func(sqlstore.Snapshot) []*sqlstore.Change {
				return []*sqlstore.Change{{Put: []sqlstore.Row{row}}}
			})
			var session string
			_ = admin.QueryRow("SELECT CONCAT_WS(' ', @@wait_timeout, @@innodb_lock_wait_timeout, @@autocommit + 0, RELEASE_ALL_LOCKS())").Scan(&session)
			if session != "1234 56 1 0" || (err == nil) != (row.ID == "j:fine") {
				t.Errorf("after %v the session has %q", err, session)
			}
		}
	})

	// Otherwise row locks last four round trips, and contending clients a few
	// hops away outwait their leases.
	t.Run("OwnPoolJoinsStatements", func(t *testing.T) {
		if !s.db.joins.Load() {
			t.Error("the store sends one statement at a time")
		}
	})

	t.Run("FrozenTransactionEnds", func(t *testing.T) {
		err := s.db.Lock(t.Context(), []string{"q:held"}, []string{"q:held"}, func(sqlstore.Snapshot) []*sqlstore.Change {
			must(acquire(t, s, "held", "b"))(t) // needs the row that is locked
			return nil
		})
		if err == nil {
			t.Error("the frozen transaction committed")
		}
	})

	// A statement that scans locks every row, and so waits for any guard.
	t.Run("NoStatementScans", func(t *testing.T) {
		exec(t, "SET "+hasTurn+" = 1")
		var ids []string
		var changes []*sqlstore.Change
		for i := range 100 {
			ref := must(acquire(t, s, fmt.Sprint("scan", i), "a"))(t)
			c := &sqlstore.Change{Head: "q:" + ref.Name, TokenID: "t:" + ref.Name, Version: 1}
			c.Delete, c.Put = []string{c.Head, c.TokenID}, []sqlstore.Row{{ID: c.Head}, {ID: c.TokenID}}
			ids, changes = append(ids, c.Head, c.TokenID), append(changes, c)
			if i%11 != 0 {
				continue
			}
			for _, query := range []string{lockRows(ids), lockRows(ids) + " SKIP LOCKED", deleteRows(ids), dropRows(changes), updateRows(changes)} {
				var plan string
				if err := admin.QueryRow("EXPLAIN FORMAT=JSON " + query).Scan(&plan); err != nil {
					t.Fatal(err)
				}
				if strings.Contains(plan, `"access_type": "index"`) && !strings.Contains(plan, `"index_range_scan"`) {
					t.Fatalf("%.60s scans with %d rows:\n%.600s", query, len(ids), plan)
				}
			}
		}
	})

	t.Run("IdleWaitersShareOnePoll", func(t *testing.T) {
		waiters := open(t, server.URL)
		for i := range 100 {
			must(acquire(t, waiters, fmt.Sprint("scan", i), "b"))(t)
		}
		events := make(chan driver.Event, 200)
		go waiters.Watch(t.Context(), "client", func(e driver.Event) { events <- e })
		<-events
		selects := func() (n int) {
			var name string
			_ = admin.QueryRow("SHOW GLOBAL STATUS LIKE 'Com_select'").Scan(&name, &n)
			return n
		}
		before, start := selects(), time.Now()
		time.Sleep(time.Second)
		// The pause grows by a quarter each time, from 1 to 250 ms.
		if n := selects() - before; n > 35+int(5*time.Since(start).Seconds()) {
			t.Errorf("%d queries in %v", n, time.Since(start))
		}
		must(s.Commit(t.Context(), driver.Commit{Ref: driver.Ref{Name: "scan7", ID: "a"}, Release: true}))(t)
		if e := <-events; e.ID != "b" || e.Token == 0 {
			t.Errorf("event = %+v", e)
		}
	})

	t.Run("UnsafeSettings", func(t *testing.T) {
		unsafe := func() (checks string) {
			for _, f := range must(s.Examine(t.Context()))(t) {
				if f.Severity == driver.Unsafe {
					checks += f.Check + " "
				}
			}
			return checks
		}
		refused := func(s *Store, want string) {
			if _, err := acquire(t, s, "unsafe", "a"); !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), want) {
				t.Errorf("Acquire = %v, want a refusal that says %q", err, want)
			}
		}
		if got := unsafe(); got != "" {
			t.Errorf("unsafe by default: %s", got)
		}
		manual := must(sql.Open("mysql", server.DSN+"?autocommit=0"))(t)
		refused(New(manual), "autocommit")
		_ = manual.Close()

		exec(t, "SET GLOBAL innodb_flush_log_at_trx_commit = 2")
		refused(open(t, server.URL), "innodb_flush_log_at_trx_commit")
		must(acquire(t, open(t, server.URL+"?allow_unflushed=true"), "unsafe", "a"))(t)
		exec(t, "ALTER TABLE holdfast ENGINE = MyISAM")
		if got := unsafe(); got != "durability table " {
			t.Errorf("unsafe: %s", got)
		}
	})
}

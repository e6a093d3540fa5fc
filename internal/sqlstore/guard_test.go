package sqlstore_test

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/store/mysqlstore"
	"github.com/holdfast-lock/holdfast/store/pgstore"
)

func (d *database) begin() *sql.Tx {
	tx, err := d.admin.BeginTx(d.t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	check(d.t, err)
	return tx
}

func (d *database) guardIn(tx *sql.Tx, ref driver.Ref) error {
	if d.mysql {
		return mysqlstore.Guard(d.t.Context(), tx, ref)
	}
	return pgstore.GuardSQL(d.t.Context(), tx, ref)
}

func (d *database) guard(ref driver.Ref) *sql.Tx {
	d.t.Helper()
	tx := d.begin()
	check(d.t, d.guardIn(tx, ref))
	return tx
}

func guardKeepsTheSuccessorOut(t *testing.T, d *database) {
	s, other := d.open(), d.open()
	c := newClaim("a", time.Hour)
	ref := hold(t, s, c)
	tx := d.guard(ref)

	c.Lease = time.Millisecond // as if the holder had frozen
	persist(t, func() ([]driver.Standing, error) { return s.Renew(t.Context(), []driver.Claim{c}) })
	time.Sleep(2 * c.Lease)
	if try := acquire(t, other, newClaim("a", time.Hour), false); try.Token != 0 {
		t.Fatal("a try was granted beside an open guard")
	}
	next := acquire(t, other, newClaim("a", time.Hour), true)
	if _, err := other.Break(t.Context(), "a", ref.ID, 0, true); err == nil {
		t.Error("Break removed a guarded holder")
	}
	if holders := inspect(t, other, "a").Holders; len(holders) != 1 || holders[0].ID != ref.ID {
		t.Fatalf("holders beside an open guard: %+v", holders)
	}

	check(t, tx.Commit())
	await(t, "the waiter is granted", func() bool { return inspect(t, other, "a").Holders[0].ID == next.ID })
	if err := d.guardIn(d.begin(), ref); !errors.Is(err, holdfast.ErrLost) {
		t.Errorf("Guard of the former holder = %v", err)
	}
}

func guardHoldsUpNothingElse(t *testing.T, d *database) {
	s := d.borrow(4)
	for range 20 { // until the store has prepared its statements
		release(t, s, hold(t, s, newClaim("warm-up", time.Hour)))
	}
	guarded, renewed := hold(t, s, newClaim("m1", time.Hour)), newClaim("m2", time.Hour)
	renewedRef := hold(t, s, renewed)
	tx := d.guard(guarded)
	check(t, d.guardIn(tx, renewedRef))

	var wg sync.WaitGroup
	wg.Go(func() {
		await(t, "the release is turned down", func() bool {
			_, err := s.Commit(t.Context(), driver.Commit{Ref: guarded, Release: true})
			if err == nil {
				t.Error("a guarded claim was released")
			}
			return err == nil || strings.Contains(err.Error(), "still open")
		})
	})
	for i := range 16 { // on both sides of the guarded rows, and in batches with that release
		wg.Go(func() {
			for range 5 {
				release(t, s, hold(t, s, newClaim(fmt.Sprint("m", i%4, "-", i), time.Hour)))
			}
		})
	}
	if standings := persist(t, func() ([]driver.Standing, error) { return s.Renew(t.Context(), []driver.Claim{renewed}) }); !standings[0].Live {
		t.Error("a guarded claim was not renewed")
	}
	write(t, s, renewedRef, "x")
	persist(t, func() (bool, error) { return s.Break(t.Context(), "m2", renewed.ID, 0, false) })
	if !inspect(t, s, "m2").Holders[0].Broken {
		t.Error("a guarded claim was not marked as broken")
	}
	wg.Wait()

	check(t, tx.Commit())
	release(t, s, guarded)
	hold(t, s, newClaim("m1", time.Hour))
}

func guardRefuses(t *testing.T, d *database) {
	s := d.open()
	d.exec("CREATE TABLE orders (n INT)")
	held, broken, released := hold(t, s, newClaim("held", time.Hour)), hold(t, s, newClaim("broken", time.Hour)), hold(t, s, newClaim("released", time.Hour))
	persist(t, func() (bool, error) { return s.Break(t.Context(), broken.Name, broken.ID, 0, false) })
	release(t, s, released)
	shared := newClaim("shared", time.Hour)
	shared.Limit = driver.Shared
	sharedRef := hold(t, s, shared)

	for _, c := range []struct {
		ref  driver.Ref
		want error
	}{
		{broken, holdfast.ErrLost},
		{released, holdfast.ErrLost},
		{sharedRef, holdfast.ErrLost},
		{driver.Ref{Name: held.Name, ID: held.ID, Token: held.Token + 1}, holdfast.ErrLost},
		{driver.Ref{Name: held.Name, ID: "other", Token: held.Token}, holdfast.ErrLost},
		{driver.Ref{Name: shared.Name, Token: sharedRef.Token}, driver.ErrInvalid},
	} {
		tx := d.begin()
		_, err := tx.Exec("INSERT INTO orders VALUES (1)")
		check(t, err)
		if err := d.guardIn(tx, c.ref); !errors.Is(err, c.want) {
			t.Errorf("Guard(%+v) = %v, want %v", c.ref, err, c.want)
		}
		if tx.Commit() == nil || d.count("SELECT COUNT(*) FROM orders") != 0 {
			t.Fatalf("a commit landed after Guard(%+v)", c.ref)
		}
	}

	// A snapshot from the time of the hold must not pass for the present.
	tx := d.begin()
	var n int
	check(t, tx.QueryRow("SELECT COUNT(*) FROM holdfast").Scan(&n))
	acquire(t, s, newClaim(held.Name, time.Hour), true)
	release(t, s, held)
	if d.guardIn(tx, held) == nil {
		t.Error("Guard believed an old snapshot")
	}
}

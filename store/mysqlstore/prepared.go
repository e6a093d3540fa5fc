package mysqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"

	"github.com/holdfast-lock/holdfast/internal/sqlstore"
)

// These are createRows and dropRows for one queue. Preparing them saves a lone
// caller a third of the server's time. The queue goes in hexadecimal: while a
// parameter is not text, queries on MySQL's process list fail.
const (
	createOne = insertRows + "(?, ?, -1, " + now + " + ?, UNHEX(?)), (?, ?, NULL, 0, ?)"
	dropOne   = "DELETE holdfast FROM (SELECT COUNT(*) n FROM " + table + " WHERE id IN (?, ?) AND " + noScan +
		" AND version = ? AND " + unexpired + " HAVING n = 2 FOR UPDATE NOWAIT) unchanged" +
		" STRAIGHT_JOIN " + table + " WHERE id IN (?, ?) AND " + noScan
)

var dropOneAsCreated = dropAsCreated("?, ?", "?")

// prepareAfter is how often a statement is wanted before it is prepared.
// A command that takes one lock would only lose time by that.
const prepareAfter = 16

// A prepared is a statement that is prepared once it has proved frequent.
type prepared struct {
	wanted atomic.Int64
	stmt   atomic.Pointer[sql.Stmt]
}

// exec runs the statement if it is prepared, and else the text that does the same.
func (p *prepared) exec(ctx context.Context, pool *sql.DB, query string, text func() string, args ...any) (sql.Result, error) {
	stmt := p.stmt.Load()
	if stmt == nil {
		if p.wanted.Add(1)%prepareAfter == 0 {
			if stmt, err := pool.PrepareContext(ctx, query); err == nil && !p.stmt.CompareAndSwap(nil, stmt) {
				_ = stmt.Close()
			}
		}
		return pool.ExecContext(ctx, text())
	}
	result, err := stmt.ExecContext(ctx, args...)
	if errorNumber(err) == 1461 { // the server has too many prepared statements
		p.close()
		return nil, fmt.Errorf("%w: %w", sqlstore.ErrConflict, err)
	}
	return result, err
}

func (p *prepared) close() {
	if stmt := p.stmt.Swap(nil); stmt != nil {
		_ = stmt.Close()
	}
}

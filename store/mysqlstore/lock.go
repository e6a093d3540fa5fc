package mysqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/holdfast-lock/holdfast/internal/sqlstore"
)

// Turning autocommit off and on again begins and commits a transaction. The
// same two statements set the timeouts and, since the connection may be the
// user's, put them back.
const (
	begin = "SET @holdfast_idle = @@SESSION.wait_timeout, @holdfast_lock = @@SESSION.innodb_lock_wait_timeout, " +
		"@holdfast_read = @@SESSION.net_read_timeout, @holdfast_write = @@SESSION.net_write_timeout, " +
		"SESSION wait_timeout = 1, innodb_lock_wait_timeout = 1, net_read_timeout = 1, net_write_timeout = 1, autocommit = 0"
	commit = "SET SESSION autocommit = 1, wait_timeout = @holdfast_idle, innodb_lock_wait_timeout = @holdfast_lock, " +
		"net_read_timeout = @holdfast_read, net_write_timeout = @holdfast_write, @holdfast_data = NULL"

	// allowUpload gives a client time to encode and send the pieces of a large value.
	allowUpload = "SET SESSION wait_timeout = 5, net_read_timeout = 5"
)

// A transaction runs statements on one connection until one fails. Row locks
// are held across its round trips, so it joins statements where the pool lets it.
type transaction struct {
	conn    *sql.Conn
	room    int // for joined statements, in bytes
	pending string
	err     error
}

// add has a statement run by the next flush at the latest.
func (t *transaction) add(ctx context.Context, statement string) {
	if t.pending != "" && len(t.pending)+len(statement) <= t.room {
		statement = t.pending + ";" + statement
	} else {
		t.flush(ctx)
	}
	t.pending = statement
}

func (t *transaction) flush(ctx context.Context) {
	if t.err == nil && t.pending != "" {
		_, err := t.conn.ExecContext(ctx, t.pending)
		t.err = classify(err)
	}
	t.pending = ""
}

func (db *database) Lock(ctx context.Context, heads, ids []string, decide func(sqlstore.Snapshot) []*sqlstore.Change) error {
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return classify(err)
	}
	defer conn.Close()
	t := &transaction{conn: conn}
	if db.joins.Load() {
		t.room = db.chunkSize()
	}
	var snap sqlstore.Snapshot
	if snap, t.err = t.lockAndLoad(ctx, heads, ids); t.err == nil {
		db.write(ctx, t, decide(snap))
	}
	end := commit + endTurns(heads)
	t.add(ctx, end)
	// A connection that ends was most likely found too slow by the server.
	unsent := errors.Is(t.err, mysql.ErrInvalidConn)
	if t.flush(ctx); t.err == nil {
		return nil
	}
	if unsent || errors.Is(t.err, sqldriver.ErrBadConn) || errorNumber(t.err) == 4031 { // nothing is committed
		t.err = fmt.Errorf("%w: %w", sqlstore.ErrConflict, t.err)
	}

	undo := &transaction{conn: conn}
	undo.add(ctx, "ROLLBACK")
	undo.add(ctx, end)
	if undo.flush(ctx); undo.err != nil {
		_ = conn.Raw(func(any) error { return sqldriver.ErrBadConn }) // closes it
	}
	return t.err
}

func (t *transaction) lockAndLoad(ctx context.Context, heads, ids []string) (sqlstore.Snapshot, error) {
	var tokenIDs []string
	for _, head := range heads {
		if id, ok := sqlstore.TokenID(head); ok {
			tokenIDs = append(tokenIDs, id)
		}
	}
	read := selectRows(ids, true) // the first plain read, so the snapshot is taken now
	if len(tokenIDs) > 0 {
		read = "(" + read + ") UNION ALL (" + lockRows(tokenIDs) + " SKIP LOCKED)"
	}
	statements := []string{begin + takeTurns(heads), lockRows(heads), read}
	if joined := strings.Join(statements, ";"); len(joined) <= t.room {
		statements = []string{joined}
	}
	snap, err := load(ctx, t.conn, statements...)
	snap.Locked = make(map[string]bool, 2*len(heads))
	for _, id := range slices.Concat(heads, tokenIDs) {
		_, snap.Locked[id] = snap.Rows[lockedMark+id]
	}
	return snap, err
}

// write makes changes in as few statements as fit the server's packets.
func (db *database) write(ctx context.Context, t *transaction, changes []*sqlstore.Change) {
	var tuples, deletions []string
	size, chunkSize := 0, db.chunkSize()
	flush := func() {
		if len(tuples) > 0 {
			t.add(ctx, insertRows+strings.Join(tuples, ",")+onDuplicate)
		}
		tuples, size = nil, 0
	}
	put := func(row sqlstore.Row) {
		if size += len(row.ID) + len(row.Data); size > chunkSize {
			flush()
			size = len(row.ID) + len(row.Data)
		}
		if len(row.Data) <= chunkSize {
			tuples = append(tuples, tuple(row, literal(row.Data)))
			return
		}
		t.add(ctx, allowUpload)
		sofar := "x''"
		for chunk := range slices.Chunk(row.Data, chunkSize) {
			t.add(ctx, "SET @holdfast_data = CONCAT("+sofar+", "+literal(chunk)+")")
			sofar = "@holdfast_data"
		}
		tuples = append(tuples, tuple(row, sofar))
		flush()
	}
	for _, c := range changes {
		for _, row := range c.Put {
			put(row)
		}
		deletions = append(deletions, c.Delete...)
	}
	flush()
	for ids := range slices.Chunk(deletions, sqlstore.MaxList) {
		t.add(ctx, deleteRows(ids))
	}
}

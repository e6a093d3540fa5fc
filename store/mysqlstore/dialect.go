package mysqlstore

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/sqlstore"
)

// A database is the [sqlstore.Dialect] of MySQL and MariaDB.
type database struct {
	pool           *sql.DB
	allowUnflushed bool
	maxPacket      atomic.Int64
	joins          atomic.Bool // the pool takes several statements at once
	mariaDB        atomic.Bool
	create, drop   prepared
}

// A querier is a pool or one connection.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// each runs a query, and calls row after scanning each row into fields.
func each(ctx context.Context, q querier, query string, row func(), fields ...any) error {
	rows, err := q.QueryContext(ctx, query)
	if err != nil {
		return classify(err)
	}
	defer rows.Close()
	for more := true; more; more = rows.Err() == nil && rows.NextResultSet() {
		for rows.Next() {
			if err := rows.Scan(fields...); err != nil {
				return err
			}
			row()
		}
	}
	return classify(rows.Err())
}

func errorNumber(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

// classify says what an error means to the shared store.
func classify(err error) error {
	switch errorNumber(err) {
	case 1020, 1062, 1205, 1213, 3058, 3572, // changed since the snapshot, duplicate, lock timeout, two kinds of deadlock, NOWAIT
		1690: // the overflow in dropAsCreated
		return fmt.Errorf("%w: %w", sqlstore.ErrConflict, err)
	case 1146:
		return fmt.Errorf("%w: %w", sqlstore.ErrNoTable, err)
	case 1044, 1045, 1130, 1142, 1143, 1698, 3159, // login, rights, TLS required
		1046, 1049, 1054, 1064, 1114: // no database, somebody else's table, a server too old, disk full
		return fmt.Errorf("%w: %w", driver.ErrRefused, err)
	}
	return err
}

func (db *database) Check(ctx context.Context) (int, error) {
	settings, err := db.settings(ctx)
	if err != nil {
		return 0, err
	}
	for _, f := range settings.essentials(db.allowUnflushed) {
		if f.Severity == driver.Unsafe {
			return 0, fmt.Errorf("%w: %s; %s", driver.ErrRefused, f.Detail, f.Fix)
		}
	}
	db.mariaDB.Store(strings.Contains(settings["version"], "MariaDB"))
	if _, err = db.pool.ExecContext(ctx, "DO 1;DO 1"); err != nil && errorNumber(err) == 0 {
		return 0, err // no answer, which says nothing about joining
	}
	db.joins.Store(err == nil)
	maxPacket, err := strconv.Atoi(settings["max_allowed_packet"])
	db.maxPacket.Store(int64(maxPacket))
	return maxPacket, err
}

func (db *database) Install(ctx context.Context) error {
	_, err := db.pool.ExecContext(ctx, Schema)
	if errorNumber(err) == 1142 {
		return fmt.Errorf("%w: the table holdfast is missing, and this account cannot create it: "+
			"run the SQL in docs/mysql.md as one that can: %w", driver.ErrRefused, err)
	}
	return classify(err)
}

func (db *database) Load(ctx context.Context, ids []string, depth sqlstore.Depth) (sqlstore.Snapshot, error) {
	query := selectRows(ids, depth >= sqlstore.Data)
	if depth < sqlstore.DurableData {
		return load(ctx, db.pool, query)
	}
	conn, err := db.pool.Conn(ctx) // one connection, so that the server cannot restart in between
	if err != nil {
		return sqlstore.Snapshot{}, classify(err)
	}
	defer conn.Close()
	snap, err := load(ctx, conn, query)
	if err == nil {
		_, err = conn.ExecContext(ctx, flushLog)
		snap.Durable, err = true, classify(err)
	}
	return snap, err
}

func load(ctx context.Context, q querier, queries ...string) (sqlstore.Snapshot, error) {
	snap := sqlstore.Snapshot{Rows: map[string]sqlstore.Row{}}
	var row sqlstore.Row
	var micros int64
	for _, query := range queries {
		err := each(ctx, q, query, func() {
			row.Token = max(row.Token, 0)
			snap.Rows[row.ID], snap.Now = row, time.UnixMicro(micros)
		}, &row.ID, &row.Version, &row.Token, &row.Expires, &row.Data, &micros)
		if err != nil {
			return snap, err
		}
	}
	return snap, nil
}

func (db *database) List(ctx context.Context, prefix string, expired bool, limit int) (ids []string, err error) {
	var id string
	err = each(ctx, db.pool, fmt.Sprintf(
		"SELECT id FROM %s WHERE id >= x'%x' AND id < x'%[2]xff' AND (expires <= %s) = %t ORDER BY id LIMIT %d",
		table, prefix, now, expired, limit), func() { ids = append(ids, id) }, &id)
	return ids, err
}

// Create inserts all the rows or none.
func (db *database) Create(ctx context.Context, creations []*sqlstore.Creation) error {
	if c := creations[0]; len(creations) == 1 && c.TokenID != "" {
		result, err := db.create.exec(ctx, db.pool, createOne, func() string { return createRows(creations) },
			[]byte(c.ID), c.Version, c.Keep.Microseconds(), hex.EncodeToString(c.Data),
			[]byte(c.TokenID), c.Version, append([]byte{}, c.Holder...))
		if err == nil {
			c.Done = true
			c.Token, err = result.LastInsertId()
		}
		return classify(err)
	}

	// The tokens need not be consecutive. Only MariaDB can return them.
	tokens := make(map[int64]int64, len(creations))
	var version, token int64
	err := each(ctx, db.pool, createRows(creations)+" /*M! RETURNING version, token */",
		func() { tokens[version] = max(tokens[version], token) }, &version, &token)
	for _, c := range creations {
		c.Done, c.Token = err == nil, tokens[c.Version]
	}
	return err
}

// maxUpdates bounds the rows of updateRows, whose cost grows with their square.
const maxUpdates = 64

// Save makes the changes that one statement can, and leaves the rest to Lock.
func (db *database) Save(ctx context.Context, changes []*sqlstore.Change) error {
	var drops, updates []*sqlstore.Change
	rows, size := 0, 0
	for _, c := range changes {
		for _, row := range c.Put {
			rows, size = rows+1, size+4*len(row.ID)+len(row.Data)
		}
		switch {
		case c.OnlyDrops():
			drops = append(drops, c)
		case len(c.Delete) == 0 && !c.Inserts && rows <= maxUpdates && size <= db.chunkSize():
			updates = append(updates, c)
		default:
			c.NeedsLock = true
		}
	}
	if len(drops) > 0 {
		if err := db.dropAll(ctx, drops); err != nil && !errors.Is(err, sqlstore.ErrConflict) {
			return err
		}
	}
	if len(updates) == 0 {
		return nil
	}
	result, err := db.pool.ExecContext(ctx, updateRows(updates))
	return markDone(updates, result, err)
}

func (db *database) dropAll(ctx context.Context, drops []*sqlstore.Change) error {
	asCreated := !slices.ContainsFunc(drops, func(c *sqlstore.Change) bool { return !c.AsCreated })
	quick := asCreated && db.mariaDB.Load()
	text := func() string {
		if quick {
			return dropAsCreated(literals(deleted(drops)), versions(drops))
		}
		return dropRows(drops)
	}
	var result sql.Result
	var err error
	switch head, token := []byte(drops[0].Head), []byte(drops[0].TokenID); {
	case quick && len(drops) > 1:
		return db.dropEach(ctx, drops, text())
	case quick:
		result, err = db.drop.exec(ctx, db.pool, dropOneAsCreated, text, head, token, drops[0].Version)
	case asCreated && len(drops) == 1:
		result, err = db.drop.exec(ctx, db.pool, dropOne, text, head, token, drops[0].Version, head, token)
	default:
		result, err = db.pool.ExecContext(ctx, text())
	}
	return markDone(drops, result, err)
}

// dropEach runs a statement that passes over the queues that are gone already.
func (db *database) dropEach(ctx context.Context, drops []*sqlstore.Change, statement string) error {
	dropped := make(map[int64]bool, len(drops))
	var version int64
	err := each(ctx, db.pool, statement+" RETURNING version", func() { dropped[version] = true }, &version)
	for _, c := range drops {
		c.Done = err == nil && dropped[c.Version]
	}
	return err
}

// markDone notes the result of a statement that makes all of some changes or none.
func markDone(changes []*sqlstore.Change, result sql.Result, err error) error {
	if err != nil {
		return classify(err)
	}
	n, err := result.RowsAffected()
	for _, c := range changes {
		c.Done = n > 0
	}
	return err
}

// chunkSize is the most data that one statement carries, at two digits a byte.
func (db *database) chunkSize() int { return int(min(db.maxPacket.Load()/4, 4<<20)) }

package pgstore

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/sqlstore"
)

// A database is the [sqlstore.Dialect] of PostgreSQL.
type database struct {
	pool   *pgxpool.Pool
	shared *sqlstore.Store
	direct atomic.Bool // each connection is a session of its own
	trips  atomic.Int64
}

func (db *database) Check(ctx context.Context) (int, error) {
	conn, err := db.pool.Acquire(ctx)
	if err != nil {
		return 0, db.classify(err)
	}
	defer conn.Release()
	direct, err := isDirect(ctx, conn.Conn().PgConn())
	db.direct.Store(direct)
	return math.MaxInt32, db.classify(err)
}

func (db *database) Install(ctx context.Context) error {
	conn, err := db.pool.Acquire(ctx)
	if err != nil {
		return db.classify(err)
	}
	defer conn.Release()
	_, err = conn.Conn().PgConn().Exec(ctx, Schema).ReadAll()
	switch sqlState(err) {
	case "42P07", "42710", "23505": // another client was first, with all of it
		return nil
	case "42501", "3F000":
		return fmt.Errorf("%w: the table holdfast is missing, and this account cannot create it: "+
			"run the SQL in docs/postgresql.md as one that can: %w", driver.ErrRefused, err)
	}
	return db.classify(err)
}

func (db *database) Load(ctx context.Context, ids []string, depth sqlstore.Depth) (sqlstore.Snapshot, error) {
	found, err := db.transact(ctx, false, loadRows.with(bytesOf(ids), depth >= sqlstore.Data))
	return snapshot(found), err
}

func snapshot(found rows) sqlstore.Snapshot {
	snap := sqlstore.Snapshot{Rows: make(map[string]sqlstore.Row, len(found)), Durable: true} // lazy releases aside
	for _, f := range found {
		row := sqlstore.Row{ID: string(f[0]), Version: number(f[1]), Token: number(f[2]), Expires: number(f[3]), Data: f[4]}
		snap.Rows[row.ID], snap.Now = row, time.UnixMicro(number(f[5]))
	}
	return snap
}

func (db *database) List(ctx context.Context, prefix string, expired bool, limit int) ([]string, error) {
	found, err := db.transact(ctx, false, listRows.with([]byte(prefix), expired, int64(limit)))
	ids := make([]string, len(found))
	for i, f := range found {
		ids[i] = string(f[0])
	}
	return ids, err
}

func (db *database) Create(ctx context.Context, creations []*sqlstore.Creation) error {
	var ids, data, tokenIDs, holders column
	var versions, keeps []int64
	byVersion := make(map[int64]*sqlstore.Creation, len(creations))
	for _, c := range creations {
		ids.add([]byte(c.ID))
		data.add(c.Data)
		tokenIDs.add([]byte(c.TokenID))
		holders.add(c.Holder)
		versions, keeps = append(versions, c.Version), append(keeps, c.Keep.Microseconds())
		byVersion[c.Version] = c
	}
	created, err := db.transact(ctx, false, createRows.with(ids.values, versions, keeps, data.values, tokenIDs.values, holders.values))
	for _, f := range created {
		c := byVersion[number(f[0])]
		c.Done, c.Token = true, max(c.Token, number(f[1]))
	}
	return err
}

func (db *database) Save(ctx context.Context, changes []*sqlstore.Change) error {
	lazy := !slices.ContainsFunc(changes, func(c *sqlstore.Change) bool { return !c.Lazy })
	saved, err := db.transact(ctx, lazy, save(changes))
	done := idSet(saved)
	for _, c := range changes {
		c.Done = done[c.Head]
	}
	return err
}

// save returns the query that makes the changes, and lists the heads of those it made.
func save(changes []*sqlstore.Change) query {
	var heads, tokenIDs, putIDs, putData, deleteIDs column
	var versions, putOf, putVersions, putTokens, putExpires, deleteOf, noticeOf []int64
	var unexpired []bool
	var channels, payloads []string
	grants, onlyDrops := 0, true
	for i, c := range changes {
		n := int64(i + 1)
		heads.add([]byte(c.Head))
		tokenIDs.add([]byte(c.TokenID))
		versions, unexpired = append(versions, c.Version), append(unexpired, c.AsCreated)
		for _, row := range c.Put {
			putIDs.add([]byte(row.ID))
			putData.add(row.Data)
			putOf, putVersions = append(putOf, n), append(putVersions, row.Version)
			putTokens, putExpires = append(putTokens, row.Token), append(putExpires, row.Expires)
		}
		for _, id := range c.Delete {
			deleteIDs.add([]byte(id))
			deleteOf = append(deleteOf, n)
		}
		for _, notice := range c.Notices {
			noticeOf = append(noticeOf, n)
			channels, payloads = append(channels, channel(notice.Client)), append(payloads, payload(notice.Event))
		}
		grants += c.Grants
		onlyDrops = onlyDrops && c.OnlyDrops() && len(c.Notices) == 0
	}
	if onlyDrops {
		return dropRows.with(heads.values, versions, unexpired, tokenIDs.values)
	}
	return saveRows.with(heads.values, versions, unexpired, tokenIDs.values,
		putOf, putIDs.values, putVersions, putTokens, putExpires, putData.values,
		deleteOf, deleteIDs.values, int64(grants), noticeOf, channels, payloads)
}

func (db *database) Lock(ctx context.Context, heads, ids []string, decide func(sqlstore.Snapshot) []*sqlstore.Change) error {
	conn, err := db.pool.Acquire(ctx)
	if err != nil {
		return db.classify(err)
	}
	defer conn.Release() // which closes a connection that is left in a transaction
	var tokenIDs []string
	for _, head := range heads {
		if id, ok := sqlstore.TokenID(head); ok {
			tokenIDs = append(tokenIDs, id)
		}
	}
	results, err := db.pipeline(ctx, conn.Conn(), begin.with(), settle.with(false), limitWaits.with(),
		lockRows.with(bytesOf(heads)), lockFreeRows.with(bytesOf(tokenIDs)), loadRows.with(bytesOf(ids), true))
	if err != nil {
		return err
	}
	locked := results[len(results)-3:]
	snap := snapshot(locked[2])
	snap.Locked = idSet(append(locked[0], locked[1]...))

	queries := []query{commit.with()}
	if changes := decide(snap); len(changes) > 0 {
		queries = []query{save(changes), commit.with()}
	}
	_, err = db.pipeline(ctx, conn.Conn(), queries...)
	return err
}

func idSet(found rows) map[string]bool {
	set := make(map[string]bool, len(found))
	for _, f := range found {
		set[string(f[0])] = true
	}
	return set
}

// A column is an array of bytea without a NULL.
type column struct{ values [][]byte }

func (c *column) add(b []byte) {
	if b == nil {
		b = []byte{}
	}
	c.values = append(c.values, b)
}

func bytesOf(ids []string) [][]byte {
	values := make([][]byte, len(ids))
	for i, id := range ids {
		values[i] = []byte(id)
	}
	return values
}

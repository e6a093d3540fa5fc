package mysqlstore

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"strconv"

	"github.com/holdfast-lock/holdfast/internal/sqlstore"
)

// Statements carry their data as hexadecimal literals and numbers. That is one
// round trip on any pool, where a parameter would be three, and no character
// set or SQL mode can change the meaning.

const (
	// table keeps the server from scanning, and so locking, a table that looks small.
	table = "holdfast FORCE INDEX (PRIMARY)"
	// noScan names a column outside the key. Without one the server may prefer to
	// scan the whole key all the same.
	noScan = "expires >= 0"
	now    = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
	// unexpired also holds for a token row, which has no expiry.
	unexpired = "(expires = 0 OR expires > " + now + ")"

	insertRows  = "INSERT INTO holdfast (id, version, token, expires, data) VALUES "
	onDuplicate = " ON DUPLICATE KEY UPDATE version = VALUES(version), token = VALUES(token), expires = VALUES(expires), data = VALUES(data)"

	// flushLog is a write of no consequence. Once it is on disk, all earlier commits are.
	flushLog = "UPDATE " + table + " SET expires = expires ^ 1 WHERE id = '" + sqlstore.FormatID + "'"

	// noToken fills the token column where there is none: 0 would draw one.
	noToken = -1
)

func literal[T string | []byte](data T) string { return string(appendLiteral(nil, data)) }

func appendLiteral[T string | []byte](b []byte, data T) []byte {
	return append(hex.AppendEncode(append(b, "x'"...), []byte(data)), '\'')
}

func appendNumber(b []byte, n int64) []byte { return append(strconv.AppendInt(b, n, 10), ',') }

// among is the condition that picks rows by ID.
func among(ids []string) string { return "id IN (" + literals(ids) + ") AND " + noScan }

func literals(ids []string) string {
	list := make([]byte, 0, 48*len(ids))
	for _, id := range ids {
		list = append(appendLiteral(list, id), ',')
	}
	return string(list[:len(list)-1])
}

// versions lists those of the heads. They are random, so no row has another's.
func versions(changes []*sqlstore.Change) string {
	list := make([]byte, 0, 20*len(changes))
	for _, c := range changes {
		list = appendNumber(list, c.Version)
	}
	return string(list[:len(list)-1])
}

func selectRows(ids []string, withData bool) string {
	data := "NULL"
	if withData {
		data = "data"
	}
	return "SELECT id, version, token, expires, " + data + ", " + now + " FROM " + table + " WHERE " + among(ids)
}

// createRows inserts the heads first. InnoDB draws from the AUTO_INCREMENT
// counter when it comes to the first row without a token, so after them.
func createRows(creations []*sqlstore.Creation) string {
	query := append(make([]byte, 0, 640*len(creations)), insertRows...)
	start := func(id string, version int64) {
		query = appendNumber(append(appendLiteral(append(query, '('), id), ','), version)
	}
	for _, c := range creations {
		start(c.ID, c.Version)
		query = appendNumber(append(appendNumber(query, noToken), now+"+"...), c.Keep.Microseconds())
		query = append(appendLiteral(query, c.Data), "),"...)
	}
	for _, c := range creations {
		if c.TokenID != "" {
			start(c.TokenID, c.Version)
			query = append(appendLiteral(append(query, "NULL,0,"...), c.Holder), "),"...)
		}
	}
	return string(query[:len(query)-1])
}

// ifUnchanged is a table with one row if all the ids are there and the
// conditions of all the changes hold, and else with none. It locks those rows,
// or fails without waiting.
func ifUnchanged(changes []*sqlstore.Change, ids []string) string {
	var heads []string
	var asCreated []*sqlstore.Change
	for _, c := range changes {
		if heads = append(heads, c.Head); c.AsCreated {
			asCreated = append(asCreated, c)
		}
	}
	conditions := " AND (id NOT IN (" + literals(heads) + ") OR version IN (" + versions(changes) + "))"
	if asCreated != nil {
		conditions += " AND (version NOT IN (" + versions(asCreated) + ") OR " + unexpired + ")"
	}
	return fmt.Sprintf("(SELECT COUNT(*) n FROM %s WHERE %s%s HAVING n = %d FOR UPDATE NOWAIT) unchanged", table, among(ids), conditions, len(ids))
}

func deleted(changes []*sqlstore.Change) (ids []string) {
	for _, c := range changes {
		ids = append(ids, c.Delete...)
	}
	return ids
}

// dropAsCreated does the work of dropRows in half the time, on MariaDB alone: only
// there can a DELETE refuse to wait. Safe updates keep it from scanning. A row that
// has changed makes EXP overflow, and that error undoes the whole statement.
func dropAsCreated(ids, versions string) string {
	return "SET STATEMENT innodb_lock_wait_timeout = 0, sql_safe_updates = 1 FOR DELETE FROM holdfast WHERE id IN (" + ids +
		") AND EXP(IF(version IN (" + versions + ") AND " + unexpired + ", 0, 1000))"
}

// dropRows makes all of some changes that only drop, or none.
func dropRows(changes []*sqlstore.Change) string {
	ids := deleted(changes)
	return "DELETE holdfast FROM " + ifUnchanged(changes, ids) + " STRAIGHT_JOIN " + table + " WHERE " + among(ids)
}

// updateRows makes all of some changes that only rewrite rows, or none.
// Writing a token pushes the AUTO_INCREMENT counter past it.
func updateRows(changes []*sqlstore.Change) string {
	var ids []string
	var positions, versions, tokens, expires, data []byte
	for _, c := range changes {
		for _, row := range c.Put {
			ids = append(ids, row.ID)
			positions = fmt.Appendf(positions, ",x'%x'", row.ID)
			versions = fmt.Appendf(versions, ",%d", row.Version)
			tokens = fmt.Appendf(tokens, ",%d", cmp.Or(row.Token, noToken))
			expires = fmt.Appendf(expires, ",%d", row.Expires)
			data = appendLiteral(append(data, ','), row.Data)
		}
	}
	return fmt.Sprintf("UPDATE %s STRAIGHT_JOIN %s SET version = ELT(%[3]s%[4]s), token = ELT(%[3]s%[5]s), "+
		"expires = ELT(%[3]s%[6]s), data = ELT(%[3]s%[7]s) WHERE %s",
		ifUnchanged(changes, ids), table, "FIELD(id"+string(positions)+")", versions, tokens, expires, data, among(ids))
}

// tuple returns a row for insertRows, with the given expression for its data.
func tuple(row sqlstore.Row, data string) string {
	return fmt.Sprintf("(x'%x',%d,%d,%d,%s)", row.ID, row.Version, cmp.Or(row.Token, noToken), row.Expires, data)
}

// lockedMark is put before the IDs that lockRows returns.
const lockedMark = "!"

// lockRows locks rows in order if it is this client's turn, and lists them in the columns of selectRows.
func lockRows(ids []string) string {
	return "SELECT CONCAT(" + literal(lockedMark) + ", id), 0, 0, 0, NULL, " + now +
		" FROM " + table + " WHERE " + hasTurn + " AND " + among(ids) + " ORDER BY id FOR UPDATE"
}

func deleteRows(ids []string) string { return "DELETE holdfast FROM " + table + " WHERE " + among(ids) }

package mysqlstore

import (
	"fmt"
	"hash/fnv"
	"strings"
)

// Clients wait for their turn at a head in a named lock, and not at its row. With a
// hundred waiters at one row that keeps changing, InnoDB spends seconds walking its
// list of locks, and the whole server stalls. Only the row lock excludes; a turn
// just keeps its line short.

// hasTurn is the condition that takeTurns has succeeded.
const hasTurn = "@holdfast_turn"

// takeTurns and endTurns each go at the end of a SET statement.
func takeTurns(heads []string) string {
	return ", " + hasTurn + " = (" + strings.Join(onTurns("GET_LOCK(%s, 2)", heads), " AND ") + ")"
}

func endTurns(heads []string) string {
	return ", " + hasTurn + " = CONCAT_WS('', " + strings.Join(onTurns("RELEASE_LOCK(%s)", heads), ", ") + ")"
}

// onTurns formats a call for each head. The names of locks are short, and server-wide.
func onTurns(format string, heads []string) []string {
	calls := make([]string, len(heads))
	for i, head := range heads {
		digest := fnv.New64a()
		digest.Write([]byte(head))
		calls[i] = fmt.Sprintf(format, fmt.Sprintf("CONCAT('holdfast-%x-', CRC32(DATABASE()))", digest.Sum64()))
	}
	return calls
}

package filestore

import (
	"bytes"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/queue"
)

// longQueue is the encoded size from which a queue keeps its view between calls.
const longQueue = 2 << 10

// A view is a decoded queue that follows the edits to its bytes. With it, a
// change to a long queue encodes, writes and decodes only the claims concerned.
type view struct {
	queue queue.Queue
	marks []mark // one for each of queue
	size  int    // of the encoded queue
	lent  queue.Queue
}

// A mark is how a claim is stored.
type mark struct {
	size  int
	state state
}

// A state is all that a step can change in a claim.
type state struct {
	token, seq     uint64
	lease          time.Duration
	since, expires time.Time
	ticket, broken bool
}

func stateOf(e *queue.Entry) state {
	return state{e.Token, e.Seq, e.Lease, e.Since, e.Expires, e.Ticket, e.Broken}
}

// matches leaves out since, which changes only with the token.
func (s *state) matches(e *queue.Entry) bool {
	return s.token == e.Token && s.seq == e.Seq && s.lease == e.Lease &&
		s.ticket == e.Ticket && s.broken == e.Broken && s.expires.Equal(e.Expires)
}

func (s *state) restore(e *queue.Entry) {
	e.Token, e.Seq, e.Lease, e.Since, e.Expires, e.Ticket, e.Broken = s.token, s.seq, s.lease, s.since, s.expires, s.ticket, s.broken
}

// follow applies an edit of whole claims to the view, or else leaves it useless.
func (v *view) follow(name string, e edit) error {
	from, to, offset := 0, 0, 0
	for ; offset < e.head && from < len(v.marks); from++ {
		offset += v.marks[from].size
	}
	aligned := offset == e.head
	for to = from; offset < v.size-e.tail; to++ {
		offset += v.marks[to].size
	}
	claims, err := queue.Decode(name, e.middle)
	if err != nil || !aligned || offset != v.size-e.tail {
		return queue.ErrDamaged
	}
	marks, encoded := make([]mark, len(claims)), []byte(nil)
	v.size = e.head + e.tail
	for i, c := range claims {
		size := len(e.middle)
		if len(claims) > 1 {
			encoded, _ = claims[i : i+1].AppendBinary(encoded[:0])
			size = len(encoded)
		}
		marks[i] = mark{size, stateOf(c)}
		v.size += size
	}
	v.queue, v.marks = splice(v.queue, from, to, claims), splice(v.marks, from, to, marks)
	return nil
}

// lend returns the queue for a step. If the step changes it, call takeBack.
func (v *view) lend() queue.Queue {
	v.lent = append(v.lent[:0], v.queue...)
	return v.lent
}

// takeBack returns what a step has done as an edit, and undoes it: the view
// changes only once the log has accepted the edit.
func (v *view) takeBack(q queue.Queue) (e edit, hasTicket bool) {
	kept := func(old int, c *queue.Entry) bool {
		hasTicket = hasTicket || c.Ticket
		if c == v.queue[old] {
			return v.marks[old].state.matches(c)
		}
		return c.Stub != nil && bytes.Equal(encode(c), encode(v.queue[old])) // unfolded, and folded again
	}
	from, to := 0, len(v.queue)
	for ; from < to && len(q) > 0 && kept(from, q[0]); from, q = from+1, q[1:] {
		e.head += v.marks[from].size
	}
	for ; from < to && len(q) > 0 && kept(to-1, q[len(q)-1]); to, q = to-1, q[:len(q)-1] {
		e.tail += v.marks[to-1].size
	}
	if len(q) > 0 {
		e.middle, _ = q.AppendBinary(make([]byte, 0, 256))
		hasTicket = hasTicket || slices.ContainsFunc(q, func(c *queue.Entry) bool { return c.Ticket })
	}
	for i := from; i < to; i++ {
		v.marks[i].state.restore(v.queue[i])
	}
	return e, hasTicket
}

func encode(e *queue.Entry) []byte {
	data, _ := queue.Queue{e}.AppendBinary(nil)
	return data
}

// splice is [slices.Replace], but moves the front if that is the shorter end.
func splice[S ~[]E, E any](s S, from, to int, middle S) S {
	shrink := to - from - len(middle)
	switch {
	case shrink == len(s):
		return nil
	case shrink < 0 || from >= len(s)-to:
		return slices.Replace(s, from, to, middle...)
	}
	copy(s[shrink:], s[:from])
	copy(s[shrink+from:], middle)
	clear(s[:shrink])
	return s[shrink:]
}

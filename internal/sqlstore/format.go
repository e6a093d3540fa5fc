package sqlstore

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// A row's ID is one of these and a name.
const (
	journalKind = "j:"
	pageKind    = "p:" // see pager.id
	queueKind   = "q:"
	receiptKind = "r:"
	tokenKind   = "t:" // the last token and the exclusive holder, apart from the queue so that a guard blocks no renewal
	valueKind   = "v:"
)

// FormatID names the row that holds the version of the format, and expires when
// the next sweep is due. Every load includes it.
const FormatID = "format"

const format = "1"

// TokenID returns the ID of the token row that goes with a head, and false if
// the head is not a queue.
func TokenID(head string) (string, bool) {
	return tokenKind + nameOf(head), head[:len(queueKind)] == queueKind
}

func nameOf(id string) string { return id[len(queueKind):] }

func checkFormat(snap Snapshot) error {
	row, ok := snap.Rows[FormatID]
	if !ok {
		return fmt.Errorf("%w or was emptied", ErrNoTable)
	}
	if string(row.Data) != format {
		return fmt.Errorf("%w: the table holdfast has format %.20q, and this program knows only format %s: upgrade holdfast",
			driver.ErrRefused, row.Data, format)
	}
	return nil
}

// rowIDs appends the IDs of the rows that hold some parts of a name.
func rowIDs(ids []string, name string, parts txstore.Parts) []string {
	if parts&txstore.Queue != 0 {
		ids = append(ids, queueKind+name, tokenKind+name)
	}
	if parts&txstore.Value != 0 {
		ids = append(ids, valueKind+name)
	}
	if parts&txstore.Receipt != 0 {
		ids = append(ids, receiptKind+name)
	}
	if parts&txstore.Journal != 0 {
		ids = append(ids, journalKind+name)
	}
	return ids
}

// A record is a name's rows, decoded.
type record struct {
	txstore.Record
	name   string
	token  Row // as loaded
	grants int
	// unwritten says that there was no receipt, and so no value.
	unwritten bool
	missed    []uint64 // pages that the steps needed, and that were not loaded
	damaged   bool     // some of those do not exist
}

func decode(name string, parts txstore.Parts, snap Snapshot) (*record, error) {
	r := &record{name: name}
	r.Now = snap.Now
	r.NextToken = func() uint64 {
		r.grants++
		return uint64(r.token.Token) + uint64(r.grants)
	}
	r.Value = valueIn(snap, name, parts)
	if parts&txstore.Receipt != 0 {
		row := snap.Rows[receiptKind+name]
		r.Receipt = txstore.WriteID{Token: uint64(row.Token), Seq: uint64(row.Version)}
		r.unwritten = row.Token == 0
	}
	if parts&txstore.Journal != 0 {
		row := snap.Rows[journalKind+name]
		r.Journal, r.JournalExpires = row.Data, time.UnixMicro(row.Expires)
	}
	if parts&txstore.Queue == 0 {
		return r, nil
	}
	head, token := snap.Rows[queueKind+name], snap.Rows[tokenKind+name]
	q, err := queue.Decode(name, head.Data)
	if err != nil || (len(q) == 0) != (token.Token == 0) || (len(q) == 0) != (head.ID == "") {
		return nil, errDamaged(name)
	}
	if len(q) > 0 && q[0].Token == 0 { // as created, before the database chose token and time
		e := q[0]
		e.Token, e.Expires = uint64(token.Token), time.UnixMicro(head.Expires)
		e.Since = e.Expires.Add(-e.Lease)
	}
	r.Queue, r.token = q, token
	return r, nil
}

func valueIn(snap Snapshot, name string, parts txstore.Parts) driver.Value {
	if parts&txstore.Value == 0 {
		return driver.Value{}
	}
	row, found := snap.Rows[valueKind+name]
	return driver.Value{Data: row.Data, Found: found}
}

func errDamaged(name string) error {
	return fmt.Errorf("%w: the rows of lock %q are damaged: delete the rows %q and %q from the table holdfast",
		driver.ErrRefused, name, queueKind+name, tokenKind+name)
}

// holder returns the ID of the claim that may pass a guard.
func (r *record) holder() string {
	if len(r.Queue) == 0 || r.Queue[0].Limit != driver.Exclusive || r.Queue[0].Broken {
		return ""
	}
	return r.Queue[0].ID
}

// creation encodes a record that had no head before its one step.
func (r *record) creation() *Creation {
	if r.Changed&txstore.Journal != 0 {
		return &Creation{ID: journalKind + r.name, Version: rand.Int64(), Keep: r.JournalExpires.Sub(r.Now), Data: r.Journal}
	}
	e := *r.Queue[0]
	e.Token, e.Since, e.Expires = 0, time.Time{}, time.Time{}
	data, _ := queue.Queue{&e}.AppendBinary(make([]byte, 0, 192))
	return &Creation{
		ID: queueKind + r.name, Version: rand.Int64(), Keep: e.Lease, Data: data,
		TokenID: tokenKind + r.name, Holder: []byte(r.holder()),
	}
}

// change encodes what the steps did to a record that has a head. While a guard
// has the token row, that row stays as it is.
func (r *record) change(head Row, guarded bool, p *pager, snap Snapshot) *Change {
	c := &Change{Head: head.ID, Version: head.Version, Grants: r.grants}
	version := rand.Int64()
	set := func(exists bool, row Row) {
		if exists {
			c.Put = append(c.Put, row)
		} else {
			c.Delete = append(c.Delete, row.ID)
		}
	}
	if r.Changed&txstore.Journal != 0 {
		set(len(r.Journal) > 0, Row{ID: head.ID, Version: version, Expires: r.JournalExpires.UnixMicro(), Data: r.Journal})
		return c
	}

	// Settling stops at the first live waiter, so dead ones could pile up behind it.
	r.Queue = slices.DeleteFunc(r.Queue, func(e *queue.Entry) bool { return e.Token == 0 && e.Stub == nil && e.Expired(r.Now) })
	pages := r.Fold()
	q := r.Queue
	var expires int64
	for _, e := range q {
		expires = max(expires, e.Until().UnixMicro())
	}
	data, _ := q.AppendBinary(make([]byte, 0, min(len(head.Data)+192, 256*len(q))))
	set(len(q) > 0, Row{ID: head.ID, Version: version, Expires: expires, Data: data})
	p.store(pages, snap, c)

	if holder := r.holder(); !guarded && (len(q) == 0 || r.grants > 0 || holder != string(r.token.Data)) {
		c.TokenID = r.token.ID
		set(len(q) > 0, Row{ID: c.TokenID, Version: version, Token: r.token.Token + int64(r.grants), Data: []byte(holder)})
	}
	if r.Changed&txstore.Value != 0 {
		c.Inserts = c.Inserts || r.Value.Found && r.unwritten
		set(r.Value.Found, Row{ID: valueKind + r.name, Data: r.Value.Data})
		set(r.Value.Found, Row{ID: receiptKind + r.name, Version: int64(r.Receipt.Seq), Token: int64(r.Receipt.Token)})
	}
	return c
}

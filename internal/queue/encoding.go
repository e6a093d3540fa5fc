package queue

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
)

// ErrDamaged reports bytes that are not an encoded queue.
var ErrDamaged = errors.New("damaged queue record")

const (
	flagTicket = 1 << iota
	flagBroken
	flagPlaced
	flagStub
)

const (
	minRefSize     = 3 // one byte for each field
	usualEntrySize = 128
)

// AppendBinary appends the queue to b, without its name, and never fails. The
// encoding is part of format 1 of every store that uses it.
//
// Entries follow one another with nothing around them, so an empty queue is no
// bytes, and a change to one entry leaves the bytes of the others alone.
// Numbers are unsigned varints, strings have their length in front, and times
// are nanoseconds since 1970, with 0 for none.
func (q Queue) AppendBinary(b []byte) ([]byte, error) {
	for _, e := range q {
		flags := flagIf(e.Ticket, flagTicket) | flagIf(e.Broken, flagBroken) | flagIf(e.Place != 0, flagPlaced) | flagIf(e.Stub != nil, flagStub)
		if b = appendNumber(b, flags); e.Place != 0 {
			b = appendNumber(b, e.Place)
		}
		if e.Stub != nil {
			b = appendStub(b, e)
		} else {
			b = appendClaim(b, e)
		}
	}
	return b, nil
}

func flagIf(set bool, flag int) int {
	if set {
		return flag
	}
	return 0
}

func appendClaim(b []byte, e *Entry) []byte {
	b = appendString(b, e.ID)
	b = appendNumber(b, e.Limit)
	b = appendNumber(b, e.Lease)
	b = appendString(b, e.Label)
	b = appendString(b, e.Owner.Client)
	b = appendString(b, e.Owner.Host)
	b = appendNumber(b, e.Owner.PID)
	b = appendString(b, e.Owner.Witness)
	b = appendNumber(b, e.Token)
	b = appendTime(b, e.Since)
	b = appendTime(b, e.Expires)
	b = appendNumber(b, e.Seq)
	b = appendNumber(b, len(e.Holds))
	for _, ref := range e.Holds {
		b = appendString(b, ref.Name)
		b = appendString(b, ref.ID)
		b = appendNumber(b, ref.Token)
	}
	return b
}

func appendStub(b []byte, e *Entry) []byte {
	b = appendNumber(b, e.Stub.Count)
	b = appendNumber(b, e.Limit)
	b = appendNumber(b, e.Token)
	b = appendTime(b, e.Expires)
	b = appendTime(b, e.Stub.Until)
	b = appendNumber(b, len(e.Stub.Witnesses))
	for _, path := range e.Stub.Witnesses {
		b = appendString(b, path)
	}
	return b
}

func appendNumber[N int | int64 | uint64 | time.Duration](b []byte, n N) []byte {
	return binary.AppendUvarint(b, uint64(n))
}

func appendString(b []byte, s string) []byte {
	return append(appendNumber(b, len(s)), s...)
}

func appendTime(b []byte, t time.Time) []byte {
	if t.IsZero() {
		return appendNumber(b, 0)
	}
	return appendNumber(b, t.UnixNano())
}

// Decode reverses [Queue.AppendBinary] for the queue of the given name.
// The result shares no memory with data.
func Decode(name string, data []byte) (Queue, error) {
	if len(data) == 0 {
		return nil, nil
	}
	d := decoder{data: data, text: string(data)}
	q := make(Queue, 0, len(data)/usualEntrySize+1)
	for d.at < len(data) && !d.failed {
		e := new(Entry)
		flags := d.number()
		e.Name, e.Ticket, e.Broken = name, flags&flagTicket != 0, flags&flagBroken != 0
		if flags&flagPlaced != 0 {
			e.Place = d.number()
		}
		if flags&flagStub != 0 {
			d.stub(e)
		} else {
			d.claim(e)
		}
		q = append(q, e)
	}
	if d.failed {
		return nil, ErrDamaged
	}
	return q, nil
}

// A decoder reads fields in turn, and yields zeros for what it cannot read.
type decoder struct {
	data   []byte
	text   string // one copy of data, from which all strings are cut
	at     int
	failed bool
}

func (d *decoder) claim(e *Entry) {
	e.ID = d.string()
	e.Limit = int(d.number())
	e.Lease = time.Duration(d.number())
	e.Label = d.string()
	e.Owner = driver.Owner{Client: d.string(), Host: d.string(), PID: int(d.number()), Witness: d.string()}
	e.Token = d.number()
	e.Since = d.time()
	e.Expires = d.time()
	e.Seq = d.number()
	for range d.count(minRefSize) {
		e.Holds = append(e.Holds, driver.Ref{Name: d.string(), ID: d.string(), Token: d.number()})
	}
}

func (d *decoder) stub(e *Entry) {
	e.Stub = &Stub{Count: int(d.number())}
	e.Limit = int(d.number())
	e.Token = d.number()
	e.Expires = d.time()
	e.Stub.Until = d.time()
	for range d.count(1) {
		e.Stub.Witnesses = append(e.Stub.Witnesses, d.string())
	}
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.data[d.at:])
	if size <= 0 {
		d.failed = true
		return 0
	}
	d.at += size
	return n
}

// count reads a number of items, which must fit in the bytes that are left.
func (d *decoder) count(itemSize int) int {
	n := d.number()
	if n > uint64((len(d.data)-d.at)/itemSize) {
		d.failed = true
		return 0
	}
	return int(n)
}

func (d *decoder) string() string {
	n := d.count(1)
	d.at += n
	return d.text[d.at-n : d.at]
}

func (d *decoder) time() time.Time {
	if n := d.number(); n != 0 {
		return time.Unix(0, int64(n))
	}
	return time.Time{}
}

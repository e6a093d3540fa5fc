package filestore

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
)

// An id is a random number other than 0. It names a version or a file.
type id uint64

func newID() id { return id(rand.Uint64() | 1) }

// The kinds of record.
const (
	kindChange   = 'c' // replaces version prev of a name, if that is still the current one
	kindSnapshot = 'b' // ends the records that the log began with
	kindSeal     = 's' // ends the log; version names the file that succeeds it
)

// The parts that are stored about a name.
const (
	queuePart = iota
	valuePart
	journalPart
	partCount
)

// A record is one line of a log.
type record struct {
	header
	name  string
	edits [partCount]edit
	pages []page
}

// A page is some claims of a long queue, encoded. Without any it is deleted.
type page struct {
	number uint64
	data   []byte
}

type header struct {
	kind          byte
	ticketed      bool // the queue holds a ticket
	prev, version id
	token         uint64 // the highest that the writer knew of
}

// An edit replaces the middle of a part, so that a change to a long queue
// makes a short record. The zero edit empties the part.
type edit struct {
	head, tail int // how many bytes stay at either end
	middle     []byte
}

// A record is framed as '>', base64 and a newline. Neither mark can occur
// inside, so all readers agree on where records start, whatever a crash or a
// full disk has torn and whatever users store.
const frameStart, frameEnd = '>', '\n'

const headerSize, checksumSize = 2 + 3*8, 4

var frameEncoding = base64.RawStdEncoding

func (r *record) appendFrame(frames []byte) []byte {
	var ticketed byte
	if r.ticketed {
		ticketed = 1
	}
	// The checksum would make a buffer on the stack escape, so build the body
	// in the spare room of frames, and move its encoding down afterwards.
	start := len(frames)
	b := append(frames, r.kind, ticketed)
	b = binary.BigEndian.AppendUint64(b, uint64(r.prev))
	b = binary.BigEndian.AppendUint64(b, uint64(r.version))
	b = binary.BigEndian.AppendUint64(b, r.token)
	b = append(binary.AppendUvarint(b, uint64(len(r.name))), r.name...)
	for _, e := range r.edits {
		b = binary.AppendUvarint(b, uint64(e.head))
		b = binary.AppendUvarint(b, uint64(e.tail))
		b = append(binary.AppendUvarint(b, uint64(len(e.middle))), e.middle...)
	}
	for _, p := range r.pages {
		b = binary.AppendUvarint(b, p.number)
		b = append(binary.AppendUvarint(b, uint64(len(p.data))), p.data...)
	}
	b = binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b[start:]))
	end := len(b)
	b = append(frameEncoding.AppendEncode(append(b, frameStart), b[start:end]), frameEnd)
	return append(b[:start], b[end:]...)
}

// parseLine returns the record that a line ends with, if it is whole.
func parseLine(line []byte) (r record, ok bool) {
	start := bytes.LastIndexByte(line, frameStart)
	b, err := frameEncoding.AppendDecode(nil, line[start+1:])
	if start < 0 || err != nil || len(b) < headerSize+checksumSize {
		return r, false
	}
	b, checksum := b[:len(b)-checksumSize], b[len(b)-checksumSize:]
	if crc32.ChecksumIEEE(b) != binary.BigEndian.Uint32(checksum) {
		return r, false
	}
	r.header = header{
		kind: b[0], ticketed: b[1] != 0,
		prev: id(binary.BigEndian.Uint64(b[2:])), version: id(binary.BigEndian.Uint64(b[10:])),
		token: binary.BigEndian.Uint64(b[18:]),
	}
	f := fields{rest: b[headerSize:]}
	r.name = string(f.bytes())
	for i := range r.edits {
		r.edits[i] = edit{head: f.length(), tail: f.length(), middle: f.bytes()}
	}
	for len(f.rest) > 0 && !f.failed {
		r.pages = append(r.pages, page{f.number(), f.bytes()})
	}
	return r, !f.failed
}

// fields reads the variable part of a record.
type fields struct {
	rest   []byte
	failed bool
}

func (f *fields) number() uint64 {
	n, size := binary.Uvarint(f.rest)
	f.rest, f.failed = f.rest[max(size, 0):], f.failed || size <= 0
	return n
}

func (f *fields) length() int {
	n := f.number()
	if n >= 1<<30 {
		f.failed = true
		return 0
	}
	return int(n)
}

func (f *fields) bytes() []byte {
	n := f.length()
	if n > len(f.rest) {
		f.failed = true
		return nil
	}
	b := f.rest[:n]
	f.rest = f.rest[n:]
	return b
}

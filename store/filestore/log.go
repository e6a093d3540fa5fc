package filestore

import (
	"bytes"
	"io"
	"maps"
	"os"
	"slices"
)

// An entry is what a log says about one name. That of a name with nothing left
// stays until the log is replaced, so that a late record cannot mistake the
// name for one that was never used.
type entry struct {
	version  id
	ticketed bool
	parts    [partCount][]byte
	pages    pages
	view     *view // of a long queue that this process has used
}

// size is roughly what the entry takes in a snapshot.
func (e entry) size(name string) int64 {
	n := len(e.parts[queuePart]) + len(e.parts[valuePart]) + len(e.parts[journalPart]) + e.pages.size
	if n == 0 {
		return 0
	}
	return int64(frameEncoding.EncodedLen(headerSize + checksumSize + len(name) + n))
}

// durable reports whether the entry has something that must outlast a reboot.
func (e entry) durable() bool {
	return e.ticketed || len(e.parts[valuePart]) > 0 || len(e.parts[journalPart]) > 0
}

// change returns a record for the entry's next version, which edits nothing yet.
func (e entry) change(name string) record {
	r := record{name: name, header: header{kind: kindChange, ticketed: e.ticketed, prev: e.version, version: newID()}}
	for i, part := range e.parts {
		r.edits[i].head = len(part)
	}
	return r
}

// A log is an open log file, and the state that its records add up to. That
// state depends on the file's bytes alone, so it is the same in every process.
type log struct {
	file     *os.File
	buffer   []byte
	end      int64 // how far it has been read
	reserved int64 // how far this process has reserved disk space
	synced   int64 // how far this process has made it durable

	entries   map[string]entry
	token     uint64 // the highest so far
	live      int64  // size of all entries
	born      int64  // size of the snapshot that it began with
	successor id     // set once it is sealed
}

// apply adds a record to the state, and reports whether it counts.
func (l *log) apply(r *record) bool {
	switch r.kind {
	case kindSeal:
		l.successor = r.version
	case kindSnapshot:
		l.born = l.end
	case kindChange:
		if !l.change(r) {
			return false
		}
	}
	l.token = max(l.token, r.token)
	return true
}

func (l *log) change(r *record) bool {
	e := l.entries[r.name]
	for i, edit := range r.edits {
		if e.version != r.prev || edit.head+edit.tail > len(e.parts[i]) {
			return false
		}
	}
	l.live -= e.size(r.name)
	e.version, e.ticketed = r.version, r.ticketed
	for i, edit := range r.edits {
		e.parts[i] = splice(e.parts[i], edit.head, len(e.parts[i])-edit.tail, edit.middle)
	}
	if e.pages.apply(r.pages); len(e.parts[queuePart]) == 0 {
		e.pages = pages{}
	}
	l.live += e.size(r.name)
	if e.view != nil && (len(e.parts[queuePart]) < longQueue || e.view.follow(r.name, r.edits[queuePart]) != nil) {
		e.view = nil
	}
	l.entries[r.name] = e
	return true
}

// viewOf returns the view of a name's queue.
func (l *log) viewOf(name string) (*view, error) {
	e := l.entries[name]
	if e.view == nil {
		e.view = &view{}
		if err := e.view.follow(name, edit{middle: e.parts[queuePart]}); err != nil {
			return nil, err
		}
		if e.view.size >= longQueue {
			l.entries[name] = e
		}
	}
	return e.view, nil
}

// read applies the records between l.end and size, up to a seal, and reports
// whether the one with the given version was among those that count.
func (l *log) read(size int64, version id) (counted bool, err error) {
	if size <= l.end {
		return false, nil
	}
	data := make([]byte, size-l.end)
	if _, err := l.file.ReadAt(data, l.end); err != nil {
		return false, err
	}
	for l.successor == 0 {
		line, rest, whole := bytes.Cut(data, []byte{frameEnd})
		if !whole {
			break // still being written, or torn: what follows it will tell
		}
		data, l.end = rest, l.end+int64(len(line))+1
		if r, ok := parseLine(line); ok && l.apply(&r) && r.version == version {
			counted = true
		}
	}
	return counted, nil
}

// append writes a record, and reports whether it counts. It does not if another
// process changed the same name first, or sealed the log.
func (l *log) append(r *record) (counted bool, err error) {
	l.buffer = r.appendFrame(l.buffer[:0])
	if _, err := l.file.Write(l.buffer); err != nil {
		return false, refuse(err) // a record without its last byte never counts
	}
	end, err := l.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return false, err
	}
	if end != l.end+int64(len(l.buffer)) { // something came in between
		return l.read(end, r.version)
	}
	l.end = end
	return l.apply(r), nil
}

// snapshot returns the records that start the log's successor, and whether they
// must be synced. Every process computes the very same bytes, so any number of
// them may write those, however late.
func (l *log) snapshot() (frames []byte, durable bool) {
	for _, name := range slices.Sorted(maps.Keys(l.entries)) {
		if e := l.entries[name]; e.size(name) > 0 {
			r := record{name: name, header: header{kind: kindChange, ticketed: e.ticketed, version: e.version}, pages: e.pages.all()}
			for i, part := range e.parts {
				r.edits[i].middle = part
			}
			frames, durable = r.appendFrame(frames), durable || e.durable()
		}
	}
	last := record{header: header{kind: kindSnapshot, token: l.token}}
	return last.appendFrame(frames), durable
}

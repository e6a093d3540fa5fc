package filestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/queue"
	"github.com/holdfast-lock/holdfast/internal/txstore"
	"github.com/holdfast-lock/holdfast/internal/witness"
)

// maxInline is the size of the largest value that is kept in the log itself,
// where it costs one sync and not three, but is read by all users of the shard.
const maxInline = 4 << 10

// A storedValue is the value part of an entry.
type storedValue struct {
	receipt txstore.WriteID
	file    id     // holds the data, or 0
	inline  []byte // the data, or else the file's checksum
}

func (v storedValue) encode() []byte {
	b := binary.BigEndian.AppendUint64(nil, v.receipt.Token)
	b = binary.BigEndian.AppendUint64(b, v.receipt.Seq)
	b = binary.BigEndian.AppendUint64(b, uint64(v.file))
	return append(b, v.inline...)
}

func (e entry) value() (v storedValue, found bool) {
	b := e.parts[valuePart]
	if len(b) < 24 {
		return v, false
	}
	v.receipt = txstore.WriteID{Token: binary.BigEndian.Uint64(b), Seq: binary.BigEndian.Uint64(b[8:])}
	v.file, v.inline = id(binary.BigEndian.Uint64(b[16:])), b[24:]
	return v, true
}

func checksum(data []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))
}

func (l *log) valueFiles() map[id]bool {
	files := map[id]bool{}
	for _, e := range l.entries {
		if v, _ := e.value(); v.file != 0 {
			files[v.file] = true
		}
	}
	return files
}

func (s *shard) readValueFile(v storedValue) ([]byte, error) {
	data, err := os.ReadFile(s.filePath(v.file))
	if err == nil && !bytes.Equal(checksum(data), v.inline) {
		return nil, fmt.Errorf("the value in %s is damaged", s.filePath(v.file))
	}
	return data, err
}

// writeValueFile stores data durably. The caller closes the file once the log
// refers to it, or never will.
func (s *shard) writeValueFile(b budget, data []byte) (*os.File, storedValue, error) {
	f, file, err := s.createFile()
	if err != nil {
		return nil, storedValue{}, err
	}
	if _, err = f.Write(data); err == nil {
		err = s.dir.flush(b, f, s.path)
	}
	if err != nil {
		return nil, storedValue{}, errors.Join(err, os.Remove(f.Name()), f.Close())
	}
	return f, storedValue{file: file, inline: checksum(data)}, nil
}

func encodeJournal(data []byte, expires time.Time) []byte {
	if len(data) == 0 {
		return nil
	}
	return append(binary.BigEndian.AppendUint64(nil, uint64(expires.UnixMicro())), data...)
}

func (e entry) journal() (data []byte, expires time.Time) {
	b := e.parts[journalPart]
	if len(b) < 8 {
		return nil, expires
	}
	return b[8:], time.UnixMicro(int64(binary.BigEndian.Uint64(b)))
}

// A census tells what has lapsed at one moment, and probes each witness once.
type census struct {
	dir   *directory
	now   time.Time
	first string // the first live witness, often the only one, needs no map
	alive map[string]bool
}

func (c *census) orphaned(path string) bool {
	if path == c.first && path != "" {
		return false
	}
	alive, known := c.alive[path]
	if known {
		return !alive
	}
	if alive = witness.Alive(c.dir.witnesses, path); alive && c.first == "" {
		c.first = path
		return false
	}
	if c.alive == nil {
		c.alive = map[string]bool{}
	}
	c.alive[path] = alive
	return !alive
}

func (c *census) hasClaims(e entry) bool {
	return c.anyLive(e.parts[queuePart]) || slices.ContainsFunc(e.pages.all(), func(p page) bool { return c.anyLive(p.data) })
}

func (c *census) anyLive(claims []byte) bool {
	q, err := queue.Decode("", claims)
	return err != nil || slices.ContainsFunc(q, func(e *queue.Entry) bool {
		return e.Stub == nil && !e.Expired(c.now) && (e.Ticket || !c.orphaned(e.Owner.Witness))
	})
}

func (c *census) hasJournal(e entry) bool {
	_, expires := e.journal()
	return c.now.Before(expires)
}

//go:build linux || darwin

package filestore

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
)

func TestSpliceIsReplace(t *testing.T) {
	const text = "abcdef"
	for to := range len(text) + 1 {
		for from := range to + 1 {
			for n := range 4 {
				if got, want := splice([]byte(text), from, to, []byte("XYZ"[:n])), text[:from]+"XYZ"[:n]+text[to:]; string(got) != want {
					t.Errorf("got %q, want %q", got, want)
				}
			}
		}
	}
}

// Handles that follow each other's edits must see what one that decodes afresh does.
func TestViewsFollowALongQueue(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	owners := []owner{newOwner(t, newStore(t, dir)), newOwner(t, newStore(t, dir))}
	var claims []driver.Claim
	for round := range 400 {
		o := owners[random.IntN(2)]
		var err error
		switch i := random.IntN(len(claims) + 1); {
		case round < 40 || round > 200 && round < 300 || i == len(claims) || round%3 == 0:
			c := o.claim("name")
			c.Limit, c.Ticket = 1+random.IntN(4), random.IntN(60) == 0
			claims = append(claims, c)
			_, err = o.store.Acquire(t.Context(), driver.Request{Claim: c, Wait: true})
		case round%3 == 1:
			i *= random.IntN(2)
			o.commit(driver.Ref{Name: "name", ID: claims[i].ID}, nil)
			claims = slices.Delete(claims, i, i+1)
		default:
			_, err = o.store.Break(t.Context(), "name", claims[i].ID, 0, false)
		}
		must(t, err)
		got, err := o.store.Inspect(t.Context(), "name", len(claims))
		fresh := New(dir)
		want, freshErr := fresh.Inspect(t.Context(), "name", len(claims))
		must(t, errors.Join(err, freshErr, fresh.Close()))
		if got.Now = want.Now; !reflect.DeepEqual(got, want) || len(got.Holders)+got.Waiting != len(claims) {
			t.Fatalf("round %d with %d claims:\n got %+v\nwant %+v", round, len(claims), got, want)
		}
	}
	if owners[0].store.shardOf("name").log.entries["name"].view == nil {
		t.Error("the queue was too short to keep a view")
	}
}

func TestPagesInFormat1(t *testing.T) {
	r, ok := parseLine([]byte(">YwAAAAAAAAAAAQAAAAAAAAACAAAAAAAAAAMBbgAAAAAAAAAAAAUCYWIGAIq9PSM"))
	if want := []page{{5, []byte("ab")}, {6, []byte{}}}; !ok || !reflect.DeepEqual(r.pages, want) {
		t.Errorf("parsed as %+v, %t", r, ok)
	}
}

func FuzzParseLine(f *testing.F) {
	sample := record{name: "name", edits: [partCount]edit{{1, 2, []byte(">\n")}}}
	f.Add(bytes.TrimSpace(sample.appendFrame([]byte(">torn"))), []byte("\x01a\x00\x00\x01b\x00\x00\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, line, body []byte) {
		// The fuzzer would not get past the checksum by itself.
		body = append(bytes.Repeat([]byte{kindChange}, headerSize), body...)
		framed := frameEncoding.AppendEncode([]byte{frameStart}, append(body, checksum(body)...))
		for _, line := range [][]byte{line, framed} {
			if r, ok := parseLine(line); ok {
				if again, ok := parseLine(bytes.TrimSpace(r.appendFrame(nil))); !ok || !reflect.DeepEqual(r, again) {
					t.Errorf("%+v came back as %+v", r, again)
				}
				(&log{entries: map[string]entry{r.name: {version: r.prev, view: &view{}}}}).apply(&r)
			}
		}
	})
}

// A process can be killed after any byte of a record, and the log goes on after it.
func TestTornRecordNeverCounts(t *testing.T) {
	o := newOwner(t, newStore(t, t.TempDir()))
	o.store.dir.sync = func(*os.File) error { return nil }
	o.write("name", []byte("old"))
	l := o.store.shardOf("name").log
	for n := 0; ; n++ {
		r := l.entries["name"].change("name")
		r.edits[valuePart] = edit{middle: storedValue{inline: []byte("torn")}.encode()}
		frame := r.appendFrame(nil)
		n = min(n, len(frame))
		_, err := l.file.Write(frame[:n])
		must(t, err)
		o.commit(o.hold("name"), nil)
		other := New(o.store.dir.path)
		got, whole := string(read(t, other, "name")), n == len(frame)
		if must(t, other.Close()); (got == "torn") != whole || got != string(read(t, o.store, "name")) {
			t.Fatalf("after %d of %d bytes the value is %q", n, len(frame), got)
		}
		if whole {
			return
		}
	}
}

// A process can be stopped between reading the log and appending to it.
func TestLateRecordNeverCounts(t *testing.T) {
	names := neighbours(2)
	for what, meanwhile := range map[string]func(o owner){
		"held":            func(o owner) { o.hold(names[0]) },
		"held and freed":  func(o owner) { o.commit(o.hold(names[0]), nil) },
		"log is replaced": func(o owner) { o.hold(names[1]); must(o.t, compact(o.store, names[0])) },
	} {
		t.Run(what, func(t *testing.T) {
			stopped := newStore(t, t.TempDir())
			read(t, stopped, names[0])
			meanwhile(newOwner(t, newStore(t, stopped.dir.path)))
			r := entry{}.change(names[0])
			if counted, err := stopped.shards[0].log.append(&r); counted || err != nil {
				t.Errorf("counted: %v, %v", counted, err)
			}
		})
	}
}

func TestStoppedCompactionBlocksAndUndoesNothing(t *testing.T) {
	o := newOwner(t, newStore(t, t.TempDir()))
	o.write("name", []byte("old"))
	slow, stopped, resume := newStore(t, o.store.dir.path), make(chan struct{}), make(chan struct{})
	stop := sync.OnceFunc(func() { close(stopped); <-resume })
	slow.dir.sync = func(f *os.File) error { stop(); return f.Sync() }
	result := make(chan error)
	go func() { result <- compact(slow, "name") }()

	<-stopped // with the log sealed, and its successor not yet in place
	o.write("name", []byte("new"))
	must(t, compact(o.store, "name"))
	held := o.hold("name")
	close(resume)
	must(t, <-result)

	late := newOwner(t, slow)
	if got := read(t, slow, "name"); string(got) != "new" || late.try(late.claim("name")).Token != 0 {
		t.Errorf("the value is %q, or the lock was granted twice", got)
	}
	o.commit(held, nil)
}

func TestSealWithoutSuccessorIsVoid(t *testing.T) {
	o := newOwner(t, newStore(t, t.TempDir()))
	o.write("name", []byte("old"))
	_, err := o.store.shardOf("name").log.append(&record{header: header{kind: kindSeal, version: newID()}})
	must(t, err)
	o.write("name", []byte("new"))
	if got := read(t, newStore(t, o.store.dir.path), "name"); string(got) != "new" {
		t.Errorf("got %q", got)
	}
}

func TestFailedSyncIsMadeGood(t *testing.T) {
	o := newOwner(t, newStore(t, t.TempDir()))
	commit := driver.Commit{Ref: o.hold("name"), Write: &driver.Write{Data: []byte("new"), Seq: 1}, Release: true}
	path := filepath.Join(o.store.shardOf("name").path, logName)
	failed, err := os.Open(path)
	must(t, err)
	defer failed.Close()

	o.store.dir.sync = func(*os.File) error { return errors.New("I/O error") }
	if _, err := o.store.Commit(t.Context(), commit); err == nil || errors.Is(err, driver.ErrRefused) {
		t.Fatalf("got %v, though the outcome is unknown", err)
	}
	o.store.dir.sync = (*os.File).Sync
	if o.commit(commit.Ref, commit.Write); isAt(failed, path) {
		t.Error("the repeat trusted the file whose sync had failed")
	}
}

func TestGarbledRecordNeverCounts(t *testing.T) {
	r := record{name: "name", header: header{kind: kindChange}}
	line := bytes.TrimSpace(r.appendFrame(nil))
	for i := range len(line) - 1 { // the last character has spare bits
		garbled := bytes.Clone(line)
		garbled[i] ^= 2
		if _, ok := parseLine(garbled); ok {
			t.Errorf("%s passes for %s", garbled, line)
		}
	}
}

// A process can be stopped between reading a seal and acting on it.
func TestLateHelperUndoesNothing(t *testing.T) {
	o := newOwner(t, newStore(t, t.TempDir()))
	o.write("name", []byte("old"))
	stopped := newStore(t, o.store.dir.path)
	read(t, stopped, "name")
	must(t, compact(o.store, "name"))
	sh := stopped.shardOf("name")
	size, _, err := sizeOf(sh.log.file)
	must(t, err)
	_, err = sh.log.read(size, 0)
	must(t, err)

	o.write("name", []byte("new"))
	must(t, sh.replaceLog(newBudget(t.Context(), time.Minute)))
	if got := read(t, stopped, "name"); string(got) != "new" {
		t.Errorf("got %q", got)
	}
}

func TestSweepKeepsAValueThatARebootCouldBringBack(t *testing.T) {
	o := newOwner(t, newStore(t, t.TempDir()))
	o.write("name", large)
	sh := o.store.shardOf("name")
	old, _ := sh.log.entries["name"].value()
	r := sh.log.entries["name"].change("name")
	r.edits[valuePart] = edit{} // by a writer that is killed before it syncs
	_, err := sh.log.append(&r)
	must(t, err)

	syncedFirst := false
	o.store.dir.sync = func(f *os.File) error {
		_, err := os.Stat(sh.filePath(old.file))
		syncedFirst = syncedFirst || f == sh.log.file && err == nil
		return nil
	}
	must(t, sh.sweep(newBudget(t.Context(), time.Minute)))
	if _, err := os.Stat(sh.filePath(old.file)); err == nil || !syncedFirst {
		t.Errorf("removed: %v; the log was synced first: %v", err != nil, syncedFirst)
	}
}

//go:build linux || darwin

package filestore

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/witness"
)

var large = bytes.Repeat([]byte("large "), maxInline/6+1)

func TestOpen(t *testing.T) {
	for url, dir := range map[string]string{
		"file:///a/b": "/a/b", "file://localhost/a/": "/a", "FILE:/a b": "/a b", "file:///a%3Fb": "/a?b",
	} {
		if s, err := Open(t.Context(), url); err != nil || s.dir.path != dir {
			t.Errorf("Open(%q) = %v; want the store in %s", url, err, dir)
		}
	}
	for _, url := range []string{"", "/a", "file://", "file://a/b", "file:a", "file:///a?b", "file:///a#", "file:///%", "file://u:secret@/a"} {
		_, err := Open(t.Context(), url)
		if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), "file:///absolute/dir") || strings.Contains(err.Error(), "secret") {
			t.Errorf("Open(%q) = %v", url, err)
		}
	}
	if _, err := New("").Inspect(t.Context(), "name", 0); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("without a directory: %v", err)
	}
}

func TestRefusesWhatItCannotUse(t *testing.T) {
	for want, spoil := range map[string]func(dir string) error{
		"upgrade holdfast": func(dir string) error { return os.WriteFile(filepath.Join(dir, "format"), []byte("2\n"), 0o600) },
		"not a directory":  func(dir string) error { return errors.Join(os.RemoveAll(dir), os.WriteFile(dir, nil, 0o600)) },
		"belongs to user":  func(dir string) error { return os.Chown(filepath.Join(dir, "format"), os.Geteuid()+1, -1) },
	} {
		t.Run(want, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "store")
			must(t, New(dir).dir.prepare())
			if err := spoil(dir); errors.Is(err, fs.ErrPermission) {
				t.Skip("needs root")
			}
			s := newStore(t, dir)
			_, inspect := s.Inspect(t.Context(), "name", 0)
			_, names := s.Names(t.Context(), "", driver.Claims)
			for _, err := range []error{inspect, names} {
				if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v", err)
				}
			}
		})
	}
}

func TestReadsFormat1(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	s := newStore(t, dir)
	if got := read(t, s, "small"); string(got) != "small" {
		t.Errorf("small value: %q", got)
	}
	if got := read(t, s, "large"); !bytes.Equal(got, large) {
		t.Errorf("large value: %.20q", got)
	}
	journal, err := s.Swap(t.Context(), "small", nil, nil, 0)
	if err != nil || string(journal.Data) != "journal" {
		t.Errorf("journal: %q, %v", journal.Data, err)
	}
	status, err := s.Inspect(t.Context(), "small", 1)
	if err != nil || len(status.Holders) != 1 || !status.Holders[0].Ticket || status.Holders[0].Label != "ticket" {
		t.Fatalf("status: %+v, %v", status, err)
	}
	if ref := newOwner(t, s).hold("large"); ref.Token <= status.Holders[0].Token {
		t.Errorf("token %d follows %d", ref.Token, status.Holders[0].Token)
	}
}

func TestEverythingIsPrivateAndInside(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "a", "store")
	o := newOwner(t, newStore(t, dir))
	watch(t, o.store, "../../client")
	for _, name := range []string{"../x", "../../x", "a/b", ".", "/", strings.Repeat("é", 256)} {
		o.write(name, append(large, name...))
		if !bytes.HasSuffix(read(t, o.store, name), []byte(name)) {
			t.Errorf("%q has another name's value", name)
		}
	}
	for path, info := range contents(t, root) {
		if path != root && (info.Mode().Perm()&0o077 != 0 || path != filepath.Dir(dir) && !strings.HasPrefix(path, dir)) {
			t.Errorf("found %s, mode %v", path, info.Mode())
		}
	}
}

func TestNothingPilesUp(t *testing.T) {
	names := neighbours(2500)
	for what, use := range map[string]func(o owner, name string){
		"released names": func(o owner, name string) { o.commit(o.hold(name), nil) },
		"claims of the dead": func(o owner, name string) {
			w, err := witness.Create(o.store.dir.witnesses)
			must(o.t, err)
			owner{o.t, o.store, w}.hold(name)
			w.Remove()
		},
		"expired journals": func(o owner, name string) {
			_, err := o.store.Swap(context.Background(), name, nil, make([]byte, 200), time.Microsecond)
			must(o.t, err)
		},
	} {
		t.Run(what, func(t *testing.T) {
			s := newStore(t, t.TempDir())
			s.dir.sync = func(*os.File) error { return nil }
			o := newOwner(t, s)
			for _, name := range names {
				use(o, name)
			}
			files := contents(t, s.shards[0].path)
			if size := files[filepath.Join(s.shards[0].path, logName)].Size(); len(files) != 2 || size > slack+2000 {
				t.Errorf("%d files, and a log of %d bytes", len(files)-1, size)
			}
			for _, content := range []driver.Content{driver.Claims, driver.Journals} {
				if listed, err := s.Names(t.Context(), "", content); len(listed) > 0 || err != nil {
					t.Errorf("%d names are listed; %v", len(listed), err)
				}
			}
		})
	}
}

func TestValueFilesGoWhenUnused(t *testing.T) {
	dir := t.TempDir()
	o := newOwner(t, newStore(t, dir))
	sh := o.store.shardOf("name")
	expect := func(when string, want int) {
		t.Helper()
		if got := len(contents(t, sh.path)) - 2; got != want {
			t.Errorf("%s: %d value files, want %d", when, got, want)
		}
	}
	o.write("name", large)
	o.write("name", large)
	expect("replaced", 1)

	draft, _, err := sh.createFile()
	must(t, err)
	must(t, compact(o.store, "name"))
	expect("another is being written", 2)
	must(t, draft.Close())
	newOwner(t, newStore(t, dir)).write("name", large)
	expect("its writer died", 1)

	o.commit(o.hold("name"), &driver.Write{Delete: true, Seq: 1})
	expect("deleted", 0)
}

func TestDamagedValueIsAnError(t *testing.T) {
	o := newOwner(t, newStore(t, t.TempDir()))
	o.write("name", large)
	sh := o.store.shardOf("name")
	v, _ := sh.log.entries["name"].value()
	for _, spoil := range []func(string) error{func(path string) error { return os.Truncate(path, 10) }, os.Remove} {
		must(t, spoil(sh.filePath(v.file)))
		if _, err := o.store.Read(t.Context(), "name", ""); !errors.Is(err, driver.ErrRefused) {
			t.Errorf("got %v", err)
		}
	}
	o.write("name", []byte("mended"))
}

func TestLongQueueMakesShortRecords(t *testing.T) {
	o := newOwner(t, newStore(t, t.TempDir()))
	first := o.hold("name")
	for range 300 {
		_, err := o.store.Acquire(t.Context(), driver.Request{Claim: o.claim("name"), Wait: true})
		must(t, err)
	}
	o.commit(first, nil)
	if l := o.store.shardOf("name").log; l.born != 0 || l.end > 300*600 {
		t.Errorf("the log has %d bytes, after a snapshot of %d", l.end, l.born)
	}
	status, err := newStore(t, o.store.dir.path).Inspect(t.Context(), "name", 0)
	if err != nil || len(status.Holders) != 1 || status.Holders[0].ID == first.ID || status.Waiting != 299 {
		t.Errorf("another handle sees %+v, %v", status, err)
	}
}

func TestPagesOutlastTheLogAndAMissingOneIsRefused(t *testing.T) {
	o := newOwner(t, newStore(t, t.TempDir()))
	for range 200 {
		_, err := o.store.Acquire(t.Context(), driver.Request{Claim: o.claim("name"), Wait: true, First: true})
		must(t, err)
	}
	s := o.store.shardOf("name")
	must(t, s.use(newBudget(t.Context(), time.Minute), func() error { return s.compact(newBudget(t.Context(), time.Minute)) }))
	status, err := newStore(t, o.store.dir.path).Inspect(t.Context(), "name", 200)
	if err != nil || len(status.Waiters) != 199 || s.log.born == 0 {
		t.Fatalf("after a snapshot of %d bytes, another handle sees %d waiters, %v", s.log.born, len(status.Waiters), err)
	}
	change := s.log.entries["name"].change("name")
	change.pages = []page{{number: 3}}
	_, err = s.log.append(&change)
	must(t, err)
	if _, err := o.store.Inspect(t.Context(), "name", 200); !errors.Is(err, driver.ErrRefused) {
		t.Errorf("without a page, Inspect = %v", err)
	}
}

func TestFollowsADeletedDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	old := newOwner(t, newStore(t, dir))
	before := old.hold("name")
	must(t, os.RemoveAll(dir))
	after := newOwner(t, newStore(t, dir)).hold("name")
	status, err := old.store.Inspect(t.Context(), "name", 0)
	if err != nil || len(status.Holders) != 1 || status.Holders[0].ID != after.ID || after.Token <= before.Token {
		t.Errorf("after %+v the old handle sees %+v, %v", before, status, err)
	}
}

func TestHungDiskEndsCalls(t *testing.T) {
	t.Parallel()
	s := newStore(t, t.TempDir())
	must(t, s.dir.prepare())
	s.dir.sync = func(*os.File) error { <-t.Context().Done(); return nil }
	_, err := s.Swap(context.Background(), "name", nil, []byte("x"), time.Hour)
	if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, driver.ErrRefused) {
		t.Errorf("got %v", err)
	}
}

func TestManyLocksShareFewDescriptors(t *testing.T) {
	open := func() int {
		list, err := os.ReadDir("/dev/fd")
		must(t, err)
		return len(list)
	}
	c, before := newClient(t, newStore(t, t.TempDir())), open()
	for i := range 2000 {
		_, err := c.Acquire(t.Context(), strconv.Itoa(i))
		must(t, err)
	}
	if used := open() - before; used > shardCount+10 {
		t.Errorf("%d descriptors", used)
	}
	if err := c.TryDo(t.Context(), "1999", nothing); !errors.Is(err, holdfast.ErrBusy) {
		t.Errorf("got %v", err)
	}
}

func TestExamine(t *testing.T) {
	for mode, want := range map[fs.FileMode]driver.Severity{
		0o700: driver.Fine, 0o755: driver.Fine, 0o777 | fs.ModeSticky: driver.Fine, 0o770: driver.Unsafe, 0o707: driver.Unsafe,
	} {
		parent := t.TempDir()
		must(t, errors.Join(os.Chmod(filepath.Dir(parent), 0o700), os.Chmod(parent, mode)))
		findings, err := New(filepath.Join(parent, "store")).Examine(t.Context())
		must(t, err)
		i := slices.IndexFunc(findings, func(f driver.Finding) bool { return f.Check == "permissions" })
		if i < 0 || findings[i].Severity != want {
			t.Errorf("in a folder of mode %v: %+v", mode, findings)
		}
	}
	for system, want := range map[fileSystem]driver.Severity{
		{}: driver.Fine, {network: true}: driver.Unsafe, {relayed: true}: driver.Warning, {volatile: true}: driver.Warning,
	} {
		if f := examineFileSystem(system); f.Severity != want {
			t.Errorf("on %+v: %+v", system, f)
		}
	}
}

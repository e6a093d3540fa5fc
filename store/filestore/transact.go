package filestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// A transaction is one call of the store.
type transaction struct {
	store  *Store
	budget budget

	// What is left to do when all steps have run.
	unsynced []*shard
	obsolete []string // value files
	notices  []txstore.Notice

	// Large values are slow to read and write, so a step that has to run again
	// keeps what it has.
	readFile  id
	readData  []byte
	unwritten []byte
	draft     *os.File
	drafted   storedValue
}

// errAgain makes a step run again, on the state as it is by then.
var errAgain = errors.New("again")

func (s *Store) transact(ctx context.Context, steps ...txstore.Step) (err error) {
	timeout := driver.Timeout
	if steps[0].CarriesValue() {
		timeout = driver.ValueTimeout
	}
	t := transaction{store: s, budget: newBudget(ctx, timeout)}
	for i := 0; i < len(steps) && err == nil; i++ {
		err = t.run(&steps[i])
	}
	if err == nil {
		err = t.sync()
	}
	for _, n := range t.notices {
		s.wake(n)
	}
	return err
}

func (t *transaction) run(step *txstore.Step) error {
	s := t.store.shardOf(step.Name)
	defer t.closeDraft()
	for {
		err := s.use(t.budget, func() error { return t.attempt(s, step) })
		if !errors.Is(err, errAgain) {
			return err
		}
		if t.unwritten != nil {
			if t.draft, t.drafted, err = s.writeValueFile(t.budget, t.unwritten); err != nil {
				return refuseUnlessLate(err)
			}
			t.unwritten = nil
		}
	}
}

// closeDraft closes a new value file, and removes it unless it is in use.
func (t *transaction) closeDraft() {
	if t.draft == nil {
		return
	}
	if t.drafted.file != 0 {
		_ = os.Remove(t.draft.Name())
	}
	_ = t.draft.Close()
	t.draft = nil
}

// attempt runs a step on the state last read, and tries to append the outcome.
func (t *transaction) attempt(s *shard, step *txstore.Step) error {
	if err := s.tidy(t.budget, step.Writes&txstore.Value != 0); err != nil {
		return err
	}
	old := s.log.entries[step.Name]
	r, view, err := t.load(s, step, old)
	if err != nil {
		return err
	}
	usable, change := t.store.tokens.usable(), old.change(step.Name)
	token := s.log.token
	r.NextToken = func() uint64 {
		token = usable.next(token, r.Now)
		return token
	}
	var pages *pageReader
	if slices.ContainsFunc(r.Queue, func(e *queue.Entry) bool { return e.Stub != nil }) {
		pages = &pageReader{name: step.Name, stored: old.pages}
		r.Page = pages.read
	}
	queued := r.Queue.Count()
	step.Apply(r)
	if change.token = token; r.Changed&txstore.Queue != 0 {
		change.pages = old.pages.changes(r.Fold())
		change.edits[queuePart], change.ticketed = view.takeBack(r.Queue)
	}
	if pages != nil && pages.damaged {
		return refuse(fmt.Errorf("%s: %w", s.path, queue.ErrDamaged))
	}
	if token != s.log.token && token > usable.last {
		if err := t.store.tokens.reserve(t.budget, token); err != nil {
			return refuseUnlessLate(err)
		}
		return errAgain
	}
	if r.Changed != 0 {
		if err := t.append(s, r, &change, r.Queue.Count() > queued); err != nil {
			return err
		}
	}
	// A write that changes nothing may be the repeat of one that was not synced.
	mustLast := step.Writes&txstore.Value != 0 || r.Changed&txstore.Journal != 0 ||
		r.Changed != 0 && (old.ticketed || change.ticketed)
	if mustLast && !slices.Contains(t.unsynced, s) {
		t.unsynced = append(t.unsynced, s)
	}
	t.notices = append(t.notices, r.Notices...)
	return nil
}

func (t *transaction) load(s *shard, step *txstore.Step, e entry) (r *txstore.Record, v *view, err error) {
	value, found := e.value()
	var data []byte
	if found = found && step.Reads&txstore.Value != 0; found {
		if data, err = t.read(s, step.Name, value); err != nil {
			return nil, nil, err
		}
	}
	census := &census{dir: s.dir, now: time.Now().Round(0)} // leases go by the wall clock
	r = &txstore.Record{
		Now: census.now, Orphaned: census.orphaned,
		Value: driver.Value{Data: data, Found: found}, Receipt: value.receipt,
	}
	if step.Reads&txstore.Queue != 0 {
		if v, err = s.log.viewOf(step.Name); err != nil {
			return nil, nil, refuse(fmt.Errorf("%s: %w", s.path, err))
		}
		r.Queue = v.lend()
	}
	if step.Reads&txstore.Journal != 0 {
		r.Journal, r.JournalExpires = e.journal()
		r.Journal = bytes.Clone(r.Journal)
	}
	return r, v, nil
}

// read returns a value's data.
func (t *transaction) read(s *shard, name string, v storedValue) ([]byte, error) {
	switch v.file {
	case 0:
		return bytes.Clone(v.inline), nil
	case t.readFile:
		return t.readData, nil
	}
	data, err := s.readValueFile(v)
	if err == nil {
		t.readFile, t.readData = v.file, data
		return data, nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		if err := s.refresh(t.budget); err != nil {
			return nil, err
		}
		if now, _ := s.log.entries[name].value(); now.file != v.file {
			return nil, errAgain // replaced meanwhile
		}
	}
	return nil, refuse(err)
}

// append adds the value and the journal to a change, and writes it to the log.
func (t *transaction) append(s *shard, r *txstore.Record, change *record, grows bool) error {
	if r.Changed&txstore.Journal != 0 {
		change.edits[journalPart], grows = edit{middle: encodeJournal(r.Journal, r.JournalExpires)}, true
	}
	var replaced storedValue
	if r.Changed&txstore.Value != 0 {
		replaced, _ = s.log.entries[change.name].value()
		change.edits[valuePart] = edit{}
	}
	if r.Changed&txstore.Value != 0 && r.Value.Found {
		v := storedValue{inline: r.Value.Data}
		if t.draft != nil {
			v = t.drafted
		} else if len(v.inline) > maxInline {
			t.unwritten = v.inline
			return errAgain
		}
		v.receipt = r.Receipt
		change.edits[valuePart].middle, grows = v.encode(), true
	}
	if grows {
		if err := s.reserveRoom(); err != nil {
			return err
		}
	}
	counted, err := s.log.append(change)
	if err == nil && !counted {
		return errAgain
	}
	if r.Changed&txstore.Value != 0 && !errors.Is(err, driver.ErrRefused) {
		t.drafted.file = 0 // the log refers to it, or may
		if replaced.file != 0 {
			t.obsolete = append(t.obsolete, s.filePath(replaced.file))
		}
	}
	return err
}

func (t *transaction) sync() error {
	for _, s := range t.unsynced {
		if err := s.use(t.budget, func() error { return s.sync(t.budget) }); err != nil {
			if errors.Is(err, driver.ErrRefused) { // no longer true: the change is in the log
				err = errors.New(err.Error())
			}
			return fmt.Errorf("a change may not be on disk: %w", err)
		}
	}
	for _, path := range t.obsolete {
		_ = os.Remove(path)
	}
	return nil
}

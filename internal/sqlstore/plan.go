package sqlstore

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// guardedLease is how long at a time a holder is kept past its lease while a
// guard has it. Waiters look again when it ends.
const guardedLease = 200 * time.Millisecond

var errGuarded = errors.New("a transaction that checked this hold is still open")

// A call is a step on its way, and its result.
type call struct {
	txstore.Step
	done  bool
	pages []uint64 // that it turned out to need
	reach uint64   // see want
}

// A group is the unfinished calls on one head, in order.
type group struct {
	pager
	head      string
	reads     txstore.Parts
	calls     []*call
	needsLock bool
	depth     Depth
}

// groupCalls sorts the groups by head, the order in which everybody locks rows.
func groupCalls(calls []*call) []*group {
	byHead := make(map[string]*group, len(calls))
	groups := make([]*group, 0, len(calls))
	for _, c := range calls {
		head := queueKind + c.Name
		if c.Reads&txstore.Journal != 0 {
			head = journalKind + c.Name
		}
		g := byHead[head]
		if g == nil {
			g = &group{pager: pager{name: c.Name}, head: head}
			byHead[head], groups = g, append(groups, g)
		}
		if g.reads |= c.Reads; c.Reads&txstore.Queue == 0 {
			g.depth = DurableData // see unproven
		}
		g.calls = append(g.calls, c)
	}
	slices.SortFunc(groups, func(a, b *group) int { return strings.Compare(a.head, b.head) })
	return groups
}

// inChunks groups calls, and runs as many groups at a time as a statement takes.
func inChunks(calls []*call, run func([]*group) error) error {
	for groups := range slices.Chunk(groupCalls(calls), maxNames) {
		if err := run(groups); err != nil {
			return err
		}
	}
	return nil
}

// finish ends the first n calls.
func (g *group) finish(n int, err error) {
	for _, c := range g.calls[:n] {
		c.done, c.Err = true, err
	}
	g.calls = g.calls[n:]
}

func unfinished(groups []*group) []*group {
	return slices.DeleteFunc(groups, func(g *group) bool { return len(g.calls) == 0 })
}

// A plan is what a group's first calls make of a snapshot. Their results count
// once the creation or the change, if there is one, has been stored.
type plan struct {
	*group
	count    int
	record   *record
	creation *Creation
	change   *Change
}

// plan runs the group's calls on a snapshot. Without a head it stops after the
// first call that needs one. With guarded, the holder has to stay, and a call
// that would remove it fails.
func (g *group) plan(snap Snapshot, guarded bool) plan {
	r, err := decode(g.name, g.reads, snap)
	if err != nil {
		g.finish(len(g.calls), err)
		return plan{group: g}
	}
	head, exists := snap.Rows[g.head]
	holders := r.Queue.Holders().Count()
	if exists {
		g.serve(r, snap)
	}
	if guarded {
		for _, e := range r.Queue.Holders() {
			if e.Stub == nil && e.Expired(r.Now) {
				e.Expires = r.Now.Add(guardedLease)
			}
		}
	}
	for i, c := range g.calls {
		if i > 0 && c.Reads&txstore.Value != 0 {
			r.Value.Data = bytes.Clone(r.Value.Data) // each caller owns its bytes
		}
		if i > 0 {
			r.Journal = bytes.Clone(r.Journal)
		}
		c.Apply(&r.Record)
		if !exists && r.Changed != 0 {
			if i > 0 && g.unproven(snap) {
				return plan{group: g}
			}
			return plan{group: g, count: i + 1, record: r, creation: r.creation()}
		}
		if guarded && (r.grants > 0 || r.Queue.Holders().Count() < holders) {
			c.done, c.Err = true, errGuarded
			g.calls = slices.Delete(g.calls, i, i+1)
			return g.plan(snap, guarded)
		}
	}
	if r.damaged {
		g.finish(len(g.calls), errDamaged(g.name))
		return plan{group: g}
	} else if r.missed != nil {
		g.calls[0].want(r.missed)
		return plan{group: g}
	}
	p := plan{group: g, count: len(g.calls), record: r}
	if r.Changed != 0 || len(r.Notices) > 0 {
		p.change = r.change(head, guarded, &g.pager, snap)
	} else if g.unproven(snap) {
		return plan{group: g}
	}
	return p
}

// unproven is for calls that no change of the head follows, which would prove
// the snapshot durable. It reports whether they must wait for a deeper load,
// lest they report a value or a write that a crash then undoes.
func (g *group) unproven(snap Snapshot) bool {
	if snap.Durable || g.reads == txstore.Queue {
		return false
	}
	g.depth = DurableData
	return true
}

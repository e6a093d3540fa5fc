package sqlstore

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"

	"github.com/holdfast-lock/holdfast/internal/queue"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// A pager finds the rows that hold the pages of one long queue.
type pager struct {
	name   string
	prefix string   // of their IDs
	asked  []uint64 // the pages that the last load included, in order
}

// id has a digest for the name, which alone can fill the column.
func (p *pager) id(number uint64) string {
	if p.prefix == "" {
		p.prefix = fmt.Sprintf("%s%x:", pageKind, sha256.Sum256([]byte(p.name)))
	}
	return p.prefix + strconv.FormatUint(number, 10)
}

// ask appends the IDs of the pages that some calls are known to need.
func (p *pager) ask(ids []string, calls []*call, long bool) []string {
	p.asked = nil
	for _, c := range calls {
		if p.asked = append(p.asked, c.pages...); long && c.Place != 0 {
			p.asked = append(p.asked, queue.PageOf(c.Place))
		}
	}
	slices.Sort(p.asked)
	p.asked = slices.Compact(p.asked)
	for _, number := range p.asked {
		ids = append(ids, p.id(number))
	}
	return ids
}

// serve gives a record the pages in a snapshot, and has it note the others.
func (p *pager) serve(r *record, snap Snapshot) {
	r.Page = func(number uint64) (queue.Queue, bool) {
		claims, _ := queue.Decode(p.name, snap.Rows[p.id(number)].Data)
		if _, asked := slices.BinarySearch(p.asked, number); claims == nil {
			r.missed, r.damaged = append(r.missed, number), r.damaged || asked
		}
		return claims, claims != nil
	}
}

// want has the next load for a call include pages that it missed. Each time it
// takes in more of those behind them, so that a slow client catches up with a
// queue that moves or grows.
func (c *call) want(missed []uint64) {
	c.pages = slices.Concat(c.pages, missed)
	first, last := slices.Min(missed), slices.Max(missed)
	for i := range c.reach {
		c.pages = append(c.pages, first+1+i, last+1+i)
	}
	c.reach = min(4*c.reach+2, maxNames)
}

// store adds the pages that differ from a snapshot to a change.
func (p *pager) store(pages []txstore.Page, snap Snapshot, c *Change) {
	for _, page := range pages {
		id := p.id(page.Number)
		old, exists := snap.Rows[id]
		if data, _ := page.Claims.AppendBinary(nil); data == nil {
			c.Delete = append(c.Delete, id)
		} else if !bytes.Equal(data, old.Data) {
			c.Put, c.Inserts = append(c.Put, Row{ID: id, Data: data}), c.Inserts || !exists
		}
	}
}

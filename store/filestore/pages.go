package filestore

import (
	"bytes"
	"maps"
	"slices"

	"github.com/holdfast-lock/holdfast/internal/queue"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// pages are the parts of a long queue that its stubs stand for.
type pages struct {
	data map[uint64][]byte
	size int
}

func (ps *pages) apply(changes []page) {
	for _, p := range changes {
		if ps.data == nil {
			ps.data = map[uint64][]byte{}
		}
		ps.size += len(p.data) - len(ps.data[p.number])
		if delete(ps.data, p.number); len(p.data) > 0 {
			ps.data[p.number] = bytes.Clone(p.data) // or it would keep its whole record in memory
		}
	}
}

// all returns the pages in order.
func (ps *pages) all() (all []page) {
	for _, number := range slices.Sorted(maps.Keys(ps.data)) {
		all = append(all, page{number, ps.data[number]})
	}
	return all
}

// changes encodes those of some pages that differ from what is stored.
func (ps *pages) changes(folded []txstore.Page) (changes []page) {
	for _, p := range folded {
		if data, _ := p.Claims.AppendBinary(nil); !bytes.Equal(data, ps.data[p.Number]) {
			changes = append(changes, page{p.Number, data})
		}
	}
	return changes
}

// A pageReader decodes pages for one step.
type pageReader struct {
	name    string
	stored  pages
	damaged bool // a page that a stub stands for is missing, or holds no claims
}

func (r *pageReader) read(number uint64) (queue.Queue, bool) {
	claims, _ := queue.Decode(r.name, r.stored.data[number])
	r.damaged = r.damaged || claims == nil
	return claims, claims != nil
}

package redisstore

import (
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
)

// A kind tells lua/calls.lua what a call is.
type kind byte

const (
	kindTry      kind = 't'
	kindWait     kind = 'w'
	kindTryLoad  kind = 'T' // further key: the value
	kindWaitLoad kind = 'W'
	kindRenew    kind = 'n' // further argument: the token
	kindRelease  kind = 'r'
	kindLeave    kind = 'q' // a release without a token
	kindWrite    kind = 'c' // further keys: the value, the receipt; further argument: the data
	kindRead     kind = 'g'
	kindInspect  kind = 'i'
	kindHolders  kind = 'h' // lists them from the given member on
	kindFind     kind = 'f' // settles the queue, and looks for a claim
	kindBreak    kind = 'b'
	kindBreakNow kind = 'B'
	kindSwap     kind = 's' // further arguments: the next journal, how long to keep it
)

// A call is one method of the store on its way through the script.
type call struct {
	kind        kind
	shard       *shard
	key         string
	queue       text
	argument    text
	furtherKeys []string
	furtherArgs []any

	plain    bool          // an acquire that lua/quick.lua may grant
	confirm  bool          // its result counts only once the replicas have it
	lease    time.Duration // that it puts to use, tickets aside
	size     int           // of the big value that it writes
	id       string        // of its claim
	template *template     // which makes its argument of the ID
	token    uint64        // of the claim that it renews

	node *header // what the shard's Cluster node knows, once the script has asked

	deadline  time.Time
	reply     any
	err       error
	unsettled bool // grants are still due on the name
}

// A text is a key or an argument whose memory the next call uses again.
type text []byte

func (t text) add(parts ...string) text {
	for _, part := range parts {
		t = append(t, part...)
	}
	return t
}

// MarshalBinary lets go-redis send the text.
func (t *text) MarshalBinary() ([]byte, error) { return *t, nil }

func (c *call) carriesValue() bool { return c.kind == kindRead || len(c.furtherKeys) > 0 }

func (c *call) isRelease() bool { return c.kind == kindRelease || c.kind == kindLeave }

// newCall returns a call on a name's lock.
func (s *Store) newCall(k kind, name string, argument ...string) *call {
	c := spareCalls.Get().(*call)
	c.kind, c.key, c.queue, c.argument = k, s.prefix+name, s.appendCompanion(c.queue, queueKey, name), c.argument.add(argument...)
	c.shard = s.shardOf(c.key)
	return c
}

var spareCalls = sync.Pool{New: func() any { return new(call) }}

// recycle is for a call that has succeeded: one that failed may still be on its way.
func (c *call) recycle() {
	*c = call{queue: c.queue[:0], argument: c.argument[:0]}
	spareCalls.Put(c)
}

func (s *Store) claimCall(k kind, claim *driver.Claim) *call {
	c := s.newCall(k, claim.Name)
	c.id, c.template, c.confirm = claim.ID, s.templateFor(claim), true
	if !claim.Ticket {
		c.lease = claim.Lease
	}
	return c
}

package driver

import (
	"math"
	"time"
)

// Limits with a name of their own. Any other makes a semaphore.
const (
	Exclusive = 1
	Shared    = math.MaxInt32
)

// A Claim is one place in the queue of a name: a holder or a waiter.
type Claim struct {
	Name   string // 1 to 512 bytes of UTF-8 without control characters
	ID     string // random; at most 32 ASCII letters and digits
	Limit  int    // the most holders that this claim tolerates, itself included
	Lease  time.Duration
	Ticket bool // outlives its owner: the lease alone decides, on every store
	Label  string
	Owner  Owner
	Holds  []Ref // the exclusive locks that the caller held when it queued

	// The store sets the rest.

	Token   uint64    // 0 until granted; larger than all earlier tokens of the name, and below 2^53
	Since   time.Time // when it was granted or, for a waiter, queued
	Expires time.Time // zero where no lease applies
	Broken  bool      // see [Store.Break]
	// Place lets a store find the claim in a long queue without a search. It
	// never changes, and 0 means unknown. A caller passes back the one that it
	// was given, or 0; with any other the claim may not be found.
	Place uint64
}

// An Owner is the process behind a claim.
type Owner struct {
	Client  string // whom to send events; random, spelt as a claim's ID
	Host    string
	PID     int
	Witness string // path of the file that the owner keeps locked while it lives, if any
}

// A Ref points to a granted claim.
type Ref struct {
	Name  string
	ID    string
	Token uint64
}

// A Request asks for a lock.
type Request struct {
	Claim Claim
	// Wait lets the claim queue. Without it, a claim that cannot be granted at
	// once is not stored.
	Wait bool
	// First promises that no copy of this request was sent before, so that the
	// store need not look for the claim.
	First bool
	// Load asks for the name's value along with a grant.
	Load bool
	// Key is where the value lives, on a store with [Traits.ValueKeys].
	// Empty means the store's own place for it.
	Key string
}

// BusyWaiters is how many waiters a [Reply] names at most.
const BusyWaiters = 8

// A Reply answers a [Request].
type Reply struct {
	Token uint64  // 0 unless granted
	Place uint64  // as in [Claim]
	Value Value   // with a grant, if asked for
	Busy  *Status // what is in the way, if the claim was neither granted nor allowed to wait
}

// A Standing is what a renewal found.
type Standing struct {
	Live   bool   // the claim is in the queue
	Token  uint64 // 0 while it waits
	Broken bool
	// Err says that this claim could not be reached though others could, as when
	// one node of a cluster is down. The other fields then mean nothing.
	Err error
}

// A Status is the queue of a name at one moment.
type Status struct {
	Name    string
	Now     time.Time // the store's clock
	Holders []Claim
	Waiters []Claim // in order, from the first; perhaps not all
	Waiting int     // how many wait in all
	Foreign *Foreign
	// Pause is how much longer the store grants nothing, because it has lost
	// data and earlier holders may yet put their claims back.
	Pause time.Duration
}

// A Foreign key is another tool's lock on the same name.
type Foreign struct {
	ID      string    // a fingerprint, which differs for the next holder
	Kind    string    // the key's type
	Expires time.Time // zero if never
}

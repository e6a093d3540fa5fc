// Package driver is the contract between package holdfast and a store.
//
// Each name has a queue of claims. A claim is granted when fewer live claims
// are ahead of it than the smallest limit among them and itself. A store keeps
// those queues, on its own clock; package holdfast does the waiting, renewing
// and retrying. Package drivertest checks a store against this contract.
package driver

import (
	"context"
	"errors"
	"time"
)

// A Store keeps queues of claims, and a value and a journal beside each.
// It is safe for concurrent use, by any number of clients.
//
// Every call on a name is atomic, and first settles the queue: it drops the
// claims whose lease has ended, grants those that the rule now admits, and
// sends an [Event] for each such grant. Only a renewal in a long queue may
// leave that to the next call.
//
// A call that fails may still have taken effect, or do so later, unless its
// error is [ErrRefused] or [ErrInvalid]. Every call is therefore safe to
// repeat. Repeating is the caller's business: a store must not send a Commit
// twice, because only the caller can then tell "released" from "lost".
//
// Calls other than Names and Watch give up after [Timeout], or [ValueTimeout]
// if they carry a value, even when their context has no deadline. Time spent
// behind other calls that the server does answer need not count.
type Store interface {
	// Acquire puts a claim at the end of its queue. If the claim is there
	// already, it renews the claim and reports its standing.
	Acquire(ctx context.Context, r Request) (Reply, error)

	// Renew starts the lease of each claim afresh, and reports the standings in
	// the same order. It takes over Lease and Ticket from the given claim, but
	// leaves a ticket alone when the given claim is none, and never extends a
	// broken claim. A given token other than 0 must match.
	//
	// Renew creates no claim. The one exception is a store that knows it has
	// lost data: while it pauses, it may put back a granted claim from before.
	// Renewals must not queue behind other calls, which may hang.
	Renew(ctx context.Context, claims []Claim) ([]Standing, error)

	// Commit writes the value under a claim, removes the claim, or both.
	Commit(ctx context.Context, c Commit) (Outcome, error)

	// Read returns a name's value. Key is as in [Request].
	Read(ctx context.Context, name, key string) (Value, error)

	// Inspect returns all holders of a name, and its first maxWaiters waiters.
	// It may take more than one step to list a crowd of holders.
	Inspect(ctx context.Context, name string, maxWaiters int) (Status, error)

	// Break marks a claim as broken and sends its owner an event. The claim
	// can no longer write, and ends with its current lease, on a store without
	// leases too. With now, Break removes the claim instead; id may then also
	// be that of a [Foreign] key. It reports whether id was there. Place is as in [Claim].
	Break(ctx context.Context, name, id string, place uint64, now bool) (found bool, err error)

	// Swap replaces a name's journal by next if it equals prev, to be kept for
	// the given time, and returns the journal as it then stands. A missing
	// journal equals an empty one. An empty next only reads.
	Swap(ctx context.Context, name string, prev, next []byte, keep time.Duration) (Journal, error)

	// Names lists the names that start with prefix and have what is asked for,
	// in any order. It may repeat a name, or include one that just lapsed.
	Names(ctx context.Context, prefix string, with Content) ([]string, error)

	// Watch delivers the events for one client's claims until ctx ends, and
	// reconnects as needed. Each time it starts to listen, it delivers the zero
	// Event. Events may be lost. Notify is quick, never calls the store, and
	// may be called from any goroutine.
	//
	// A client watches only while it waits, or holds for more than a moment.
	Watch(ctx context.Context, client string, notify func(Event))

	// Traits says how this store differs from others. It does no I/O.
	Traits() Traits

	// Close frees what the store opened itself. A store that borrowed its
	// connection, or needs none, stays usable.
	Close() error
}

// Bounds on one call to a store.
const (
	Timeout      = 2 * time.Second
	ValueTimeout = 10 * time.Second
)

// MaxValue is the size in bytes of the largest value on any store.
const MaxValue = 16 << 20

// Errors that a store wraps when it is certain that the call changed nothing
// and that repeating it would not help.
var (
	// ErrRefused blames the store: a newer format, a wrong password, an unsafe
	// setting, a full disk.
	ErrRefused = errors.New("refused")
	// ErrInvalid blames the caller: a bad name, option or URL.
	ErrInvalid = errors.New("invalid argument")
)

// Traits are the ways in which stores differ.
type Traits struct {
	// InProcess says that the store dies with this process, so that claims
	// need no witness.
	InProcess bool
	// WitnessDir, if set, is where clients keep their witnesses, and makes
	// those the whole truth: a claim lives exactly as long as its witness is
	// there and locked. Only tickets and broken claims then have a lease.
	WitnessDir string
	// ValueKeys says that a value can live at a key of the user's choice.
	ValueKeys bool
	// MaxValue is the size in bytes of the largest value.
	MaxValue int
}

// Content selects the names that [Store.Names] lists.
type Content int

// What a name can have.
const (
	Claims Content = iota
	Journals
)

// An Event tells a client that a claim has changed. With a token it is a
// grant, which the client believes. Without one it asks the client to renew
// the claim and see, and without an ID to renew all its claims.
type Event struct {
	ID    string
	Token uint64
}

// A Journal is a small record about a name, such as the last runs of a job.
// The store does not look into it.
type Journal struct {
	Data []byte
	Now  time.Time // the store's clock
}

// An Examiner is a store that can check whether its server is set up safely.
type Examiner interface {
	Examine(ctx context.Context) ([]Finding, error)
}

// A Finding is the result of one such check.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Detail   string   `json:"detail"`
	Fix      string   `json:"fix,omitempty"`
}

// Severity grades a [Finding].
type Severity string

// The grades of a [Finding].
const (
	Fine    Severity = "ok"
	Warning Severity = "warning" // locks are safe, but something is lost or unknown
	Unsafe  Severity = "unsafe"  // two holders or a lost write are possible
)

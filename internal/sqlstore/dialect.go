package sqlstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// A Dialect runs the store's few operations on one kind of database. All data
// is in one table of [Row]s. Writes are durable on return unless they are lazy.
type Dialect interface {
	// Check looks at the server before its first use. It returns the size of
	// the largest row that the server takes.
	Check(ctx context.Context) (maxData int, err error)

	// Install creates the table. Any number of clients may try at once.
	Install(ctx context.Context) error

	// Load reads rows as of one moment.
	Load(ctx context.Context, ids []string, depth Depth) (Snapshot, error)

	// Create inserts rows where there are none. They come sorted by ID.
	Create(ctx context.Context, rows []*Creation) error

	// Save makes each change atomically if its conditions hold, without ever
	// waiting for a guard. One change's failure may leave others undone.
	Save(ctx context.Context, changes []*Change) error

	// Lock runs a transaction. It locks the heads, which come sorted, and then
	// their token rows unless a guard has them; loads the ids; and makes all
	// the changes that decide returns. The server must end the transaction if
	// the client falls silent for a second, or a frozen client would block
	// these names for good. It may give up on a head, as if that were gone.
	Lock(ctx context.Context, heads, ids []string, decide func(Snapshot) []*Change) error

	// List returns at most limit IDs that start with prefix, of those rows
	// that have expired or of those that have not.
	List(ctx context.Context, prefix string, expired bool, limit int) ([]string, error)
}

// Errors that a [Dialect] wraps.
var (
	ErrNoTable = errors.New("the table holdfast is missing")
	// ErrConflict says that another transaction was in the way, and that
	// nothing was changed beyond what is marked as done.
	ErrConflict = errors.New("conflict with another transaction")
)

// A Row is one row of the table.
type Row struct {
	ID      string
	Version int64 // random, and new with each write
	Token   int64
	Expires int64 // microseconds since 1970
	Data    []byte
}

// A Depth is how much a load must find out.
type Depth int

// Each depth is dearer than the one before.
const (
	Versions    Depth = iota // leaves out the data
	Data                     // may show a commit that is not on disk yet, as InnoDB does
	DurableData              // shows nothing that a crash can undo
)

// A Snapshot is some rows at one moment.
type Snapshot struct {
	Now     time.Time // the database's clock
	Rows    map[string]Row
	Durable bool            // as with [DurableData]
	Locked  map[string]bool // the rows that [Dialect.Lock] got
}

// A Creation is a new head, and for a queue its token row.
//
// The token comes from a counter that all names share. It must be drawn after
// the head is inserted: a token drawn before could be overtaken by a whole
// acquire and release of the same name, which leaves no trace.
type Creation struct {
	ID      string
	Version int64         // of both rows
	Keep    time.Duration // the head expires this long after the database's now
	Data    []byte
	TokenID string // empty if there is no token row
	Holder  []byte // the token row's data

	// The dialect sets the rest.

	Done  bool
	Token int64 // may be left 0, and is then read back
}

// A Change rewrites the rows of one name. Its head is the queue or the journal
// row, whose version stands for all of them.
type Change struct {
	Head    string
	Version int64 // the head must still have it
	// AsCreated adds that the head must not have expired, and says that the change
	// only drops it and its token row, which has the same version.
	AsCreated bool
	TokenID   string // the token row if it changes; no guard may have it
	Put       []Row  // starts with the head, unless that is deleted
	Delete    []string
	Inserts   bool // some of Put are new rows
	// Grants is how many tokens the name has counted up on its own. The shared
	// counter must keep ahead of them, for the day that the rows are gone.
	Grants  int
	Lazy    bool             // a crash may undo it
	Notices []txstore.Notice // for other processes, after the commit

	// [Dialect.Save] sets the rest.

	Done      bool
	NeedsLock bool // only [Dialect.Lock] can make it
}

// OnlyDrops reports whether the change does nothing but delete its head, and
// its token row if it has one.
func (c *Change) OnlyDrops() bool {
	return len(c.Put) == 0 && c.Grants == 0 && !slices.ContainsFunc(c.Delete, func(id string) bool { return id != c.Head && id != c.TokenID })
}

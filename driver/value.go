package driver

// A Value is the data that a name guards. Values never expire.
type Value struct {
	Data  []byte
	Found bool
	// Epoch changes whenever the store may have lost data. It is 0 on a store
	// that never does.
	Epoch uint64
}

// A Commit writes under a claim, removes it, or does both in one atomic step.
//
// A write needs a granted, exclusive, unbroken claim with this ID and Token.
// A release needs only the ID, and happens even if the write is refused.
type Commit struct {
	Ref
	Place   uint64 // as in [Claim]
	Write   *Write
	Release bool
}

// A Write replaces or deletes a value. It is durable once it is [Done].
//
// Beside each value the store keeps a receipt: the token and Seq of the last
// write. That tells a repeated Commit whether its first copy landed.
type Write struct {
	Data   []byte
	Delete bool   // removes the receipt too, at the latest a while later
	Key    string // as in [Request]
	// Seq counts the writes of one claim from 1. While the claim lives, a write
	// that is no later than its last one is Done and changes nothing.
	Seq uint64
	// Epoch is that of the value which the writer last read, or 0. A write from
	// another epoch is refused.
	Epoch uint64
}

// An Outcome is the result of a [Commit].
type Outcome int

const (
	// Done means that the write has landed, now or through an earlier copy of
	// the call; or, without a write, that the claim was there.
	Done Outcome = iota + 1
	// Denied means that this call wrote nothing, and that no earlier copy did:
	// the claim is there but may not write, or the receipt is an older one.
	Denied
	// Gone means that this call wrote nothing because the claim is not there,
	// and that nothing shows whether an earlier copy did.
	Gone
)

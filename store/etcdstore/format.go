package etcdstore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

const format = "1"

// nameEnd cannot occur in a name, so the claims of "a" and "a/b" stay apart.
const nameEnd = "\x00"

// keys is the prefix of a store's keys.
type keys string

func (k keys) format() string              { return string(k) + "format" }
func (k keys) claimArea() string           { return string(k) + "claims/" }
func (k keys) claims(name string) string   { return k.claimArea() + name + nameEnd }
func (k keys) events(client string) string { return string(k) + "events/" + client + "/" }
func (k keys) event(c *claim) string       { return k.events(c.Owner.Client) + c.ID + "/" + c.Name }
func (k keys) value(name string) string    { return string(k) + "values/" + name }
func (k keys) receipt(name string) string  { return string(k) + "receipts/" + name }
func (k keys) journal(name string) string  { return string(k) + "journals/" + name }

// A claim's place is its key's slot plus one. Readers have slots of their own,
// so that the claims with a limit can be read without them.
const readerMark, readerBit = "s", 1 << 62

func (k keys) claim(name string, place uint64) string {
	if place&readerBit != 0 {
		return k.claims(name) + readerMark + strconv.FormatUint(place-readerBit-1, 10)
	}
	return k.claims(name) + strconv.FormatUint(place-1, 10)
}

func placeOf(kv *mvccpb.KeyValue) uint64 {
	digits, reader := bytes.CutPrefix(kv.Key[bytes.LastIndex(kv.Key, []byte(nameEnd))+1:], []byte(readerMark))
	slot, _ := strconv.ParseUint(string(digits), 10, 64)
	if reader {
		slot |= readerBit
	}
	return slot + 1
}

// A token is the revision of its grant, followed by the grant's number within
// that transaction. The revision is not known until the transaction is over, so
// the key that it writes holds just the number.
const grantBits = 6

func fullToken(token uint64, revision int64) uint64 {
	if token != 0 && token < 1<<grantBits {
		token += uint64(revision) << grantBits
	}
	return token
}

// A claim is an entry of a queue, and what etcd knows about its key.
type claim struct {
	queue.Entry
	key       string
	rank      byte // orders the claims that one transaction created
	announced bool // an event key may be there for it
	modified  int64
	lease     clientv3.LeaseID
}

const announcedBit = 0x80

func (c *claim) encode() string {
	e := c.Entry
	e.Expires, e.Place = time.Time{}, 0 // the key and its lease say those
	first := c.rank
	if c.announced {
		first |= announcedBit
	}
	data, _ := queue.Queue{&e}.AppendBinary(append(make([]byte, 0, 256), first))
	return string(data)
}

func rankOf(kv *mvccpb.KeyValue) byte {
	if len(kv.Value) == 0 {
		return 0
	}
	return kv.Value[0] &^ announcedBit
}

// decodeClaims sorts the keys, and returns their queue. Two copies of one request can each
// store their claim, and then the later one is returned as surplus.
func decodeClaims(name string, kvs []*mvccpb.KeyValue) (claims, surplus []claim, err error) {
	slices.SortFunc(kvs, func(a, b *mvccpb.KeyValue) int {
		return cmp.Or(cmp.Compare(a.CreateRevision, b.CreateRevision), cmp.Compare(rankOf(a), rankOf(b)))
	})
	claims = make([]claim, len(kvs))
	for i, kv := range kvs {
		q, err := queue.Decode(name, kv.Value[min(1, len(kv.Value)):])
		if err != nil || len(q) != 1 {
			return nil, nil, fmt.Errorf("etcd store %w: the key %q holds no claim", driver.ErrRefused, kv.Key)
		}
		claims[i] = claim{
			Entry: *q[0], key: string(kv.Key), rank: rankOf(kv), announced: kv.Value[0]&announcedBit != 0,
			modified: kv.ModRevision, lease: clientv3.LeaseID(kv.Lease),
		}
		claims[i].Token, claims[i].Place = fullToken(q[0].Token, kv.ModRevision), placeOf(kv)
	}
	seen := make(map[string]bool, len(claims))
	claims = slices.DeleteFunc(claims, func(c claim) bool {
		repeated := seen[c.ID]
		if seen[c.ID] = true; repeated {
			surplus = append(surplus, c)
		}
		return repeated
	})
	return claims, surplus, nil
}

func encodeReceipt(w txstore.WriteID) string {
	return string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, w.Token), w.Seq))
}

func decodeReceipt(data []byte) (w txstore.WriteID) {
	_ = binary.Read(bytes.NewReader(data), binary.BigEndian, &w) // a missing one is zero
	return w
}

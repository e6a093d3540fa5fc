package queue_test

import (
	"cmp"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
)

// encodedSample is sampleQueue in format 1. It must never change.
const (
	encodedHolder = "\x03\x02id\x01\x07\x05läbl\x01c\x04host\x2a\x02/w\x09\x0a\x0b\x0c\x01\x01n\x01i\x0d"
	encodedWaiter = "\x00\x01b\xff\xff\xff\xff\x07\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	encodedPlaced = "\x04\x21\x01c\x02\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	encodedStub   = "\x0d\x40\x1f\x03\x01\x0b\x0c\x01\x02/w"
	encodedSample = encodedHolder + encodedWaiter + encodedPlaced + encodedStub
)

func sampleQueue() queue.Queue {
	return queue.Queue{
		{Seq: 12, Claim: driver.Claim{
			Name: "name", ID: "id", Limit: driver.Exclusive, Lease: 7, Ticket: true, Label: "läbl",
			Owner: driver.Owner{Client: "c", Host: "host", PID: 42, Witness: "/w"},
			Holds: []driver.Ref{{Name: "n", ID: "i", Token: 13}},
			Token: 9, Since: time.Unix(0, 10), Expires: time.Unix(0, 11), Broken: true,
		}},
		{Claim: driver.Claim{Name: "name", ID: "b", Limit: driver.Shared}},
		{Claim: driver.Claim{Name: "name", ID: "c", Limit: 2, Place: 33}},
		{
			Claim: driver.Claim{Name: "name", Limit: 3, Ticket: true, Token: 1, Expires: time.Unix(0, 11), Place: 64},
			Stub:  &queue.Stub{Count: 31, Until: time.Unix(0, 12), Witnesses: []string{"/w"}},
		},
	}
}

func TestEncodingIsFormat1(t *testing.T) {
	if data, _ := sampleQueue().AppendBinary([]byte("x")); string(data) != "x"+encodedSample {
		t.Errorf("encoded as %q", data)
	}
	if q, err := queue.Decode("name", []byte(encodedSample)); err != nil || !reflect.DeepEqual(q, sampleQueue()) {
		t.Errorf("decoded as %v, %v", q, err)
	}
}

// A field that is added to a claim fails here until the sample, and with it
// the encoding, covers it.
func TestEncodingSampleSetsEveryField(t *testing.T) {
	set := map[string]bool{}
	for _, e := range sampleQueue() {
		for _, v := range []reflect.Value{reflect.ValueOf(*e), reflect.ValueOf(e.Claim), reflect.ValueOf(e.Owner), reflect.ValueOf(*cmp.Or(e.Stub, new(queue.Stub)))} {
			for field, value := range v.Fields() {
				name := v.Type().Name() + "." + field.Name
				set[name] = set[name] || !value.IsZero()
			}
		}
	}
	for name, covered := range set {
		if !covered {
			t.Errorf("the sample leaves out %s", name)
		}
	}
}

func TestEmptyQueueIsNoBytes(t *testing.T) {
	data, _ := queue.Queue{}.AppendBinary(nil)
	if q, err := queue.Decode("name", data); len(data) != 0 || len(q) != 0 || err != nil {
		t.Errorf("got %q, %v, %v", data, q, err)
	}
}

func TestDecodeRefusesDamage(t *testing.T) {
	damaged := []string{encodedSample + "\x00", "\x00", "\x00\xff\xff\xff\xff\xff\xff\xff\xff\x7f"}
	for n := 1; n < len(encodedHolder); n++ {
		damaged = append(damaged, encodedSample[:n])
	}
	for _, data := range damaged {
		if _, err := queue.Decode("name", []byte(data)); !errors.Is(err, queue.ErrDamaged) {
			t.Errorf("Decode(%q) = %v", data, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(encodedSample))
	f.Fuzz(func(t *testing.T, data []byte) {
		q, err := queue.Decode("name", data)
		if err != nil {
			return
		}
		data, _ = q.AppendBinary(nil)
		if again, err := queue.Decode("name", data); err != nil || !reflect.DeepEqual(q, again) {
			t.Errorf("%v came back as %v, %v", q, again, err)
		}
	})
}

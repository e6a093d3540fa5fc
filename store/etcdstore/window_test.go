package etcdstore

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

// crowd adds n claims to the queue of "name", and returns the whole queue.
func (b bed) crowd(n, limit int) (line []driver.Claim) {
	calls := make([]*call, n)
	for i := range calls {
		calls[i] = acquireCall(limited(limit))
	}
	must(b, b.store.send(b.Context(), calls, nil))
	claims, _, err := decodeClaims("name", b.get(b.store.keys.claims("name"), clientv3.WithPrefix()).Kvs)
	must(b, err)
	for _, c := range claims {
		line = append(line, c.Claim)
	}
	return line
}

func limited(limit int) driver.Claim {
	c := newClaim("name")
	c.Limit = limit
	return c
}

func (b bed) join(s *Store, limit int) driver.Claim {
	c := limited(limit)
	reply, err := s.Acquire(b.Context(), driver.Request{Claim: c, Wait: true, First: true})
	must(b, err)
	c.Token, c.Place = reply.Token, reply.Place
	return c
}

func keysIn(replies []*pb.ResponseOp) (n int) {
	for _, r := range replies {
		if kvs := r.GetResponseRange().GetKvs(); len(kvs) > 0 && kvs[0].Value != nil {
			n += len(kvs)
		}
		n += keysIn(r.GetResponseTxn().GetResponses())
	}
	return n
}

// counted returns another store, which counts the claims that it reads.
func (b bed) counted(read *int) *Store {
	count := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, o ...grpc.CallOption) error {
		err := invoke(ctx, method, request, reply, conn, o...)
		if txn, ok := reply.(*pb.TxnResponse); ok {
			*read += keysIn(txn.Responses)
		}
		return err
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{b.addr}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(count)}})
	must(b, err)
	b.Cleanup(func() { _ = client.Close() })
	return New(client, Prefix(string(b.store.keys)))
}

func handOverReadsLittleOfALongQueue(b bed) {
	const length, turns = 600, 30
	read := 0
	s, line := b.counted(&read), b.crowd(length, driver.Exclusive)
	for i, c := range line[:turns] {
		commit(b, s, c, nil)
		b.join(s, driver.Exclusive)
		_, err := s.Renew(b.Context(), line[length-1-i:length-i])
		must(b, err)
	}
	if read < length || read > length+turns*length/10 || b.stored(line[turns]).Token == 0 {
		b.Errorf("%d turns read %d keys, and left the next claim as %+v", turns, read, b.stored(line[turns]))
	}
}

func readersReadLittleOfACrowd(b bed) {
	const length, turns = 600, 30
	read := 0
	s, writer := b.counted(&read), b.join(b.store, driver.Exclusive)
	line := b.crowd(length, driver.Shared)
	commit(b, s, writer, nil)
	if read > 3*length || b.stored(line[length]).Token == 0 {
		b.Errorf("admitting them read %d keys, and left the last as %+v", read, b.stored(line[length]))
	}
	read = 0
	for i, c := range line[1 : 1+turns] {
		if i == turns/2 {
			b.join(s, driver.Exclusive)
		}
		commit(b, s, c, nil)
		if reader := b.join(s, driver.Shared); (reader.Token != 0) != (i < turns/2) {
			b.Fatalf("reader %d has token %d", i, reader.Token)
		}
	}
	if read > turns*length/10 {
		b.Errorf("%d turns read %d keys", turns, read)
	}
}

func staleWindowAdmitsNoReader(b bed) {
	b.crowd(2*longQueue, driver.Shared)
	reader := limited(driver.Shared)
	first := capture(func(calls txstore.Calls) {
		_, _ = calls.Acquire(b.Context(), driver.Request{Claim: reader, Wait: true, First: true})
	})
	b.late(first, func() { b.join(b.another(), driver.Exclusive) })
	if b.stored(reader).Token != 0 {
		b.Error("a reader passed a writer")
	}
}

// A seat that a later claim has taken over is no part of the front.
func oldLineGrantsInOrder(b bed) {
	line, other := b.crowd(2*longQueue, driver.Exclusive), b.another()
	_, err := other.Inspect(b.Context(), "name", len(line))
	must(b, err)
	for _, c := range line[1:maxFront] {
		commit(b, b.store, c, nil)
	}
	late := claim{key: b.store.keys.claim("name", line[1].Place)}
	late.Claim = newClaim("name")
	_, err = b.client.Put(b.Context(), late.key, late.encode())
	must(b, err)

	commit(b, other, line[0], nil)
	if tokens := []uint64{b.stored(line[maxFront]).Token, b.stored(late.Claim).Token}; slices.Index(tokens, 0) != 1 {
		b.Errorf("the next claim and the last have the tokens %v", tokens)
	}
}

package etcdstore

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/holdfast-lock/holdfast/driver"
)

// crowd adds n claims to the queue of "name", and returns the whole queue.
func (b bed) crowd(n int) (line []driver.Claim) {
	calls := make([]*call, n)
	for i := range calls {
		calls[i] = acquireCall(newClaim("name"))
	}
	must(b, b.store.send(b.Context(), calls, nil))
	claims, _, err := decodeClaims("name", b.get(b.store.keys.claims("name"), clientv3.WithPrefix()).Kvs)
	must(b, err)
	for _, c := range claims {
		line = append(line, c.Claim)
	}
	return line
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

func handOverReadsLittleOfALongQueue(b bed) {
	const length, turns = 600, 30
	read := 0
	count := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, o ...grpc.CallOption) error {
		err := invoke(ctx, method, request, reply, conn, o...)
		if txn, ok := reply.(*pb.TxnResponse); ok {
			read += keysIn(txn.Responses)
		}
		return err
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{b.addr}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(count)}})
	must(b, err)
	defer client.Close()
	s, line := New(client, Prefix(string(b.store.keys))), b.crowd(length)
	for i, c := range line[:turns] {
		commit(b, s, c, nil)
		_, err := s.Acquire(b.Context(), driver.Request{Claim: newClaim("name"), Wait: true, First: true})
		must(b, err)
		_, err = s.Renew(b.Context(), line[length-1-i:length-i])
		must(b, err)
	}
	if read < length || read > length+turns*length/10 || b.stored(line[turns]).Token == 0 {
		b.Errorf("%d turns read %d keys, and left the next claim as %+v", turns, read, b.stored(line[turns]))
	}
}

// A seat that a later claim has taken over is no part of the front.
func oldLineGrantsInOrder(b bed) {
	line, other := b.crowd(2*longQueue), b.another()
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

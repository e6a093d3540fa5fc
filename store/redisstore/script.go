package redisstore

import (
	"context"
	"embed"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/batch"
	"github.com/holdfast-lock/holdfast/internal/txstore"
)

//go:embed lua/*.lua
var luaFiles embed.FS

func lua(names ...string) string {
	var source strings.Builder
	for _, name := range names {
		text, _ := luaFiles.ReadFile("lua/" + name + ".lua")
		source.Write(text)
	}
	return source.String()
}

type script struct{ source, hash string }

// newScript returns a script that only the users of one state share, so that the
// first of them to call a restarted server finds it missing.
func (s *Store) newScript() script {
	db := 0
	if client, ok := s.client.(*redis.Client); ok {
		db = client.Options().DB
	}
	source := fmt.Sprintf("%s-- %d %x\n", lua("quick", "common", "claim", "epoch", "queue", "calls"), db, s.prefix)
	return script{source, redis.NewScript(source).Hash()}
}

// maxRun is the most calls in one run of the script. Their count travels in a byte.
const maxRun = batch.Size

// once is a command that go-redis must not send a second time by itself.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// A run is one run of the script, on one shard.
type run struct {
	shard *shard
	calls []*call // plain releases, then plain acquires, then the rest
	sent  time.Time
	known *memory
	node  header // what the slot's node knows, if it was asked

	releases, acquires int
	template           *template     // of the plain acquires
	lease              time.Duration // the longest short one, which the check records
	confirm            bool          // some call needs the replicas
	anchor             bool          // the slot speaks for its node
	checked            bool          // the script must check the server

	cmd     *redis.Cmd
	found   *memory // by the script's check, if it made one
	notices []txstore.Notice
}

// appendRuns divides calls on one shard so that no run blocks the server for long.
func appendRuns(runs []*run, calls []*call, now time.Time) []*run {
	const dear = 5 // a call that goes through the queue, against one that does not
	contended := calls[0].shard.contended.Load()
	first, cost := 0, 0
	for i, c := range calls {
		if cost >= maxRun {
			runs, first, cost = append(runs, newRun(calls[first:i], now)), i, 0
		}
		loneHolder := c.token != 0 && c.template.of.Limit == driver.Exclusive
		if c.kind == kindHolders {
			cost += maxRun
		} else if loneHolder || !contended && (c.plain || c.isRelease()) {
			cost++
		} else {
			cost += dear
		}
	}
	return append(runs, newRun(calls[first:], now))
}

func newRun(calls []*call, now time.Time) *run {
	sh := calls[0].shard
	r := &run{shard: sh, sent: now, known: sh.memory.Load(), calls: make([]*call, len(calls))}
	for _, c := range calls {
		switch {
		case c.isRelease():
			r.releases++
		case c.plain && (r.template == nil || r.isPlain(c)):
			r.acquires, r.template = r.acquires+1, c.template
		}
		if c.lease <= longLease {
			r.lease = max(r.lease, c.lease)
		} else {
			r.checked = true // so that this client hears of its own long lease
		}
		if c.node != nil {
			r.node = *c.node
		}
		r.confirm = r.confirm || c.confirm
	}
	next := [...]int{0, r.releases, r.releases + r.acquires}
	for _, c := range calls {
		sort := 2
		if c.isRelease() {
			sort = 0
		} else if r.isPlain(c) {
			sort = 1
		}
		r.calls[next[sort]] = c
		next[sort]++
	}
	r.checked = r.checked || r.known.epoch == 0 || r.releases < len(calls) && r.known.due(now, r.lease)
	return r
}

// isPlain reports whether lua/quick.lua may grant the call along with the run's others.
func (r *run) isPlain(c *call) bool {
	return c.plain && (c.template == r.template || c.template.after == r.template.after && len(c.id) == len(r.template.of.ID))
}

// command builds the call of the script that lua/quick.lua describes. Strings go
// in as pointers, which spares an allocation for each.
func (s *Store) command(ctx context.Context, r *run, withSource bool) redis.Cmder {
	args := make([]any, 3, 14+3*len(r.calls))
	args[0], args[1] = "evalsha", &s.script.hash
	if withSource { // the server may have restarted a moment ago
		args[0], args[1], r.checked = "eval", &s.script.source, true
	}
	args = append(args, &r.shard.stateKey, &r.shard.freshKey)
	for _, c := range r.calls {
		args = append(args, &c.key)
	}
	for _, c := range r.calls {
		args = append(args, &c.queue)
	}
	for _, c := range r.calls {
		for i := range c.furtherKeys {
			args = append(args, &c.furtherKeys[i])
		}
	}
	if s.cluster != nil {
		args = append(args, r.shard.absentKey())
	}
	args[2] = len(args) - 3

	b := append(make([]byte, 0, 160+len(r.calls)), byte(bit(r.checked)), byte(r.releases), byte(r.acquires))
	for _, c := range r.calls {
		b = append(b, byte(c.kind))
	}
	kinds := len(b)
	b = s.appendContext(b, r)
	args = append(args, b[:kinds], r.shard.seen.Load(), b[kinds:])
	for _, c := range r.calls {
		if r.isPlain(c) {
			args = append(args, &c.id)
			continue
		}
		if c.template != nil {
			c.argument = c.argument[:0].add(c.template.before, c.id, c.template.after)
		}
		args = append(args, &c.argument)
	}
	for _, c := range r.calls {
		args = append(args, c.furtherArgs...)
	}
	if m := r.template; m != nil {
		args = append(args, &m.before, &m.after, &m.lease)
	}
	r.cmd = redis.NewCmd(ctx, args...)
	return once{r.cmd}
}

// receive hands the script's reply to the calls.
func (s *Store) receive(r *run) {
	reply, err := r.cmd.Result()
	token, quick := reply.(int64)
	if len(r.calls) > 1 && r.releases+r.acquires == len(r.calls) {
		r.shard.contended.Store(!quick)
	}
	if quick || err != nil {
		r.shard.sawToken(token)
		for _, c := range r.calls {
			c.reply, c.err = reply, err
		}
		for _, c := range r.calls[:r.releases] {
			c.reply = int64(driver.Done)
		}
		return
	}
	parts := asList(reply)
	for i, c := range r.calls {
		c.reply = parts.list(0).at(i)
		c.err, _ = c.reply.(error)
		r.shard.sawToken(c.granted())
	}
	for _, n := range parts.list(1) {
		n := asList(n)
		r.shard.sawToken(n.number(2))
		r.notices = append(r.notices, txstore.Notice{Client: n.text(0), Event: driver.Event{ID: n.text(1), Token: uint64(n.number(2))}})
	}
	for i := range parts.list(2) {
		r.calls[parts.list(2).number(i)-1].unsettled = true
	}
	if found := parts.list(3); found != nil {
		r.found = &memory{header: decodeHeader(found), at: r.sent, lease: r.lease}
		s.learn(r.shard, r.found)
	}
}

// granted returns the token that an acquire or a renewal came back with, or 0.
func (c *call) granted() int64 {
	switch c.kind {
	case kindTry, kindWait, kindTryLoad, kindWaitLoad, kindRenew:
		if token, bare := c.reply.(int64); bare {
			return max(token, 0)
		}
		return asList(c.reply).number(0)
	}
	return 0
}

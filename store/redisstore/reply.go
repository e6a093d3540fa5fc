package redisstore

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/driver"
)

// A list is an array from the script. What it lacks reads as zero, since Lua
// ends an array at its first nil.
type list []any

func asList(reply any) list {
	l, _ := reply.([]any)
	return l
}

func (l list) at(i int) any {
	if i < len(l) {
		return l[i]
	}
	return nil
}

func (l list) list(i int) list { return asList(l.at(i)) }

func (l list) text(i int) string {
	s, _ := l.at(i).(string)
	return s
}

func (l list) number(i int) int64 {
	n, ok := l.at(i).(int64)
	if !ok {
		n, _ = strconv.ParseInt(l.text(i), 10, 64)
	}
	return n
}

func (l list) duration(i int) time.Duration { return time.Duration(l.number(i)) * time.Millisecond }

func decodeValue(l list) driver.Value {
	value := driver.Value{Epoch: uint64(l.number(0)), Found: len(l) > 1}
	if value.Found {
		value.Data = []byte(l.text(1))
	}
	return value
}

func decodeStatus(name string, l, allHolders list, maxWaiters int) (driver.Status, error) {
	holders, err1 := decodeEntries(name, allHolders)
	waiters, err2 := decodeEntries(name, l.list(4))
	status := driver.Status{
		Name: name, Now: time.UnixMicro(l.number(0)), Pause: l.duration(1), Waiting: int(l.number(2)),
		Holders: holders, Waiters: waiters[:min(len(waiters), maxWaiters)],
	}
	if foreign := l.list(6); foreign != nil {
		status.Foreign = &driver.Foreign{ID: foreign.text(0), Kind: foreign.text(1)}
		if expires := foreign.number(2); expires > 0 {
			status.Foreign.Expires = time.UnixMilli(expires)
		}
	}
	return status, errors.Join(err1, err2)
}

// code returns the first word of an error from the server, such as MOVED.
func code(err error) string {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		word, _, _ := strings.Cut(reply.Error(), " ")
		return word
	}
	return ""
}

// explain marks the errors that repeating cannot mend, and adds the fix.
func explain(err error) error {
	if err == nil || errors.Is(err, driver.ErrInvalid) || errors.Is(err, driver.ErrRefused) {
		return err
	}
	var fix string
	switch code, text := code(err), err.Error(); {
	case code == "REFUSED":
		return fmt.Errorf("%w: %s", driver.ErrRefused, strings.TrimPrefix(text, "REFUSED "))
	case errors.Is(err, errUnconfirmed):
		return fmt.Errorf("redis: %w", err)
	case code == "NOAUTH", code == "WRONGPASS", redis.IsAuthError(err):
		fix = "check the user and the password"
	case code == "NOPERM", strings.Contains(text, "user executing the script"), strings.Contains(text, "ACL failure"):
		fix = "give the user the ACL that docs/redis.md lists"
	case code == "CROSSSLOT":
		fix = "this server is part of a Cluster: use redis+cluster:// or a ClusterClient"
	case code == "WRONGTYPE":
		fix = "the key of the value holds something other than a string"
	case code == "OOM":
		fix = "free some memory or raise maxmemory"
	case strings.Contains(text, "DB index is out of range"):
		fix = "choose another database number"
	case strings.Contains(text, "cluster support disabled"):
		fix = "this server is not part of a Cluster: use redis://"
	case strings.Contains(text, "tls: failed to verify certificate"):
		fix = "name the authority's certificate with ?tls_ca=FILE"
	default:
		return fmt.Errorf("redis: %w", err)
	}
	return fmt.Errorf("%w: redis: %w (%s)", driver.ErrRefused, err, fix)
}

package main

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/clock"
)

func costRows() []row {
	metrics := []metric{
		{key: "allocs", title: "Allocations", format: number},
		{key: "bytes", title: "Allocated", format: size},
		{key: "client", title: "Client CPU", format: seconds},
		{key: "server", title: "Server CPU", format: seconds},
		{key: "script", title: "In scripts", format: seconds},
		{key: "capacity", title: "Cycles per server core", format: perSecond, higher: true},
		longest,
	}
	cost := func(name, title string, work workload, peer string) row {
		return row{name, title, append(everywhere(ours, stores...), on("redis", peer)...), watchingScripts(longer(2, work)), metrics}
	}
	return []row{
		cost("own-1", callersTitle(1), ownNames(1), "redislock"),
		cost("own-64", callersTitle(64), ownNames(64), "redislock, pipelined"),
		cost("update", "Update of 100 B", updates(1, 100), "redislock"),
	}
}

func heldRows() []row {
	metrics := []metric{
		{key: "heap", title: "Heap per lock", format: size, absolute: true, target: 2000},
		{key: "goroutines", title: "Goroutines per lock", format: fraction},
		{key: "acquire", title: "Acquire, per lock", format: seconds},
		{key: "scripts", title: "Scripts while held", format: perSecond},
		longest,
	}
	held := func(n int, sites ...string) row {
		return row{fmt.Sprint(n), number(float64(n)) + " locks", everywhere(ours, sites...), watchingScripts(holdMany(n)), metrics}
	}
	return []row{held(100_000, stores...)}
}

// holdMany keeps n locks for longer than a lease, and fails if any is lost.
func holdMany(n int) workload {
	return func(t *trial) (sample, error) {
		clients, err := t.clients(1)
		if err != nil {
			return nil, err
		}
		n := t.scaled(n)
		heap, goroutines := liveHeap(), runtime.NumGoroutine()
		var held []*holdfast.Lock
		acquire, err := t.timed(n, func() (err error) {
			held, err = t.hold(clients[0], n)
			return err
		})
		if err != nil {
			return nil, err
		}
		s := sample{"acquire": acquire, "heap": (liveHeap() - heap) / float64(n)}
		s["goroutines"] = float64(max(0, runtime.NumGoroutine()-goroutines)) / float64(n)
		if t.site.program != "" { // elsewhere nothing has to be renewed
			costs, wait := t.site.meter(), 44*t.duration
			clock.Sleep(t, wait)
			if scripts, counted := costs(wait.Seconds())["scripts"]; counted {
				s["scripts"] = scripts
			}
		}
		return s, spread(t, n, func(_ context.Context, i int) error { return held[i].Release() })
	}
}

func liveHeap() float64 {
	runtime.GC()
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	return float64(heap.HeapAlloc)
}

func waiterRows() []row {
	metrics := func(target float64) []metric {
		return []metric{few.titled("With few"), many.titled("With many"), growth.aim(target), longest}
	}
	crowd := func(name string, n int, length time.Duration, target float64, sites ...string) row {
		return row{
			name, "Hand-over, 10 → " + number(float64(n)) + " waiters", everywhere(ours, sites...), longer(length, atSizes(10, n, handovers)),
			metrics(target),
		}
	}
	return []row{
		crowd("redis", 10_000, 60, 2, "redis"), // long enough to take in a round of renewals
		crowd("local", 10_000, 12, 0, "mem", "file"),
		crowd("servers", 10_000, 36, 0, "postgres", "mysql", "etcd"),
		{
			"clients", "Hand-over, 10 → 100 waiters, each with its own client", everywhere(ours, stores[1:]...),
			longer(36, atSizes(10, 100, func(t *trial, locks *holdfast.Client, n int) (float64, error) {
				t.ownClients = true
				return handovers(t, locks, n)
			})),
			metrics(0),
		},
	}
}

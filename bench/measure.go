package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast"
)

// A table is rows that are published together, between one pair of markers.
type table struct {
	name     string
	layout   func([]*result) string
	rounds   int  // unless -repeats is given
	together bool // the trials mostly wait, so they all run at once
	rows     []row
}

// A row is one workload, and who runs it.
type row struct {
	name, title string
	entrants    []entrant // holdfast comes first in a comparison
	work        workload
	metrics     []metric
}

// An entrant is a library on a site.
type entrant struct {
	library, site string
	aside         bool // shown, but never the baseline
}

type (
	workload func(*trial) (sample, error)
	sample   map[string]float64 // by the metric's key; times are in seconds
)

// A trial is one run of a workload by one entrant.
type trial struct {
	context.Context
	lab      *lab
	site     *site
	library  string
	name     string // of a lock that no other trial uses
	duration time.Duration
	cleanup

	ownClients bool // for each waiter of a queue
}

// trialLimit ends a trial that hangs, or is too slow to be worth waiting for.
const trialLimit = time.Minute

// A cleanup is a stack of things to undo.
type cleanup struct{ undo []func() }

// Cleanup adds f to the stack.
func (c *cleanup) Cleanup(f func()) { c.undo = append(c.undo, f) }

func (c *cleanup) close() {
	for _, f := range slices.Backward(c.undo) {
		f()
	}
	c.undo = nil
}

// open returns a new client of the entrant, which lasts as long as the trial.
func (t *trial) open() (*client, error) {
	c, err := libraries[t.library](t.site)
	if err == nil {
		t.Cleanup(c.close)
	}
	return c, err
}

// clients returns n clients of holdfast that have connected.
func (t *trial) clients(n int) ([]*holdfast.Client, error) {
	all := make([]*holdfast.Client, n)
	for i := range all {
		c, err := t.open()
		if err != nil {
			return nil, err
		}
		if err := c.do(t, t.name, nothing); err != nil {
			return nil, err
		}
		all[i] = c.locks
	}
	return all, nil
}

func (t *trial) nth(i int) string { return fmt.Sprintf("%s-%d", t.name, i) }

func (t *trial) scaled(n int) int { return max(2, int(float64(n)*t.lab.size)) }

func nothing(context.Context) error { return nil }

// A result is a row with what each of its entrants measured.
type result struct {
	row
	series []*series
}

// A series is one entrant's samples, round by round.
type series struct {
	entrant
	samples []sample
	err     error
}

func (s *series) values(m metric) (values []float64) {
	for _, sample := range s.samples {
		if v, ok := sample[m.key]; ok {
			values = append(values, v)
		}
	}
	return values
}

func (s *series) median(m metric) float64 { return quantile(s.values(m), 0.5) }

func (r *result) failures() (errs []error) {
	for _, s := range r.series {
		if s.err != nil {
			errs = append(errs, fmt.Errorf("%s: %s on %s: %w", r.name, s.library, s.site, s.err))
		}
	}
	return errs
}

// best returns the peer with the best median, or nil.
func (r *result) best(m metric) (best *series) {
	for _, s := range r.series {
		if !s.ours() && !s.aside && s.err == nil && len(s.values(m)) > 0 && (best == nil || m.ratio(s.median(m), best.median(m)) > 1) {
			best = s
		}
	}
	return best
}

func (e entrant) ours() bool { return strings.HasPrefix(e.library, ours) }

// outclassed reports whether a peer is so far behind another on every count
// that more rounds of it would only take time.
func (r *result) outclassed(s *series) bool {
	return !s.ours() && !s.aside && len(s.samples) > 0 && !slices.ContainsFunc(r.metrics, func(m metric) bool {
		best := r.best(m)
		return !m.absolute && (best == nil || m.ratio(best.median(m), s.median(m)) < 2)
	})
}

func (c config) roundsOf(t table) int { return cmp.Or(c.repeats, t.rounds) }

// measure runs a table. In each round every entrant of a row has one trial,
// and a different one goes first.
func (l *lab) measure(ctx context.Context, t table) ([]*result, error) {
	var results []*result
	var running sync.WaitGroup
	defer running.Wait()
	for _, row := range t.rows {
		r := &result{row: row}
		results = append(results, r)
		for _, e := range row.entrants {
			if err := l.prepare(ctx, e); err != nil {
				return nil, err
			}
			r.series = append(r.series, &series{entrant: e})
		}
	}
	for _, r := range results {
		for round := range l.roundsOf(t) {
			for i := range r.series {
				switch s := r.series[(i+round)%len(r.series)]; {
				case t.together:
					running.Go(func() { l.try(ctx, r, s, "") })
					time.Sleep(l.duration / 6) // keeps their busy moments apart
				case s.err == nil && !r.outclassed(s):
					runtime.GC()
					l.try(ctx, r, s, fmt.Sprintf("%s.%s.%d.pprof", strings.ReplaceAll(r.name, "/", "-"), s.site, round))
				}
			}
		}
	}
	running.Wait()
	return results, ctx.Err()
}

// try runs one trial and adds its outcome to the series.
func (l *lab) try(ctx context.Context, r *result, s *series, profile string) {
	if ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	t := &trial{Context: ctx, lab: l, site: l.sites[s.site], library: s.library, name: rand.Text()[:10], duration: l.duration}
	began := time.Now()
	work := r.work
	if l.profiles != "" && profile != "" && s.ours() {
		work = profiled(filepath.Join(l.profiles, profile), work)
	}
	figures, err := work(t)
	t.close()

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		s.err = err
	} else {
		s.samples = append(s.samples, figures)
	}
	if l.verbose {
		fmt.Fprintf(l.log, "%s: %s on %s, %.1f s: %s %v\n", r.name, s.library, s.site, time.Since(began).Seconds(), floats(figures), err)
	}
}

func floats(s sample) string {
	var parts []string
	for key, v := range s {
		parts = append(parts, fmt.Sprintf("%s=%.4g", key, v))
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}

func profiled(path string, work workload) workload {
	return func(t *trial) (sample, error) {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return nil, err
		}
		f, err := os.Create(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return nil, err
		}
		defer pprof.StopCPUProfile()
		return work(t)
	}
}

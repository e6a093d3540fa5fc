package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-lock/holdfast"
)

// lockCommand returns the entrant's way to run a job under the trial's lock.
func (t *trial) lockCommand(job ...string) *exec.Cmd {
	switch t.library {
	case "etcdctl lock":
		return exec.CommandContext(t, "etcdctl", append([]string{"--endpoints", t.site.Addrs[0], "lock", t.name, "--"}, job...)...)
	case "flock(1)":
		return exec.CommandContext(t, "flock", append([]string{filepath.Join(t.site.DSN, t.name)}, job...)...)
	}
	return t.holdfast(append([]string{"run", t.name, "--"}, job...)...)
}

func (t *trial) holdfast(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t, t.lab.command, args...)
	cmd.Env = append(cmd.Environ(), "HOLDFAST_STORE="+t.site.URL)
	return cmd
}

func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", cmd.Args[1], err, bytes.TrimSpace(exit.Stderr))
	}
	return strings.TrimSpace(string(out)), err
}

func runTrue(t *trial) (sample, error) {
	return t.metered(1, func(context.Context, int) error {
		_, err := output(t.lockCommand("true"))
		return err
	})
}

func commandRows() []row {
	versus := func(site string, target float64, peers ...entrant) row {
		return row{site, "`holdfast run NAME -- true`, " + siteTitles[site], append(on(site, ourCommand), peers...), runTrue, []metric{callTime.aim(target)}}
	}
	etcdctl := entrant{library: "etcdctl lock", site: "etcd"}
	return []row{
		versus("redis", 1, etcdctl, aside("file", "flock(1)")),
		versus("etcd", 0, etcdctl),
		versus("file", 0, on("file", "flock(1)")...),
	}
}

// shell is a call of commands in turn. NAME stands for the trial's name, and
// TICKET for what the first command printed.
func shell(lines ...string) call {
	return func(t *trial, _ *holdfast.Client) (err error) {
		printed := make([]string, len(lines))
		for i := 0; i < len(lines) && err == nil; i++ {
			line := strings.NewReplacer("NAME", t.name, "TICKET", printed[0]).Replace(lines[i])
			printed[i], err = output(t.holdfast(strings.Fields(line)...))
		}
		return err
	}
}

// atOnce starts a command n times together.
func atOnce(line string) probe {
	return func(t *trial, locks *holdfast.Client, n int) (float64, error) {
		return t.timed(n, func() error {
			return parallel(t, n, func(context.Context, int) error { return shell(line)(t, locks) })
		})
	}
}

func tasks(t *trial, locks *holdfast.Client, n int) error {
	return set(t, locks, slices.Repeat([]document{{Count: 1, Padding: "resize cat.png"}}, n))
}

func commandSweepRows() []row {
	rows := []row{
		tenfold("run", "`run` beside %s held locks", 200, among(manyHeld, shell("run NAME -- true"))),
		tenfold("run-crowd", "`run --wait` by %s processes at once, per process", 10, atOnce("run --wait 50 NAME -- true")),
		tenfold("once-per-crowd", "`run --once-per` by %s processes at once, per process", 10, atOnce("run --once-per @yearly -E 0 NAME -- true")),
		tenfold("push-crowd", "`push` by %s processes at once, per process", 10, atOnce("push NAME 1")),
		tenfold("once-per", "`run --once-per` beside %s other jobs", 20, among(histories, shell("run --once-per @daily NAME -- true"))),
		tenfold("status", "`status` of %s waiters", 50, among(queued, shell("status NAME"))),
		tenfold("list", "`list` of %s locks, per lock", 200, perItem(among(manyHeld, shell("list NAME")))),
		tenfold("doctor", "`doctor` beside %s held locks", 200, among(manyHeld, shell("doctor"))),
		tenfold("ticket", "`acquire`, `extend` and `release` beside %s held locks", 200,
			among(manyHeld, shell("acquire NAME --for 1m", "extend TICKET --for 1m", "release TICKET"))),
		tenfold("break", "`acquire` and `break --now` beside %s held locks", 200,
			among(manyHeld, shell("acquire NAME --for 1m", "break --now --yes NAME"))),
		tenfold("push", "`push` and `pop` on a list of %s, per task", 2000, perItem(among(tasks, shell("push NAME 1", "pop NAME")))),
		tenfold("update", "`update -- cat` and `get` of %s KB, per KB", 100, perItem(among(value, shell("update NAME -- cat", "get NAME")))),
		tenfold("delete", "`push` and `delete` beside %s held locks", 200, among(manyHeld, shell("push NAME 1", "delete NAME"))),
	}
	for i := range rows {
		rows[i].entrants = everywhere(ourCommand, stores[1:]...) // no other process can reach memory
	}
	return rows
}

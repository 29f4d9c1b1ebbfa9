package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/policyhost/policyhost/internal/lab"
)

type result struct {
	contender
	findings
}

type row struct {
	name       string
	value      any
	mustBeZero bool
}

func (f findings) rows() []row {
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }
	return []row{
		{"Reads", f.reads, false},
		{"Writes", f.writes, false},
		{"False 404s", f.false404s, true},
		{"Other failed reads", f.failedReads, true},
		{"Writes failed by a kill or freeze", f.failedWrites - f.unexcused, false},
		{"Other failed writes", f.unexcused, true},
		{"Acknowledged writes lost", f.lost, true},
		{"Writes applied twice", f.doubled, true},
		{"Watch events missed", f.missedEvents, true},
		{"Watch events repeated or out of order", f.disordered, true},
		{"Live objects collected", f.collected, true},
		{"Leader leases lost by the client", f.leasesLost, true},
		{"Exits of kube-controller-manager", f.managerDied, true},
		{"Failures that client-go hid by retrying", f.retries, false},
		{"Slowest read", seconds(f.slowestRead), false},
		{"Slowest watch event", seconds(f.slowestEvent), false},
	}
}

func report(out io.Writer, s settings, steps []step, results []result) {
	line := func(first string, cell func(result) any) {
		fmt.Fprintf(out, "| %s |", first)
		for _, r := range results {
			fmt.Fprintf(out, " %v |", cell(r))
		}
		fmt.Fprintln(out)
	}
	heading := func(first string) {
		fmt.Fprintln(out)
		line(first, func(r result) any { return r.title })
		fmt.Fprintf(out, "| --- |%s\n", strings.Repeat(" ---: |", len(results)))
	}

	fmt.Fprintf(out, "Three servers go from %s to %s. Seed %d; %d each of readers, writers and watchers; %s request timeout.\n",
		lab.Old, lab.New, s.seed, s.clients, s.timeout)
	heading("Whole run")
	for i, row := range (findings{}).rows() {
		line(row.name, func(r result) any { return r.rows()[i].value })
	}
	heading("Failed requests, 404s included")
	for i, step := range steps {
		line(step.String(), func(r result) any { return r.failedByStep[i] })
	}
}

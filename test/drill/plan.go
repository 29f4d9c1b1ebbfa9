package main

import (
	"fmt"
	"math/rand/v2"
	"time"
)

const servers = 3

type action string

const (
	upgrade action = "Upgrade"
	restart action = "Restart"
	kill    action = "Kill"
	freeze  action = "Freeze"
	reload  action = "Reload"
)

// step is one thing done to the control plane, and the pause after it.
type step struct {
	action action
	server int
	pause  time.Duration
}

// delayed reports whether a server has --shutdown-delay-duration. Some have and
// some have not, so that one upgrade shows both.
func delayed(server int) bool { return server%2 == 0 }

func (s step) String() string {
	name := fmt.Sprintf("%s cp-%d", s.action, s.server+1)
	switch {
	case s.action == reload:
		return "Reload the front"
	case s.action == kill || s.action == freeze:
		return name
	case delayed(s.server):
		return name + ", with shutdown delay"
	default:
		return name + ", without shutdown delay"
	}
}

// newPlan returns the steps that a seed stands for.
func newPlan(s settings) []step {
	random := rand.New(rand.NewPCG(s.seed, 0))
	var steps []step
	add := func(a action, server int) {
		steps = append(steps, step{a, server, s.pause/2 + time.Duration(random.Int64N(int64(s.pause)))})
	}
	for _, server := range random.Perm(servers) {
		add(upgrade, server)
	}
	faults := []action{kill, freeze, restart}
	for range s.rounds {
		for _, i := range random.Perm(len(faults)) {
			add(faults[i], random.IntN(servers))
		}
	}
	// Last, for fairness: HAProxy's old process keeps its connections after a
	// reload, but no longer checks the servers.
	add(reload, 0)
	return steps
}

// Command drill upgrades three real API servers under load, then kills, freezes
// and restarts them, and checks what the clients saw. It does so through the
// gateway and through the alternatives to it, with the same faults, and prints
// Markdown tables. It exits 1 if the gateway misses its target.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// settings are the same for every contender.
type settings struct {
	seed    uint64
	clients int           // of each kind, each with a connection of its own
	rest    time.Duration // between a client's requests
	timeout time.Duration // of a request
	rounds  int           // of faults, after the upgrade
	pause   time.Duration // between steps, on average
	delay   time.Duration // --shutdown-delay-duration, of the servers that have it
	grace   time.Duration // from the end of that delay to SIGKILL
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := command(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "drill:", err)
		os.Exit(1)
	}
}

func command(ctx context.Context, args []string, out, progress io.Writer) error {
	klog.SetLogger(logr.Discard()) // client-go would report every fault
	var s settings
	var known []string
	for _, c := range contenders() {
		known = append(known, c.id)
	}
	flags := flag.NewFlagSet("drill", flag.ContinueOnError)
	flags.SetOutput(progress)
	ids := flags.String("contenders", strings.Join(known, ","), "what to put in front of the servers")
	flags.Uint64Var(&s.seed, "seed", 1, "decides the order, victims and timing of faults")
	flags.IntVar(&s.clients, "clients", 3, "readers, and as many writers and watchers")
	flags.DurationVar(&s.rest, "rest", 20*time.Millisecond, "between a reader's requests; writers rest five times as long")
	flags.DurationVar(&s.timeout, "timeout", 5*time.Second, "of a request; a freeze outlasts it")
	flags.IntVar(&s.rounds, "rounds", 1, "rounds of kill, freeze and restart after the upgrade")
	flags.DurationVar(&s.pause, "pause", 5*time.Second, "average time between steps")
	flags.DurationVar(&s.delay, "shutdown-delay", 4*time.Second, "--shutdown-delay-duration of the servers that have it")
	flags.DurationVar(&s.grace, "grace", 8*time.Second, "how long after that delay a stopping server is killed, as a kubelet would")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 || s.clients < 1 || s.rounds < 0 || min(s.rest, s.timeout, s.pause, s.delay, s.grace) <= 0 {
		return errors.New("there are no arguments, and counts and durations must be positive; see -help")
	}
	var chosen []contender
	for id := range strings.SplitSeq(*ids, ",") {
		i := slices.Index(known, id)
		if i < 0 {
			return fmt.Errorf("-contenders: %q is none of %s", id, strings.Join(known, ", "))
		}
		chosen = append(chosen, contenders()[i])
	}

	// One contender's trouble must not cost the results of the others.
	var results []result
	var failures []error
	steps := newPlan(s)
	for _, c := range chosen {
		logger := log.New(progress, c.id+": ", log.Ltime|log.Lmsgprefix)
		h, err := run(ctx, c, s, steps, logger)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", c.id, err))
			continue
		}
		f := h.check()
		for _, example := range f.examples {
			logger.Print(example)
		}
		results = append(results, result{c, f})
		if err := f.missed(); err != nil && c.id == gatewayID {
			failures = append(failures, fmt.Errorf("the gateway missed its target: %w", err))
		}
	}
	if len(results) > 0 {
		report(out, s, steps, results)
	}
	return errors.Join(failures...)
}

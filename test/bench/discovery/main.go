// Command discovery measures the discovery manager beside the one in
// k8s.io/apiserver, and the gateway's merge beside upstream's peer merge. Both
// sides run in this process, in turn, and are first checked to give the same
// document. It prints a Markdown table.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

func main() {
	rounds := flag.Int("rounds", 7, "measurements of each contender")
	length := flag.Duration("time", 200*time.Millisecond, "length of one measurement")
	sizes := flag.String("crds", "200,2000", "numbers of CRDs")
	flag.Parse()
	klog.SetLogger(logr.Discard())
	if err := run(os.Stdout, *sizes, *rounds, *length); err != nil {
		fmt.Fprintln(os.Stderr, "discovery benchmark:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, sizes string, rounds int, length time.Duration) error {
	if rounds < 1 {
		return fmt.Errorf("-rounds is %d, and must be at least 1", rounds)
	}
	fmt.Fprintf(out, "Median time per operation over %d interleaved rounds, with the range. %d CRDs to a group; %s, %d cores.\n\n",
		rounds, crdsPerGroup, runtime.Version(), runtime.GOMAXPROCS(0))
	fmt.Fprintln(out, "| Operation | CRDs | policyhost | k8s.io/apiserver | Ratio |\n| --- | ---: | ---: | ---: | ---: |")
	for size := range strings.SplitSeq(sizes, ",") {
		crds, err := strconv.Atoi(size)
		if err != nil || crds < 1 {
			return fmt.Errorf("-crds: %q is not a positive number", size)
		}
		all, err := contests(crds)
		if err != nil {
			return err
		}
		for _, c := range all {
			if err := c.check(); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			var ours, theirs samples
			for range rounds {
				ours, theirs = append(ours, measure(c.ours, length)), append(theirs, measure(c.theirs, length))
			}
			fmt.Fprintf(out, "| %s | %d | %s | %s | %.2g |\n", c.name, crds, ours, theirs, ours.median()/theirs.median())
		}
	}
	return nil
}

// measure returns the microseconds that one call takes.
func measure(op operation, length time.Duration) float64 {
	runtime.GC() // so that neither side collects the other's garbage
	w := &sink{}
	start, calls := time.Now(), 0
	for calls == 0 || time.Since(start) < length {
		op(w.reset())
		calls++
	}
	return float64(time.Since(start).Nanoseconds()) / 1e3 / float64(calls)
}

type samples []float64

func (s samples) median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

func (s samples) String() string {
	unit, scale := "µs", 1.0
	if s.median() >= 1000 {
		unit, scale = "ms", 1000
	}
	return fmt.Sprintf("%.1f %s (%.1f–%.1f)", s.median()/scale, unit, slices.Min(s)/scale, slices.Max(s)/scale)
}

package cli

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// heapRoom is how much garbage may gather between collections while the heap is small.
	heapRoom = 24 << 20
	// A large heap is mostly idle watches, which make little garbage.
	minGCPercent, maxGCPercent = 50, 400
)

// paceCollector adjusts GOGC until ctx ends, unless the operator has set it. No
// one value suits a gateway: with a heap of a few megabytes the default collects
// many times a second, and with thousands of watches it doubles their cost.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	ticks, current := time.Tick(time.Second), 100
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		metrics.Read(samples)
		if next := gcPercent(samples[0].Value.Uint64() + samples[1].Value.Uint64()); next != current {
			current = next
			debug.SetGCPercent(next)
		}
	}
}

// gcPercent moves in steps, because each change stops the world.
func gcPercent(live uint64) int {
	const step = 50
	return int(min(max(100*heapRoom/max(live, 1)/step*step, minGCPercent), maxGCPercent))
}

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
)

// sample is what the gateway holds at rest. Memory is in MiB.
type sample struct {
	goroutines, descriptors, heap, resident float64
}

func (s *soak) sample(ctx context.Context) (sample, error) {
	pause(ctx, time.Second) // for the gateway to see its clients leave
	held, heldErr := s.gateway.Runtime(ctx)
	usage, usageErr := harness.UsageOf(s.gateway.PID())
	return sample{
		float64(held.Goroutines), float64(usage.Descriptors), float64(held.HeapBytes) / (1 << 20), float64(usage.ResidentBytes) / (1 << 20),
	}, errors.Join(heldErr, usageErr)
}

// level compares the run's last third with its first. Pools of idle connections
// come and go with the faults, but a leak lifts even the lowest late sample
// above the highest early one.
func level(samples []sample) error {
	if len(samples) < 2 {
		return nil
	}
	third := max(len(samples)/3, 1)
	var errs []error
	for _, gauge := range []struct {
		name  string
		of    func(sample) float64
		slack float64
	}{
		{"goroutines", func(s sample) float64 { return s.goroutines }, 10},
		{"descriptors", func(s sample) float64 { return s.descriptors }, 5},
		{"MiB of heap", func(s sample) float64 { return s.heap }, 1},
		{"MiB resident", func(s sample) float64 { return s.resident }, 10},
	} {
		early, late := 0.0, math.Inf(1)
		for i := range third {
			early, late = max(early, gauge.of(samples[i])), min(late, gauge.of(samples[len(samples)-1-i]))
		}
		if late > early+gauge.slack {
			errs = append(errs, fmt.Errorf("%s rose from at most %.1f to at least %.1f", gauge.name, early, late))
		}
	}
	return errors.Join(errs...)
}

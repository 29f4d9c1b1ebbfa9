package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Usage is what Linux says that a process has used.
type Usage struct {
	// CPU is user and system time, over all threads.
	CPU           time.Duration
	ResidentBytes int64
	Descriptors   int
}

// UsageOf measures a process from outside, so that any program can be compared.
func UsageOf(pid int) (Usage, error) {
	// This is clock_getcpuclockid, which is finer than the ticks in /proc.
	const schedulerTime = 2
	var cpu unix.Timespec
	clockErr := unix.ClockGettime(int32(^pid<<3|schedulerTime), &cpu)
	descriptors, listErr := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	status, readErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	residentKiB, parseErr := numberAfter(status, "VmRSS:")
	if err := errors.Join(clockErr, listErr, readErr, parseErr); err != nil {
		return Usage{}, fmt.Errorf("measuring process %d, which needs Linux: %w", pid, err)
	}
	return Usage{time.Duration(cpu.Nano()), residentKiB << 10, len(descriptors)}, nil
}

// Runtime is what the Go runtime of a gateway holds after a collection.
type Runtime struct {
	Goroutines, HeapBytes, StackBytes int64
}

// Profiling turns admin.profiling on in a configuration that began as Preamble.
func Profiling(config string) string {
	return strings.Replace(config, "\nadmin:\n", "\nadmin:\n  profiling: true\n", 1)
}

// Runtime makes the gateway collect its garbage and report. It needs Profiling.
func (g *Gateway) Runtime(ctx context.Context) (Runtime, error) {
	// What a sync.Pool holds takes two collections to go.
	_, firstErr := g.AdminGet(ctx, "/debug/pprof/heap?gc=1")
	heap, heapErr := g.AdminGet(ctx, "/debug/pprof/heap?gc=1&debug=1")
	stacks, stacksErr := g.AdminGet(ctx, "/debug/pprof/goroutine?debug=1")
	if err := errors.Join(firstErr, heapErr, stacksErr); err != nil {
		return Runtime{}, err
	}
	var r Runtime
	var errs [3]error
	r.Goroutines, errs[0] = numberAfter(stacks, "goroutine profile: total")
	r.HeapBytes, errs[1] = numberAfter(heap, "# HeapAlloc =")
	r.StackBytes, errs[2] = numberAfter(heap, "# Stack =")
	return r, errors.Join(errs[:]...)
}

func numberAfter(text []byte, label string) (n int64, err error) {
	_, rest, _ := strings.Cut(string(text), label)
	if _, err := fmt.Sscan(rest, &n); err != nil {
		return 0, fmt.Errorf("no number follows %q", label)
	}
	return n, nil
}

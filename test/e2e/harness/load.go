package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
)

// LoadOptions configures background reads. Client and URLs are required.
type LoadOptions struct {
	Client *http.Client
	// URLs are read in turn. Any answer but 200 is a failure.
	URLs []string
	// Workers defaults to 4.
	Workers int
	// Timeout bounds one request, not counting time in which the whole machine
	// stood still. The default is 30s.
	Timeout time.Duration
	// Pause is each worker's rest between requests. The default is 10ms.
	Pause time.Duration
	// Limit is when the load stops by itself. The default is 10m.
	Limit time.Duration
}

// Load is a steady stream of reads.
type Load struct {
	running context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	report   LoadReport
	answered chan struct{} // closed and replaced after each request
}

// LoadReport is the outcome of a Load.
type LoadReport struct {
	Requests, Failed int
	// Examples describes the first few failures.
	Examples []string
	Slowest  time.Duration
}

// Err is nil if there were requests and none failed.
func (r LoadReport) Err() error {
	if r.Requests == 0 {
		return errors.New("the load sent no request")
	}
	if r.Failed > 0 {
		return fmt.Errorf("%d of %d requests failed, first:\n%s", r.Failed, r.Requests, strings.Join(r.Examples, "\n"))
	}
	return nil
}

// StartLoad reads until Stop, the end of ctx or the limit.
func StartLoad(ctx context.Context, options LoadOptions) *Load {
	l := &Load{answered: make(chan struct{})}
	l.running, l.stop = context.WithTimeout(ctx, cmp.Or(options.Limit, 10*time.Minute))
	for worker := range cmp.Or(options.Workers, 4) {
		l.workers.Go(func() {
			for turn := worker; l.running.Err() == nil; turn++ {
				// Stop lets a request finish, so that one that hangs is counted.
				l.read(ctx, options, options.URLs[turn%len(options.URLs)])
				select {
				case <-l.running.Done():
				case <-time.After(cmp.Or(options.Pause, 10*time.Millisecond)):
				}
			}
		})
	}
	return l
}

func (l *Load) read(ctx context.Context, options LoadOptions, url string) {
	limited, cancel := withRunningTimeout(ctx, cmp.Or(options.Timeout, 30*time.Second))
	defer cancel()
	start := time.Now()
	reply, err := Send(limited, options.Client, http.MethodGet, url, "")
	if ctx.Err() != nil {
		return
	}
	if err == nil && reply.Code != http.StatusOK {
		err = fmt.Errorf("GET %s: %s", url, reply)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.report.Requests++
	l.report.Slowest = max(l.report.Slowest, time.Since(start))
	if err != nil {
		if l.report.Failed++; l.report.Failed <= 10 {
			l.report.Examples = append(l.report.Examples, start.Format("15:04:05.000 ")+err.Error())
		}
	}
	close(l.answered)
	l.answered = make(chan struct{})
}

// withRunningTimeout counts ticks, which a process that is not running misses.
func withRunningTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	const ticks = 50
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		tick := time.Tick(timeout / ticks)
		for range ticks {
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
		cancel(fmt.Errorf("no answer within %s", timeout))
	}()
	return ctx, func() { cancel(nil) }
}

// Await returns when n more requests have ended, or the load has.
func (l *Load) Await(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for goal := l.report.Requests + n; l.report.Requests < goal && l.running.Err() == nil; {
		answered := l.answered
		l.mu.Unlock()
		select {
		case <-answered:
		case <-l.running.Done():
		}
		l.mu.Lock()
	}
}

// Stop waits for the requests in progress, and reports on all.
func (l *Load) Stop() LoadReport {
	l.stop()
	l.workers.Wait()
	return l.report
}

package policy

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A plugin is rested after this many faults in a row ...
	faultsInARow = 5
	// ... or when its faults have wasted this many time budgets within a window,
	// also measured in budgets. That catches one that hangs on every other call,
	// and spares one that fails quickly on a few inputs.
	wastedBudgets = 20
	windowBudgets = 200

	// Each rest is twice the last, until the plugin has worked for forgiveAfter.
	firstRest    = time.Second
	longestRest  = 30 * time.Second
	forgiveAfter = time.Minute
)

// A breaker decides when a failing plugin is not to be asked. At the end of a
// rest it admits one trial call, which either ends the rest or prolongs it.
type breaker struct {
	budget time.Duration
	// wary is false while the last call succeeded, so that a healthy plugin's
	// calls take no lock.
	wary atomic.Bool

	mu          sync.Mutex
	inARow      int
	windowStart time.Time
	wasted      time.Duration
	open        bool
	period      time.Duration // of the latest rest
	until       time.Time     // when that ends, or ended
}

func (b *breaker) resting() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open
}

func (b *breaker) admit(now time.Time) (admitted, trial bool) {
	if !b.wary.Load() {
		return true, false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open || now.Before(b.until) {
		return !b.open, false
	}
	b.until = now.Add(b.period) // keeps the others out meanwhile
	return true, true
}

// succeeded says whether the success ends a rest.
func (b *breaker) succeeded(now time.Time, trial bool) bool {
	if !b.wary.Load() {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	ended := b.open && trial
	if ended {
		b.open, b.until = false, now
	}
	if !b.open {
		b.inARow = 0
		b.wary.Store(false)
	}
	return ended
}

// failed says whether the failure begins a rest.
func (b *breaker) failed(start, now time.Time, trial bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wary.Store(true)
	if b.open {
		if trial {
			b.lengthen(now)
		}
		return false
	}

	if now.Sub(b.windowStart)/windowBudgets > b.budget {
		b.windowStart, b.wasted = now, 0
	}
	b.inARow++
	b.wasted += min(now.Sub(start), b.budget)
	if b.inARow < faultsInARow && b.wasted/wastedBudgets < b.budget {
		return false
	}
	if now.Sub(b.until) > forgiveAfter {
		b.period = 0
	}
	b.open, b.wasted = true, 0
	b.lengthen(now)
	return true
}

func (b *breaker) lengthen(now time.Time) {
	b.period = min(max(2*b.period, firstRest), longestRest)
	b.until = now.Add(b.period)
}

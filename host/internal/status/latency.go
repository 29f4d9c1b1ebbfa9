package status

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// buckets is the number of finite buckets. Their bounds double from 1 µs to
// about 34 s, which covers a plugin call and a slow list alike.
const buckets = 26

// Histogram records durations without locks or allocation. The zero value is
// ready to use.
type Histogram struct {
	counts [buckets + 1]atomic.Uint64
	sum    atomic.Int64
}

// Observe records one duration.
func (h *Histogram) Observe(d time.Duration) {
	micros := uint64(max(d-1, 0) / time.Microsecond)
	h.counts[min(bits.Len64(micros), buckets)].Add(1)
	h.sum.Add(int64(d))
}

// Latency is a snapshot of a Histogram.
type Latency struct {
	Count      uint64  `json:"count"`
	SumSeconds float64 `json:"sumSeconds"`
	// The quantiles are the upper bounds of the buckets that hold them.
	P50Seconds float64 `json:"p50Seconds"`
	P99Seconds float64 `json:"p99Seconds"`
	// Cumulative[i] counts the durations of at most Bound(i).
	Cumulative [buckets]uint64 `json:"-"`
}

// Bound is the upper bound of bucket i.
func Bound(i int) time.Duration { return time.Microsecond << i }

// Snapshot reads the histogram.
func (h *Histogram) Snapshot() Latency {
	l := Latency{SumSeconds: time.Duration(h.sum.Load()).Seconds()}
	for i := range l.Cumulative {
		l.Count += h.counts[i].Load()
		l.Cumulative[i] = l.Count
	}
	l.Count += h.counts[buckets].Load()
	l.P50Seconds, l.P99Seconds = l.quantile(0.5), l.quantile(0.99)
	return l
}

func (l *Latency) quantile(q float64) float64 {
	if l.Count == 0 {
		return 0
	}
	for i, n := range l.Cumulative {
		if float64(n) >= q*float64(l.Count) {
			return Bound(i).Seconds()
		}
	}
	return Bound(buckets).Seconds()
}

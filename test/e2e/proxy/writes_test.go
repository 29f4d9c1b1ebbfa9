package proxy

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/policyhost/policyhost/host/internal/status"
	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

// ledger makes writes that would show if they were applied twice: the server
// chooses each object's name, so a repeat is a second object.
type ledger struct {
	url      string
	attempts atomic.Int64
	failures sync.Map // by ID
}

func (l *ledger) write(ctx context.Context, client *http.Client) {
	id := fmt.Sprint(l.attempts.Add(1))
	body := fmt.Sprintf(`{"metadata": {"generateName": "write-%s-"}, "data": {"id": %q}}`, id, id)
	reply, err := harness.Send(ctx, client, http.MethodPost, l.url, body)
	if err == nil {
		err = mismatch(reply, http.StatusCreated, "")
	}
	if err != nil {
		l.failures.Store(id, err)
	}
}

// check compares the writes with what is stored, and returns the failures.
func (l *ledger) check(t *testing.T, client *http.Client) (failures []error) {
	stored := map[string]int{}
	for _, item := range decode[object](t, harness.Get(t, client, l.url)).Items {
		stored[item.Data["id"]]++
	}
	for i := range l.attempts.Load() {
		id := fmt.Sprint(i + 1)
		failure, failed := l.failures.Load(id)
		if failed {
			failures = append(failures, failure.(error))
		}
		if stored[id] > 1 || stored[id] == 0 && !failed {
			t.Errorf("write %s is stored %d times; its error: %v", id, stored[id], failure)
		}
	}
	return failures
}

func (w *world) testGoAway(t *testing.T) {
	l, ctx := &ledger{url: w.gateway.URL() + w.namespace(t, "goaway")}, patient(t)
	clients := []*http.Client{w.client(t, keys.Admin()), w.client(t, keys.Caller{Cert: w.Admin})}
	for _, client := range clients {
		harness.Get(t, client, l.url) // or each writer would dial for itself
	}
	var writers sync.WaitGroup
	for i := range 2000 {
		writers.Go(func() { l.write(ctx, clients[i%2]) })
	}
	writers.Wait()
	if failures := l.check(t, w.admin); len(failures) > 0 {
		t.Errorf("%d of 2000 creates failed, first: %v", len(failures), failures[0])
	}
	host, err := w.gateway.Status(t.Context())
	harness.Must(t, err)
	t.Logf("second attempts: %v", host.Clusters[0].Traffic.Retries)
}

func (w *world) testKillMidWrite(t *testing.T, victim *lab.Server) {
	const concurrency = 24
	l, ctx := &ledger{url: w.gateway.URL() + w.namespace(t, "killed")}, patient(t)
	var writers sync.WaitGroup
	var stop atomic.Bool
	finish := func() { stop.Store(true); writers.Wait() }
	defer finish()
	for range concurrency {
		writers.Go(func() {
			for !stop.Load() && ctx.Err() == nil {
				l.write(ctx, w.admin)
			}
		})
	}
	awaitWrites := func(n int64) {
		goal := l.attempts.Load() + n
		harness.Eventually(t, "more writes", func() error {
			if got := l.attempts.Load(); got < goal {
				return fmt.Errorf("%d of %d", got, goal)
			}
			return nil
		})
	}
	awaitWrites(200)
	awaitBackend(t, w.gateway, victim.Address, func(b status.Backend) bool { return b.InFlight > 1 })
	victim.Kill()
	awaitWrites(200)
	finish()

	failures := l.check(t, w.admin)
	t.Logf("%d of %d writes were in flight on the killed server", len(failures), l.attempts.Load())
	if len(failures) > 2*concurrency {
		t.Errorf("writes went on failing after the kill: %v", failures[len(failures)-1])
	}
}

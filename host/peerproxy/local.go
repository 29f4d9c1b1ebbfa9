package peerproxy

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/host/internal/catalog"
	"github.com/policyhost/policyhost/host/internal/kube"
)

const (
	localInterval     = 30 * time.Minute
	maxDiscoveryBytes = 64 << 20

	// extensionGrace is how long after its deletion a CRD or an aggregated API
	// may linger in a peer's discovery.
	extensionGrace = 5 * time.Minute
)

// RunLocalDiscoveryCacheSync loads this server's discovery, and again every 30
// minutes, until ctx ends. It returns at once, with the error, if the first
// load fails; it may then be called again.
func (p *Proxy) RunLocalDiscoveryCacheSync(ctx context.Context) error {
	if err := p.loadLocal(ctx); err != nil {
		return fmt.Errorf("peerproxy: load local discovery: %w", err)
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() {
		catalog.WatchOrigins(ctx, kube.New(p.localURL, p.localTransport), func(origins map[schema.GroupVersion]catalog.Origin) {
			next := p.extensions.Load().next(origins, p.opts.Clock.Now())
			p.extensions.Store(&next)
		})
	})

	timer := p.opts.Clock.NewTimer(localInterval)
	defer timer.Stop()
	close(p.localSynced)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-timer.C():
			timer.Reset(localInterval)
		}
		if err := p.loadLocal(ctx); err != nil && ctx.Err() == nil {
			p.opts.Logger.Warn("keeping the last local discovery", "error", err)
		}
	}
}

func (p *Proxy) loadLocal(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.fetchTimeout)
	defer cancel()
	document, err := catalog.Fetch(ctx, p.localTransport, p.localURL, p.local.Load(), maxDiscoveryBytes)
	if err != nil {
		p.metrics.syncErrors.WithLabelValues("local").Inc()
		return err
	}
	p.local.Store(document)
	return nil
}

// extensions holds the group-versions of CRDs and aggregated APIs, each with
// the time of its deletion, if any. Every server serves those by itself, so a
// peer's word on them can only be older than ours.
type extensions map[schema.GroupVersion]time.Time

func (e extensions) next(origins map[schema.GroupVersion]catalog.Origin, now time.Time) extensions {
	next := extensions{}
	for gv, origin := range origins {
		switch {
		case origin.Source == abi.SourceBuiltin:
		case !origin.Deleted:
			next[gv] = time.Time{}
		case e[gv].IsZero():
			next[gv] = now
		default:
			next[gv] = e[gv]
		}
	}
	return next
}

func (e extensions) has(gv schema.GroupVersion, now time.Time) bool {
	deleted, ok := e[gv]
	return ok && (deleted.IsZero() || now.Sub(deleted) < extensionGrace)
}

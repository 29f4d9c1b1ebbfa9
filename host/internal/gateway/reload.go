package gateway

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/policyhost/policyhost/host/internal/config"
	"github.com/policyhost/policyhost/host/internal/configsource"
	"github.com/policyhost/policyhost/host/internal/fleet"
	"github.com/policyhost/policyhost/host/internal/modules"
)

const (
	// warmUp bounds how long a changed cluster may take to find its feet before
	// it replaces the running one.
	warmUp = 5 * time.Second
	// handOver lets requests that read the old generation reach their cluster.
	handOver = 500 * time.Millisecond
)

var errStopping = errors.New("the gateway is shutting down")

// Reload puts the configuration that load returns in force. On any error the
// running one stays, and Status shows why.
func (g *Gateway) Reload(ctx context.Context, load func() (*config.Config, error)) error {
	c, err := load()
	if err == nil {
		err = config.NeedsRestart(g.current.Load().config, c)
	}
	if err == nil {
		err = g.reload(ctx, c)
	}
	g.tally.reloaded(err, true)
	if err != nil {
		g.opts.Logger.Error("config was not reloaded; the running one stays", "error", err)
		return err
	}
	if g.source != nil {
		g.source.SetRegistries(c.Registries)
	}
	g.opts.Logger.Info("config reloaded")
	return nil
}

func (g *Gateway) reload(ctx context.Context, c *config.Config) error {
	loader := modules.New(modules.Options{StateDir: c.StateDir, Registries: c.Registries, Embedded: g.opts.Modules, Offline: g.opts.Check, Logger: g.opts.Logger})
	err := g.change(func(next *inputs) (err error) {
		next.config, next.fetch = c, loader.Fetch
		// The file's own policies stay loaded under a revision, so that rolling
		// back to them cannot fail.
		next.local, err = g.loadPolicies(ctx, c, next.fetch, nil)
		next.active = next.local
		if err == nil && next.revision != nil {
			next.active, err = g.loadPolicies(ctx, c, next.fetch, next.revision)
		}
		return errors.Join(modules.CheckRegistries(c.Registries), err)
	})
	if err == nil {
		loader.Keep()
	}
	return err
}

// applyRevision puts a ConfigMap's policies in force, or for nil the file's.
func (g *Gateway) applyRevision(ctx context.Context, revision *configsource.Revision) error {
	err := g.change(func(next *inputs) (err error) {
		next.revision, next.active = revision, next.local
		if revision != nil {
			next.active, err = g.loadPolicies(ctx, next.config, next.fetch, revision)
		}
		return err
	})
	g.tally.reloaded(err, false)
	return err
}

// setMembers takes the fleet as one watcher now sees it.
func (g *Gateway) setMembers(watcher *fleetWatcher, members []*fleet.Member) {
	err := g.change(func(next *inputs) error {
		if watcher != g.current.Load().fleet {
			return errStopping // a reload has replaced it
		}
		next.members = members
		return nil
	})
	if err != nil && !errors.Is(err, errStopping) {
		g.opts.Logger.Error("cannot apply a change of the fleet", "error", err)
	}
}

// change is the one path by which anything running is replaced: load and
// validate everything, start the new, swap, retire the old.
func (g *Gateway) change(edit func(*inputs) error) error {
	if phase(g.phase.Load()) == stopping {
		return errStopping // and do not queue behind the drain
	}
	g.changing.Lock()
	defer g.changing.Unlock()
	if phase(g.phase.Load()) == stopping {
		return errStopping
	}
	old := g.current.Load()
	next := &generation{replaced: make(chan struct{})}
	if old != nil {
		next.inputs = old.inputs
	} else {
		old = &generation{replaced: make(chan struct{})}
	}

	// Build even after a policy has failed, to list every mistake at once.
	err := edit(&next.inputs)
	err = errors.Join(err, g.build(next, old))
	if err == nil && g.started {
		err = g.startParts(without(next.parts, old.parts))
	}
	if err != nil {
		next.closePolicies(old)
		return err
	}
	if g.started {
		g.awaitReplacements(next, old)
	}

	for _, s := range next.sites {
		s.setPolicies(next.active.of(s.name))
	}
	g.current.Store(next)
	close(old.replaced)
	old.closePolicies(next)
	if gone := without(old.parts, next.parts); g.started && len(gone) > 0 {
		g.workers.Go(func() {
			g.pause(handOver)
			g.retire(gone, next.config.Shutdown)
		})
	}
	return nil
}

// awaitReplacements keeps a working cluster serving until its successor works too.
func (g *Gateway) awaitReplacements(next, old *generation) {
	ctx, cancel := g.withTimeout(warmUp)
	defer cancel()
	for _, s := range next.sites {
		if was := old.byName[s.name]; was != nil && was.cluster != s.cluster && was.peers.Ready() == nil {
			s.awaitReady(ctx)
		}
	}
}

func without(all, some parts) parts {
	rest := maps.Clone(all)
	maps.DeleteFunc(rest, func(key string, p *part) bool { return some[key] == p })
	return rest
}

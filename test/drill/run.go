package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/policyhost/policyhost/internal/lab"
)

// killWindow is how long after a server has died a write may still be put on a
// connection to it, before the sender has read that the connection is closed.
const killWindow = 500 * time.Millisecond

// trial is one contender's run.
type trial struct {
	settings
	lab     *lab.Lab
	front   front
	load    *clients
	outages []outage
}

// run takes a new control plane through the steps. Its error is for a drill
// that could not be completed; how the contender fared is in the history.
func run(ctx context.Context, c contender, s settings, steps []step, logger *log.Logger) (_ *history, err error) {
	logger.Print("starting three servers")
	t := &trial{settings: s}
	if t.lab, err = lab.Prepare(ctx, lab.Versions(lab.Old, lab.Old, lab.Old)); err != nil {
		return nil, err
	}
	defer t.lab.Close()
	for i, server := range t.lab.Servers {
		if c.serverFlags != nil {
			server.Flags = c.serverFlags(t.lab, server)
		}
		if delayed(i) {
			server.Flags = append(server.Flags, "--shutdown-delay-duration="+s.delay.String())
		}
	}
	if err := t.lab.Start(ctx); err != nil {
		return nil, err
	}
	if t.front, err = c.start(ctx, t.lab); err != nil {
		return nil, err
	}
	defer t.front.close()

	h, err := t.run(ctx, steps, logger)
	if ctx.Err() == nil && (err != nil || c.id == gatewayID && h.check().missed() != nil) {
		logger.Printf("the log of %s:\n%s\nthe ends of the others:\n%s", c.title, t.front.log(), t.lab.Group.Logs(8))
	}
	return h, err
}

func (t *trial) run(ctx context.Context, steps []step, logger *log.Logger) (*history, error) {
	for _, server := range t.lab.Servers {
		if err := t.front.await(ctx, server); err != nil {
			return nil, err
		}
	}
	t.load = newClients(ctx, t.lab, t.front.address(), t.settings)
	defer t.load.close()
	if err := t.load.start(); err != nil {
		return nil, err
	}

	var starts []time.Time
	for i, step := range steps {
		logger.Print(step)
		starts = append(starts, time.Now())
		err := t.take(ctx, step)
		if err == nil && i == 0 {
			// From here on, some server that is up always has the new APIs.
			err = t.load.useNewAPIs(t.lab.Servers[step.server])
		}
		if err != nil {
			return nil, fmt.Errorf("%v: %w", step, err)
		}
		sleep(ctx, step.pause)
	}

	logger.Print("checking")
	h, err := t.load.finish()
	if err != nil {
		return nil, err
	}
	h.outages, h.stepStarts, h.sentTo = t.outages, starts, t.front.sentTo()
	return h, nil
}

// take does one step, and returns when all servers are in use again.
func (t *trial) take(ctx context.Context, s step) error {
	server, start := t.lab.Servers[s.server], time.Now()
	switch s.action {
	case reload:
		return t.front.reload(ctx)
	case freeze:
		server.Freeze()
		sleep(ctx, t.timeout+3*time.Second)
		server.Thaw()
		t.outages = append(t.outages, outage{span{start, time.Now()}, server.Address})
		return t.front.await(ctx, server)
	case kill:
		server.Kill()
		t.outages = append(t.outages, outage{span{start, time.Now().Add(killWindow)}, server.Address})
	case upgrade, restart:
		// Only watches can hold a server this long, so its end excuses no write.
		limit := t.grace
		if delayed(s.server) {
			limit += t.delay
		}
		server.Terminate()
		waiting, cancel := context.WithTimeout(ctx, limit)
		_ = server.Process.Wait(waiting) // Restart kills it if need be
		cancel()
	}
	if err := server.Restart(ctx, lab.New); err != nil {
		return err
	}
	return t.front.await(ctx, server)
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

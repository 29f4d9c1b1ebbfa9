package main

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/policyhost/policyhost/host/internal/status"
	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
)

const gatewayID = "policyhost"

// contender is one way to give clients a single address.
type contender struct {
	id, title string
	// serverFlags, if set, gives more flags for a server.
	serverFlags func(*lab.Lab, *lab.Server) []string
	start       func(context.Context, *lab.Lab) (front, error)
}

// front is a contender that runs.
type front interface {
	address() string
	// await returns when it sends traffic to a server, as one who upgrades a
	// cluster would wait before going on to the next.
	await(context.Context, *lab.Server) error
	reload(context.Context) error
	log() string
	close()
}

func contenders() []contender {
	return []contender{
		{id: gatewayID, title: "policyhost", start: startGateway},
		{id: "haproxy-tcp", title: "HAProxy TCP", start: haproxyIn(tcpMode)},
		{id: "haproxy-http", title: "HAProxy HTTP", start: haproxyIn(httpMode)},
		{
			id: "mixed-version-proxy", title: "Mixed-version proxy (alpha in these versions) behind HAProxy TCP",
			serverFlags: peerProxyFlags, start: haproxyIn(tcpMode),
		},
	}
}

func peerProxyFlags(l *lab.Lab, s *lab.Server) []string {
	ip, port, _ := net.SplitHostPort(s.Address)
	return []string{
		"--feature-gates=UnknownVersionInteroperabilityProxy=true",
		"--peer-ca-file=" + filepath.Join(l.PKI, "ca.crt"),
		"--peer-advertise-ip=" + ip,
		"--peer-advertise-port=" + port,
	}
}

// gateway is policyhost with its default policies.
type gateway struct {
	*harness.Gateway
	config string
}

func startGateway(ctx context.Context, l *lab.Lab) (front, error) {
	config := harness.Config(l)
	g, err := harness.NewGateway(harness.GatewayOptions{Config: config})
	if err != nil {
		return nil, err
	}
	if err := g.Start(ctx); err != nil {
		g.Close()
		return nil, err
	}
	return gateway{g, config}, nil
}

func (g gateway) address() string { return g.Address }
func (g gateway) log() string     { return g.Log() }
func (g gateway) close()          { g.Close() }

func (g gateway) await(ctx context.Context, s *lab.Server) error {
	return g.AwaitStatus(ctx, func(host status.Host) error {
		for _, c := range host.Clusters {
			if slices.ContainsFunc(c.Backends, func(b status.Backend) bool {
				return b.Address == s.Address && b.Member && b.Healthy && strings.HasPrefix(b.Version, "v"+s.Version)
			}) {
				return nil
			}
		}
		return fmt.Errorf("%s is not a healthy member of version %s", s.Hostname, s.Version)
	})
}

// reload changes a policy, so that plugins are swapped under load.
func (g gateway) reload(ctx context.Context) error {
	before, err := g.Status(ctx)
	if err != nil {
		return err
	}
	if err := g.WriteConfig(g.config + "policies:\n  route: {settings: {avoidOlderThanClient: false}}\n"); err != nil {
		return err
	}
	return g.AwaitStatus(ctx, func(host status.Host) error {
		if host.Config.Reloads == before.Config.Reloads {
			return fmt.Errorf("not reloaded; config.error is %q", host.Config.Error)
		}
		return nil
	})
}

package main

import (
	"context"
	"encoding/json"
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
	// sentTo returns the server that last had each operation, or nil if it cannot say.
	sentTo() map[string]string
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
	config := harness.Config(l) + "log: {access: true}\n"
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
func (g gateway) close()          { g.Close() }

func (g gateway) log() string {
	_, rest := splitLog(g.Log())
	return rest
}

func (g gateway) sentTo() map[string]string {
	servers, _ := splitLog(g.Log())
	return servers
}

// splitLog reads the access lines of the gateway's log, and returns the others as they are.
func splitLog(log string) (sentTo map[string]string, rest string) {
	sentTo = map[string]string{}
	var others strings.Builder
	for line := range strings.Lines(log) {
		var entry struct{ Msg, Backend, UserAgent string }
		if json.Unmarshal([]byte(line), &entry) != nil || entry.Msg != "request" {
			others.WriteString(line)
		} else if _, name, ok := strings.Cut(entry.UserAgent, nameMark); ok {
			sentTo[name] = entry.Backend
		}
	}
	return sentTo, others.String()
}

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

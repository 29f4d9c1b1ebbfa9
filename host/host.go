// Package host embeds the policyhost gateway in another program.
//
// Build a [Config], or read one with [LoadConfig]; pass it to [New]; call
// [Host.Run]. A Host installs no signal handler, never exits the process and
// keeps no global state, so several can run side by side.
package host

import (
	"context"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/policyhost/policyhost/host/internal/config"
	"github.com/policyhost/policyhost/host/internal/gateway"
)

// Host is a gateway. Its methods are safe for concurrent use.
type Host struct{ gateway *gateway.Gateway }

// New validates c and loads the certificates, kubeconfigs and plugins that it
// names. It listens on nothing and dials no cluster. Run or Close must follow.
func New(c Config, options ...Option) (*Host, error) {
	opts := gateway.Collect(options)
	var g *gateway.Gateway
	complete, err := prepare(c)
	if err == nil {
		g, err = gateway.New(context.Background(), complete, opts)
	}
	if err != nil {
		if opts.Listener != nil {
			opts.Listener.Close()
		}
		return nil, err
	}
	return &Host{g}, nil
}

func prepare(c Config) (*config.Config, error) {
	complete := c.Clone()
	if complete.Admin.Listen == "" {
		complete.Admin.Listen = "off" // a library opens no port that it was not asked to
	}
	complete.Default()
	return complete, complete.Validate()
}

// Run serves until ctx ends. It then drains as Config.Shutdown says, and returns
// nil once every goroutine of the Host has ended. A Host runs once.
func (h *Host) Run(ctx context.Context) error { return h.gateway.Run(ctx) }

// Close frees a Host that will not be run, and ends a Run at once, without its
// drain. After Run has returned it does nothing.
func (h *Host) Close() { h.gateway.Close() }

// Reload puts another configuration in force without failing a request.
// Unchanged clusters keep their connections and watches. On an error, which
// names any key that needs a new Host, the running configuration stays. It is an
// error if a cluster works, and does not become ready with its new keys.
func (h *Host) Reload(ctx context.Context, c Config) error {
	return h.gateway.Reload(ctx, func() (*config.Config, error) { return prepare(c) })
}

// Handler returns the gateway, to mount on a server of your own while Run runs.
// It chooses the cluster by SNI or, without TLS, by the Host header. For client
// certificates to work, the server must ask for them with tls.RequestClientCert;
// the handler verifies them.
func (h *Host) Handler() http.Handler { return h.gateway.Handler() }

// AdminHandler returns /livez, /readyz, /status, /explain, /metrics and the page.
// It authenticates nobody.
func (h *Host) AdminHandler() http.Handler { return h.gateway.AdminHandler() }

// Ready returns nil when the Host can serve, and otherwise why it cannot.
func (h *Host) Ready() error { return h.gateway.Ready() }

// RESTConfig returns a copy of the Host's own access to a cluster, as it is now.
// The empty name means the only or the default cluster.
func (h *Host) RESTConfig(cluster string) (*rest.Config, error) {
	return h.gateway.RESTConfig(cluster)
}

// Policies returns the plugins that decide for a cluster, or the top-level ones
// for a name that is no cluster's. The result follows reloads.
func (h *Host) Policies(cluster string) Decider { return h.gateway.Decider(cluster) }

// Decider asks a Host's plugins, through its methods Lease, Discovery, Health and
// Token. It is a Decider for the packages cluster, token and peerproxy. Its answers
// are always usable: when a plugin abstains or fails, the built-in policy decides.
type Decider = gateway.Decider

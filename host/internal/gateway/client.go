package gateway

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/policyhost/policyhost/host/internal/kube"
)

// client reaches a cluster by name, so that its user need not be rebuilt when a
// reload rebuilds the cluster.
func (g *Gateway) client(cluster string) *kube.Client {
	return kube.New("https://cluster", byName{g, cluster})
}

type byName struct {
	gateway *Gateway
	cluster string
}

func (t byName) RoundTrip(req *http.Request) (*http.Response, error) {
	for {
		gen := t.gateway.current.Load()
		if s := gen.byName[t.cluster]; s != nil {
			return s.peers.RoundTrip(req)
		}
		select { // its generation is starting, and about to be swapped in
		case <-gen.replaced:
		case <-req.Context().Done():
			return nil, fmt.Errorf("cluster %q is not configured: %w", t.cluster, context.Cause(req.Context()))
		}
	}
}

// RESTConfig returns a copy of the host's own access to a cluster.
func (g *Gateway) RESTConfig(cluster string) (*rest.Config, error) {
	s, err := g.current.Load().named(cluster)
	if err != nil {
		return nil, err
	}
	c, err := s.access.Config()
	if err != nil {
		return nil, fmt.Errorf("cluster %q: %w", s.name, err)
	}
	return rest.CopyConfig(c), nil
}

// named returns a cluster. The empty name means the only or the default one.
func (gen *generation) named(name string) (*site, error) {
	switch {
	case gen.byName[name] != nil:
		return gen.byName[name], nil
	case name != "":
		return nil, fmt.Errorf("there is no cluster %q", name)
	case len(gen.sites) == 1:
		return gen.sites[0], nil
	case gen.fallback != nil:
		return gen.fallback, nil
	}
	return nil, fmt.Errorf("there are %d clusters and none is the default: name one", len(gen.sites))
}

package proxy

import (
	"net/http"
	"strings"
	"testing"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

// Both versions serve Services, but only 1.31 knows the selector that its
// kubelet lists them with.
func TestANewClientsFieldSelectorAvoidsTheOldServer(t *testing.T) {
	w := newWorld(t, lab.Versions(lab.WithoutSelector, lab.WithSelector))
	harness.Must(t, w.Start(t.Context()))
	w.serve(t, harness.Config(w.Lab), 2)
	plain := harness.NewRoundRobin(w.Set, w.Servers[0].Address, w.Servers[1].Address)
	defer plain.Close()

	failures := func(address string) (n int) {
		k := w.kubectlFor(t, address, keys.Admin())
		k.Program = harness.KubeProgram(t, lab.WithSelector, "kubectl")
		for range 10 {
			if _, err := k.Try(t.Context(), "", "get", "--raw", "/api/v1/services?fieldSelector=spec.clusterIP!=None"); err != nil {
				if n++; !strings.Contains(err.Error(), "spec.clusterIP\" is not a known field selector") {
					t.Error(err)
				}
			}
		}
		return n
	}
	if balanced, routed := failures(plain.Address), failures(w.gateway.Address); balanced == 0 || routed > 0 {
		t.Errorf("of 10 lists, %d failed through round robin and %d through the gateway", balanced, routed)
	}
	w.awaitTraffic(t, w.gateway, w.Servers[0]) // other clients still use the old server

	// These versions read neither a UID nor a credential ID from a certificate.
	client := w.client(t, w.alice)
	direct, proxied := whoami(t, client, w.Servers[0].URL()), whoami(t, client, w.gateway.URL())
	if proxied.Extra = nil; direct.String() != proxied.String() {
		t.Errorf("directly %s, through the gateway %s", &direct, &proxied)
	}
}

func TestAServerWithoutLeasesOrAggregatedDiscovery(t *testing.T) {
	w := newWorld(t, lab.Versions(lab.WithoutLeases))
	harness.Must(t, w.Start(t.Context()))
	w.serve(t, harness.Config(w.Lab), 1)
	for _, version := range []string{lab.WithoutLeases, lab.New} {
		t.Run("kubectl "+version, func(t *testing.T) {
			direct, proxied := w.kubectlFor(t, w.Servers[0].Address, keys.Admin()), w.kubectlFor(t, w.gateway.Address, keys.Caller{Cert: w.Admin})
			direct.Program = harness.KubeProgram(t, version, "kubectl")
			proxied.Program = direct.Program
			for _, args := range [][]string{{"api-resources", "-o", "wide"}, {"api-versions"}, {"explain", "pods.spec.nodeName"}} {
				if want, got := direct.Run(t, args...), proxied.Run(t, args...); got != want {
					t.Errorf("kubectl %s printed\n%s\nbut directly\n%s", args, got, want)
				}
			}
			stream := mustWatch(t, w.admin, w.gateway.URL()+"/api/v1/namespaces/default/configmaps?watch=true")
			proxied.Apply(t, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: old}")
			harness.Must(t, stream.expect("old"))
			proxied.Run(t, "delete", "configmap", "old")
			e, err := stream.next()
			if err != nil || e.Type != "DELETED" {
				t.Errorf("event %q, error %v", e.Type, err)
			}
		})
	}
	expect(t, harness.Get(t, w.admin, w.gateway.URL()+"/apis/resource.k8s.io/v1/deviceclasses"), http.StatusNotFound, "")
}

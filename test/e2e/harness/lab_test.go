package harness_test

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
	"github.com/policyhost/policyhost/internal/lab/keys"
	"github.com/policyhost/policyhost/internal/lab/ports"
)

func TestALabRunsMixedVersionsAndLeavesNothingBehind(t *testing.T) {
	options := lab.Versions(lab.Old, lab.New)
	if port, err := ports.Reserve("::1"); err == nil {
		port.Release()
		options.Servers[1].IP = "::1"
	}
	l := harness.Lab(t, options)

	balancer := harness.NewRoundRobin(l.Set, l.Servers[0].Address, l.Servers[1].Address)
	defer balancer.Close()
	client := harness.Client(t, l.Set, keys.Admin())
	for _, want := range []int{http.StatusNotFound, http.StatusOK} {
		if got := harness.Get(t, client, balancer.URL()+"/apis/resource.k8s.io/v1/deviceclasses"); got.Code != want {
			t.Errorf("got %s, want %d", got, want)
		}
	}
	if l.Leases {
		kubectl := harness.NewKubectl(t, l.Kubeconfig(l.Servers[1].Address, keys.Caller{Cert: l.Admin}))
		harness.Eventually(t, "a lease for each hostname", func() error {
			leases := kubectl.Run(t, "get", "leases", "-n", "kube-system", "--show-labels")
			if !strings.Contains(leases, "hostname=cp-1") || !strings.Contains(leases, "hostname=cp-2") {
				return errors.New(leases)
			}
			return nil
		})
	}

	l.Servers[0].Freeze()
	l.Close()
	if _, err := os.Stat(l.Group.Dir); err == nil || l.Servers[0].Running() || l.Servers[1].Running() {
		t.Error("the lab's folder or a server outlived it")
	}
}

func TestWithoutUserNamespacesServersHoldNoLeasesAndTheGatewayServesThem(t *testing.T) {
	harness.Binary(t)
	harness.PrepareLab(t, lab.Versions(lab.New)).Close() // installs what it needs from PATH
	t.Setenv("PATH", t.TempDir())
	l := harness.Lab(t, lab.Versions(lab.New))
	g := harness.Serve(t, harness.Config(l))
	harness.Must(t, g.AwaitBackends(t.Context(), 1))

	leases := harness.Get(t, harness.Client(t, l.Set, keys.Admin()), g.URL()+"/apis/coordination.k8s.io/v1/leases")
	if l.Leases || !strings.Contains(leases.Body, `"items":[]`) {
		t.Errorf("Leases is %t, and the servers have %s", l.Leases, leases)
	}
}

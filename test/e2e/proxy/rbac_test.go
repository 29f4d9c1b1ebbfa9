package proxy

import (
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/policyhost/policyhost/host/internal/status"
	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/pki"
)

func readCheckout(t *testing.T, path string) string {
	t.Helper()
	root, err := harness.Root()
	harness.Must(t, err)
	return readFile(t, filepath.Join(root, path))
}

// manifestInManual returns the example in the threat model that mentions text.
func manifestInManual(t *testing.T, text string) string {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```yaml kubernetes\n(.*?)```").FindAllStringSubmatch(readCheckout(t, "docs/security.md"), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("docs/security.md has no manifest with %q", text)
	return ""
}

func (w *world) testLeastRBAC(t *testing.T) {
	harness.NeedLeases(t, w.Lab)
	manifest := readCheckout(t, "deploy/kubeadm/rbac.yaml") + "\n---\n" + manifestInManual(t, "endpointslices")
	w.kubectl.Apply(t, manifest)
	// Servers learn of bindings in order, so this last one shows that they have all.
	w.kubectl.Run(t, "create", "clusterrolebinding", "marker", "--clusterrole=ops", "--user=marker")
	w.kubectl.Run(t, "create", "rolebinding", "marker", "--clusterrole=cluster-admin", "--user=marker")
	for _, s := range w.Servers {
		for _, path := range []string{"/api/v1/configmaps?limit=1", secrets} {
			awaitReply(t, w.client(t, certified(t, w.CA, pki.User{Name: "marker"})), s.URL()+path, http.StatusOK, "")
		}
	}

	g := serve(t, w.configAs(w.kubeconfigOf(t, "policyhost"))+"    allowedAddresses: [127.0.0.11, 127.0.0.12]\n", 2)
	for _, s := range w.Servers {
		awaitBackend(t, g, s.Address, func(b status.Backend) bool { return b.Lease != nil && b.Lease.Valid && b.Version != "" })
	}
	w.expectSameUser(t, g, w.alice)
	k := w.kubectlFor(t, g.Address, w.alice)
	k.Run(t, "get", "configmaps")
	k.Run(t, "explain", "configmaps")

	// It is the least: every resource and verb that it grants is used.
	for document := range strings.SplitSeq(manifest, "\n---") {
		var role rbacv1.ClusterRole
		harness.Must(t, yaml.Unmarshal([]byte(document), &role))
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					w.awaitAudit(t, verb+" "+resource, func(e auditEvent) bool {
						return e.User.Username == "policyhost" && e.Verb == verb && e.ObjectRef.Resource == resource
					})
				}
			}
		}
	}
	for _, e := range w.auditEvents(t, w.Servers...) {
		if e.User.Username == "policyhost" && e.ResponseStatus.Code == http.StatusForbidden {
			t.Errorf("the gateway may not %s %s", e.Verb, e.RequestURI)
		}
	}
}

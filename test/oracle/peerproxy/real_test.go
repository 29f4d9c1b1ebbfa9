package peerproxy_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/policyhost/policyhost/host/peerproxy"
	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

// A real 1.33 server is the local handler, and a real 1.34 server its peer.
func TestBetweenRealServers(t *testing.T) {
	l := harness.Lab(t, lab.Versions(lab.Old, lab.New))
	self, peer := l.Servers[0], l.Servers[1]
	proxy := runOurs(t, peerproxy.Options{
		ServerID:  peerproxy.LeaseName(self.Hostname),
		Local:     l.RESTConfig(self.Address, keys.Admin()),
		PeerTLS:   peerTLS(l.Set),
		Addresses: map[string]string{self.Hostname: self.Address, peer.Hostname: peer.Address},
	})
	local := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: self.Address}) },
		Transport: harness.Client(t, l.Set, keys.Admin()).Transport,
	}
	front := httptest.NewUnstartedServer(authenticated(proxy.WrapHandler(proxy.WrapDiscovery(local))))
	front.TLS = peerTLS(l.Set)
	front.TLS.Certificates[0] = l.Serving.TLS
	front.StartTLS()
	t.Cleanup(front.Close)
	client := harness.Client(t, l.Set, keys.Admin())
	answers := func(path string, code int) func() error {
		return func() error { return expect(harness.Get(t, client, front.URL+path).Code, code) }
	}

	harness.Must(t, expect(harness.Get(t, client, self.URL()+deviceClasses).Code, http.StatusNotFound))
	harness.Eventually(t, "the peer is known", answers(deviceClasses, http.StatusOK))
	harness.Must(t, answers("/apis/storage.k8s.io/v1/volumeattributesclasses", http.StatusOK)())
	harness.Must(t, answers(deviceClasses+"/missing", http.StatusNotFound)())
	harness.Must(t, answers("/apis/nobody.example.test/v1/things", http.StatusNotFound)())

	kubectl := harness.NewKubectl(t, l.Kubeconfig(front.Listener.Addr().String(), keys.Admin()))
	kubectl.Apply(t, "{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {}}", "--validate=false")
	if out := kubectl.Run(t, "get", "deviceclasses,namespaces"); !strings.Contains(out, "/gpu") || !strings.Contains(out, "kube-system") {
		t.Errorf("kubectl get: %s", out)
	}

	peer.Kill()
	harness.Must(t, answers(deviceClasses, http.StatusServiceUnavailable)())
	harness.Must(t, answers("/api/v1/namespaces", http.StatusOK)())
}

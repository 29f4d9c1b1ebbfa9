package proxy

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab/keys"
	"github.com/policyhost/policyhost/internal/pki"
)

// volume is a folder that is updated as the kubelet updates a mounted Secret:
// each file is a link through ..data, and that one link is swapped.
type volume struct {
	dir   string
	files map[string][]byte
}

func (v *volume) publish(t *testing.T) {
	version, data := ".."+rand.Text(), filepath.Join(v.dir, "..data")
	for name, content := range v.files {
		writeFile(t, filepath.Join(v.dir, version, name), content)
		_ = os.Symlink(filepath.Join("..data", name), filepath.Join(v.dir, name)) // once
	}
	previous, _ := os.Readlink(data)
	harness.Must(t, errors.Join(os.Symlink(version, data+"_tmp"), os.Rename(data+"_tmp", data)))
	if previous != "" {
		harness.Must(t, os.RemoveAll(filepath.Join(v.dir, previous)))
	}
}

func (v *volume) setPair(name string, pair *pki.KeyPair) {
	v.files[name+".crt"], v.files[name+".key"] = pair.CertPEM, pair.KeyPEM
}

// awaitLog waits until the gateway has logged one line with all of the texts.
func awaitLog(t *testing.T, g *harness.Gateway, texts ...string) {
	t.Helper()
	harness.Eventually(t, "a log line", func() error {
		for line := range strings.Lines(g.Log()) {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
				return nil
			}
		}
		return fmt.Errorf("none has %q", texts)
	})
}

func (w *world) testRotation(t *testing.T) {
	maps := w.namespace(t, "rotation")
	token := func(account string) []byte {
		w.create(t, "/api/v1/namespaces/rotation/serviceaccounts", named(account))
		return []byte(w.kubectl.Run(t, "create", "token", "-n", "rotation", account))
	}
	v := &volume{dir: t.TempDir(), files: map[string][]byte{
		"ca.crt": w.CA.CertPEM, "cluster-ca.crt": w.CA.CertPEM, "token": token("first"),
		"kubeconfig": fmt.Appendf(nil, `
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: gateway}}]
clusters: [{name: lab, cluster: {server: %q, certificate-authority: cluster-ca.crt}}]
users: [{name: gateway, user: {tokenFile: token}}]`, w.Servers[0].URL()),
	}}
	v.setPair("apiserver", w.Serving)
	v.setPair(keys.FrontProxyName, w.FrontProxy)
	v.publish(t)
	g := serve(t, strings.ReplaceAll(w.configAs(filepath.Join(v.dir, "kubeconfig")), w.PKI, v.dir), 2)

	watches := w.openWatches(t, g.URL()+maps, 4)
	reconnecting := w.adjustedClient(t, w.alice, func(base *http.Transport) { base.DisableKeepAlives = true })
	var loads []*harness.Load
	for _, client := range []*http.Client{w.client(t, keys.Admin()), w.client(t, w.alice), reconnecting} {
		loads = append(loads, harness.StartLoad(t.Context(), harness.LoadOptions{Client: client, Workers: 2, URLs: []string{g.URL() + maps, g.URL() + "/apis"}}))
	}
	rotate := func(name string, change func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			change(t)
			for _, load := range loads {
				load.Await(20)
			}
			w.expectDelivery(t, watches, maps, strings.ToLower(rand.Text()))
		})
	}
	serving := func(install func(*testing.T, *pki.KeyPair)) func(*testing.T) {
		return func(t *testing.T) {
			pair, err := w.CA.Serving([]string{"127.0.0.1"}, keys.Valid())
			harness.Must(t, err)
			v.setPair("apiserver", pair)
			install(t, pair)
			harness.Eventually(t, "the new serving certificate", func() error {
				conn, err := tls.Dial("tcp", g.Address, w.TLSConfig(keys.Caller{}))
				harness.Must(t, err)
				defer conn.Close()
				if !conn.ConnectionState().PeerCertificates[0].Equal(pair.TLS.Leaf) {
					return errors.New("the old one is served")
				}
				return nil
			})
		}
	}
	probesAs := func(t *testing.T, user string) {
		v.publish(t)
		w.awaitAudit(t, "a probe by "+user, func(e auditEvent) bool { return e.User.Username == user })
	}
	nextCA := newCA(t)
	newcomer := w.client(t, certified(t, nextCA, pki.User{Name: "newcomer", Groups: []string{"system:masters"}}))

	rotate("serving certificate", serving(func(t *testing.T, _ *pki.KeyPair) { v.publish(t) }))
	rotate("serving certificate, one file at a time", serving(func(t *testing.T, pair *pki.KeyPair) {
		writeFile(t, filepath.Join(v.dir, "apiserver.crt"), pair.CertPEM)
		awaitLog(t, g, "apiserver.crt", "does not match")
		loads[2].Await(5)
		writeFile(t, filepath.Join(v.dir, "apiserver.key"), pair.KeyPEM)
	}))
	rotate("client CA", func(t *testing.T) {
		expect(t, harness.Get(t, newcomer, g.URL()+maps), http.StatusUnauthorized, "unknown authority")
		v.files["ca.crt"] = slices.Concat(w.CA.CertPEM, nextCA.CertPEM)
		v.publish(t)
		awaitReply(t, newcomer, g.URL()+maps, http.StatusOK, "")
	})
	rotate("front-proxy certificate", func(t *testing.T) {
		v.setPair(keys.FrontProxyName, certified(t, w.FrontProxyCA, pki.User{Name: keys.FrontProxyName}).Cert)
		v.publish(t)
		awaitLog(t, g, keys.FrontProxyName+".crt", "loaded changed files")
	})
	rotate("token file", func(t *testing.T) {
		v.files["token"] = token("second")
		probesAs(t, "system:serviceaccount:rotation:second")
	})
	rotate("kubeconfig", func(t *testing.T) {
		v.files["kubeconfig"] = []byte(readFile(t, w.kubeconfigOf(t, "third")))
		probesAs(t, "third")
	})
	for _, load := range loads {
		if err := load.Stop().Err(); err != nil {
			t.Error(err)
		}
	}

	t.Run("open connections do not keep what was replaced", func(t *testing.T) {
		alice := w.client(t, w.alice)
		expect(t, harness.Get(t, alice, g.URL()+maps), http.StatusOK, "")
		v.files["ca.crt"] = nextCA.CertPEM
		v.publish(t)
		awaitReply(t, alice, g.URL()+maps, http.StatusUnauthorized, "unknown authority")

		expect(t, harness.Get(t, newcomer, g.URL()+maps), http.StatusOK, "")
		v.setPair(keys.FrontProxyName, certified(t, w.FrontProxyCA, pki.User{Name: "not-an-allowed-name"}).Cert)
		v.publish(t)
		awaitReply(t, newcomer, g.URL()+maps, http.StatusUnauthorized, "")
	})
}

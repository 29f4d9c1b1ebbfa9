package proxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policyhost/policyhost/host/internal/status"
	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

func (w *world) testNoConfig(t *testing.T) {
	g := harness.PrepareGateway(t, harness.GatewayOptions{
		Args: []string{"serve", "--listen", "${LISTEN}", "--admin-listen", "${ADMIN}"},
		Env:  []string{"KUBECONFIG=" + w.Servers[0].Kubeconfig},
	})
	harness.Must(t, g.Start(t.Context()))
	awaitLog(t, g, "kubectl --kubeconfig")
	path := regexp.MustCompile(`kubectl --kubeconfig[ =]'?([^\s']+)`).FindStringSubmatch(g.Log())[1]
	info, err := os.Stat(path)
	harness.Must(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the kubeconfig has the mode %v", info.Mode())
	}

	k := harness.NewKubectl(t, []byte(readFile(t, path)))
	if got := k.Run(t, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"); got != "admin" {
		t.Errorf("its holder is %q", got)
	}
	if got := k.Run(t, "exec", "app", "--", "echo", "in"); got != "in\n" {
		t.Errorf("exec printed %q", got)
	}
	for name, caller := range map[string]keys.Caller{"anonymous": {}, "a token": keys.Admin(), "the cluster's certificate": {Cert: w.Admin}} {
		// They do not have the local CA either.
		client := w.adjustedClient(t, caller, func(base *http.Transport) { base.TLSClientConfig.InsecureSkipVerify = true })
		for _, path := range []string{secrets, "/version", "/apis", "/openapi/v3"} {
			if err := mismatch(harness.Get(t, client, g.URL()+path), http.StatusUnauthorized, `"Status"`); err != nil {
				t.Errorf("%s, %s: %v", name, path, err)
			}
		}
	}
	harness.Must(t, g.Stop(patient(t)))
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the kubeconfig outlived the gateway: %v", err)
	}
}

func (w *world) testWrongName(t *testing.T) {
	const expected = "api.example.test"
	g := harness.PrepareGateway(t, harness.GatewayOptions{Config: harness.Config(w.Lab) + "    tlsServerName: " + expected + "\n"})
	harness.Must(t, g.Launch())
	for _, s := range w.Servers {
		awaitBackend(t, g, s.Address, func(b status.Backend) bool {
			return !b.Healthy && strings.Contains(b.Reason, expected) && strings.Contains(b.Reason, keys.ServerName)
		})
	}
	// With every probe failing the gateway still tries the backends, but verifies them.
	for _, caller := range []keys.Caller{keys.Admin(), w.alice} {
		expect(t, harness.Get(t, w.client(t, caller), g.URL()+audited), http.StatusServiceUnavailable, `"Status"`)
	}
}

func (w *world) testLimits(t *testing.T) {
	maps := w.namespace(t, "limits")
	limited := func(t *testing.T, limit string) *harness.Gateway {
		return serve(t, harness.Config(w.Lab)+"limits: {"+limit+"}\n", 2)
	}
	expectCounted := func(t *testing.T, g *harness.Gateway, limit string) {
		host, err := g.Status(t.Context())
		if err != nil || host.Refused[limit] == 0 {
			t.Errorf("/status counts %v; error %v", host.Refused, err)
		}
	}
	t.Run("header size", func(t *testing.T) {
		reply := harness.Get(t, w.admin, w.gateway.URL()+maps, "X-Large", strings.Repeat("x", 1<<20))
		expect(t, reply, http.StatusRequestHeaderFieldsTooLarge, "limits.maxHeaderBytes")
		expectCounted(t, w.gateway, "maxHeaderBytes")
	})
	for _, limit := range []string{"maxConnections", "maxRequests"} {
		t.Run(limit, func(t *testing.T) {
			g := limited(t, limit+": 1")
			held := mustWatch(t, w.client(t, keys.Admin()), g.URL()+maps+"?watch=true&fieldSelector=metadata.name=none")
			reply := harness.Get(t, w.client(t, keys.Admin()), g.URL()+maps)
			expect(t, reply, http.StatusTooManyRequests, limit)
			if reply.Header.Get("Retry-After") == "" {
				t.Error("the refusal has no Retry-After")
			}
			expectCounted(t, g, limit)
			held.Close()
		})
	}
	t.Run("maxReplayBytes", func(t *testing.T) {
		g := limited(t, "maxReplayBytes: 1Ki")
		large := named("large") + strings.Repeat(" ", 1<<20)
		expect(t, send(t, w.admin, http.MethodPost, g.URL()+maps, large), http.StatusTooManyRequests, "limits.maxReplayBytes")
		expect(t, send(t, w.admin, http.MethodPost, g.URL()+maps, named("small")), http.StatusCreated, "")
		expectCounted(t, g, "maxReplayBytes")
	})
	t.Run("discovery size", func(t *testing.T) {
		g := harness.PrepareGateway(t, harness.GatewayOptions{Config: harness.Config(w.Lab) + "limits: {maxDiscoveryBytes: 1Ki}\n"})
		harness.Must(t, g.Launch())
		awaitBackend(t, g, w.Servers[0].Address, func(b status.Backend) bool { return strings.Contains(b.Reason, "maxDiscoveryBytes") })
	})
}

func (w *world) testDrain(t *testing.T) {
	const spread = 10 * time.Second // longer than a stall, after which all would end at once
	maps := w.namespace(t, "drain")
	g := serve(t, harness.Config(w.Lab)+fmt.Sprintf("shutdown: {watchSpread: %s, timeout: %s}\n", spread, harness.Patience), 2)
	watches := w.openWatches(t, g.URL()+maps, 40)

	client := w.client(t, keys.Admin())
	harness.Get(t, client, g.URL()+maps)
	body, upload := io.Pipe()
	defer upload.Close()
	var write errgroup.Group
	write.Go(func() error {
		response, err := client.Post(g.URL()+maps, "application/json", body)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return mismatch(harness.Reply{Code: response.StatusCode}, http.StatusCreated, "")
	})
	fmt.Fprint(upload, " ")
	harness.Get(t, client, g.URL()+maps) // on the same connection, so the write has arrived

	g.Signal(syscall.SIGTERM)
	var ending errgroup.Group
	ended := make([]time.Time, len(watches))
	for i, watch := range watches {
		ending.Go(func() error {
			e, err := watch.next()
			if ended[i] = time.Now(); !errors.Is(err, io.EOF) {
				return fmt.Errorf("a watch did not end cleanly: event %q, error: %w", e.Type, err)
			}
			return nil
		})
	}
	harness.Must(t, ending.Wait())
	if slices.SortFunc(ended, time.Time.Compare); ended[len(ended)-1].Sub(ended[0]) < spread/20 {
		t.Errorf("all watches ended within %s", ended[len(ended)-1].Sub(ended[0]))
	}
	if _, err := g.AdminGet(t.Context(), "/readyz"); err == nil || !strings.Contains(err.Error(), "503") {
		t.Errorf("/readyz while draining: %v", err)
	}

	fmt.Fprint(upload, named("late"))
	upload.Close()
	harness.Must(t, errors.Join(write.Wait(), g.Wait(patient(t))))
}

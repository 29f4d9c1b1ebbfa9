package proxy

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab/keys"
	"github.com/policyhost/policyhost/internal/pki"
)

// addNode registers the kubelet stand-in, and a running Pod named app on it.
func (w *world) addNode(t *testing.T) {
	w.kubelet = &kubelet{dir: t.TempDir(), logLines: make(chan string, 1)}
	w.create(t, "/api/v1/nodes", `{"metadata": {"name": "node"}, "status": {
		"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
		"daemonEndpoints": {"kubeletEndpoint": {"Port": `+w.serveTLS(t, w.kubelet.handler())+`}}}}`)
	w.create(t, "/api/v1/namespaces/default/serviceaccounts", named("default"))
	w.create(t, "/api/v1/namespaces/default/pods", `{"metadata": {"name": "app"}, "spec": {"nodeName": "node",
		"containers": [{"name": "main", "image": "none", "stdin": true}, {"name": "flood", "image": "none"}]}}`)
	w.kubectl.Run(t, "patch", "pod", "app", "--subresource=status", "--type=merge", `--patch={"status": {"phase": "Running"}}`)
}

// conversation is a running kubectl.
type conversation struct {
	io.WriteCloser
	*bufio.Reader
	cmd *exec.Cmd
}

func converse(t *testing.T, k *harness.Kubectl, args ...string) *conversation {
	t.Helper()
	cmd := k.Command(patient(t), args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	harness.Must(t, errors.Join(inErr, outErr, cmd.Start()))
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() { // the test's context has ended it
			t.Logf("kubectl %s:\n%s", args, &stderr)
		}
	})
	return &conversation{in, bufio.NewReader(out), cmd}
}

func expectLine(t *testing.T, r *bufio.Reader, want string) {
	t.Helper()
	if got, err := r.ReadString('\n'); got != want+"\n" {
		t.Fatalf("read %q and %v, want %q", got, err, want)
	}
}

// expectDialogue sends each line only once the one before has been answered.
func expectDialogue(t *testing.T, w io.Writer, r *bufio.Reader, prefix string) {
	t.Helper()
	for _, line := range []string{"one", "two"} {
		fmt.Fprintln(w, line)
		expectLine(t, r, prefix+line)
	}
}

func (w *world) testUpgrades(t *testing.T) {
	for _, tc := range []struct {
		name, websockets string
		// kubectl opens a WebSocket with GET and SPDY with POST.
		method string
		caller keys.Caller
	}{
		{"WebSocket with a certificate", "true", "GET", keys.Caller{Cert: w.Admin}},
		{"WebSocket with a token", "true", "GET", keys.Admin()},
		{"SPDY with a certificate", "false", "POST", keys.Caller{Cert: w.Admin}},
		{"SPDY with a token", "false", "POST", keys.Admin()},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Setenv("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", tc.websockets)
			t.Setenv("KUBECTL_PORT_FORWARD_WEBSOCKETS", tc.websockets)
			k := w.kubectlFor(t, w.gateway.Address, tc.caller)

			// Were WebSocket broken, kubectl would quietly fall back to SPDY.
			_, err := k.Try(t.Context(), "in", "exec", "-v=6", "-i", "app", "--", "sh", "-c", "echo out$(cat); echo err$((1+1)) >&2; exit 7")
			exit, _ := errors.AsType[*exec.ExitError](err)
			upgrades := regexp.MustCompile(`verb="(\w+)" url="[^"]*/exec\?`).FindAllStringSubmatch(fmt.Sprint(err), -1)
			if exit == nil || exit.ExitCode() != 7 || !strings.Contains(err.Error(), "outin\n") || !strings.Contains(err.Error(), "err2\n") ||
				len(upgrades) != 1 || upgrades[0][1] != tc.method {
				t.Errorf("want both outputs, exit code 7 and one %s, got: %v", tc.method, err)
			}

			attached := converse(t, k, "attach", "-i", "app")
			expectDialogue(t, attached, attached.Reader, "container got ")
			harness.Must(t, errors.Join(attached.Close(), attached.cmd.Wait()))

			dir, content := t.TempDir(), make([]byte, 2<<20)
			_, _ = rand.Read(content)
			writeFile(t, filepath.Join(dir, "sent"), content)
			k.Run(t, "cp", filepath.Join(dir, "sent"), "app:copy")
			k.Run(t, "cp", "app:copy", filepath.Join(dir, "received"))
			if readFile(t, filepath.Join(dir, "received")) != string(content) {
				t.Error("a file came back from the Pod changed")
			}

			var address string
			_, err = fmt.Fscanf(converse(t, k, "port-forward", "--address=127.0.0.1", "app", ":80"), "Forwarding from %s", &address)
			harness.Must(t, err)
			for range 2 {
				conn, err := net.Dial("tcp", address)
				harness.Must(t, err)
				expectDialogue(t, conn, bufio.NewReader(conn), "port 80 got ")
				conn.Close()
			}
		})
	}
}

func (w *world) testLogs(t *testing.T) {
	logs := converse(t, w.kubectl, "logs", "-f", "app", "-c", "main")
	for _, line := range []string{"first", "second"} {
		w.kubelet.logLines <- line
		expectLine(t, logs.Reader, line)
	}
	w.kubelet.logLines <- ""
	harness.Must(t, logs.cmd.Wait())
}

func (w *world) testLists(t *testing.T) {
	maps, want := w.namespace(t, "lists"), []string{"a", "b", "c", "d", "e", "f", "g"}
	for _, name := range want {
		w.create(t, maps, named(name))
	}
	paged := w.kubectl.Run(t, "get", "configmaps", "-n", "lists", "--chunk-size=2", "-o", "jsonpath={.items[*].metadata.name}")
	if !slices.Equal(strings.Fields(paged), want) {
		t.Errorf("pages hold %s", paged)
	}

	stream := mustWatch(t, w.admin, w.gateway.URL()+maps+"?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan")
	var streamed []string
	for {
		e, err := stream.next()
		harness.Must(t, err)
		if e.Object.Metadata.Annotations["k8s.io/initial-events-end"] == "true" {
			break
		}
		streamed = append(streamed, e.Object.Metadata.Name)
	}
	if slices.Sort(streamed); !slices.Equal(streamed, want) {
		t.Errorf("the streaming list holds %s", streamed)
	}
	w.create(t, maps, named("later"))
	harness.Must(t, stream.expect("later"))
}

func (w *world) testAggregatedAPI(t *testing.T) {
	const base = "/apis/weather.example.test/v1"
	mux := http.NewServeMux()
	mux.HandleFunc(base, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "weather.example.test/v1",
			"resources": [{"name": "forecasts", "singularName": "forecast", "kind": "Forecast", "verbs": ["get"]}]}`)
	})
	mux.HandleFunc(base+"/forecasts/today", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"kind": "Forecast", "apiVersion": "weather.example.test/v1", "metadata": {"name": "today"}, "for": %q}`, r.Header.Get("X-Remote-User"))
	})
	var asked atomic.Int32
	mux.HandleFunc(base+"/forecasts/never", func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		http.NotFound(w, r)
	})
	w.kubectl.Apply(t, `
apiVersion: v1
kind: Service
metadata: {name: weather}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.weather.example.test}
spec:
  group: weather.example.test
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: default, name: weather, port: `+w.serveTLS(t, mux)+"}\n")
	defer w.kubectl.Run(t, "delete", "apiservice", "v1.weather.example.test")
	for _, s := range w.Servers {
		awaitReply(t, w.admin, s.URL()+base+"/forecasts/today", http.StatusOK, "")
	}

	k := w.kubectlFor(t, w.gateway.Address, certified(t, w.CA, pki.User{Name: "dana", Groups: []string{"system:masters"}}))
	harness.Eventually(t, "kubectl to find the API", func() error {
		got, err := k.Try(t.Context(), "", "get", "forecast", "today", "-o", "jsonpath={.for}")
		if err == nil && got != "dana" {
			t.Errorf("the aggregated server was told that the caller is %q", got)
		}
		return err
	})
	expect(t, harness.Get(t, w.admin, w.gateway.URL()+base+"/forecasts/never"), http.StatusNotFound, "404 page not found")
	if n := asked.Load(); n != 1 {
		t.Errorf("the aggregated server's 404 was asked for %d times", n)
	}
}

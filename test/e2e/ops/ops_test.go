// Package ops_test installs policyhost in each documented way, puts it in front
// of real API servers, and asks it what an operator would.
package ops_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

const (
	version = "v0.1.0"
	// onlyOnNew is served by lab.New and not by lab.Old.
	onlyOnNew = "/apis/resource.k8s.io/v1/deviceclasses"

	// patientHealth keeps a stalled machine from having a sound server ejected.
	patientHealth   = `{"timeout": "10s", "settings": {"backend": {"timeout": "1m"}}}`
	patientPolicies = "policies:\n  health: " + patientHealth + "\n"
)

// world is what the subtests share.
type world struct {
	*lab.Lab
	checkout string
	// kubectl is the administrator's, and goes straight to a server.
	kubectl *harness.Kubectl
}

func TestOperations(t *testing.T) {
	checkout, err := harness.Root()
	harness.Must(t, err)
	l := harness.Lab(t, lab.Versions(lab.Old, lab.New, lab.New))
	w := world{l, checkout, harness.NewKubectl(t, l.Kubeconfig(l.Servers[1].Address, keys.Admin()))}

	t.Run("release", func(t *testing.T) {
		if runtime.GOOS != "linux" {
			harness.LeaveOut(t, errors.New("the package and the image run only on Linux"))
		}
		dist := t.TempDir()
		run(t, checkout, "nice", "make", "dist", "DIST="+dist, "VERSION="+version, "PLATFORMS=linux/"+runtime.GOARCH)
		run(t, dist, "sha256sum", "--check", "--strict", "SHA256SUMS")
		stem := filepath.Join(dist, "policyhost_"+version+"_linux_"+runtime.GOARCH)

		t.Run("the Debian package's binary fronts the lab", func(t *testing.T) { w.testPackage(t, stem+".deb") })
		t.Run("the image works with only what the chart gives it", func(t *testing.T) { w.testChart(t, stem+".oci.tar") })
		t.Run("the static Pod works with only the files that it mounts", func(t *testing.T) { w.testStaticPod(t, stem+".oci.tar") })
	})
	t.Run("go install from a git URL fronts the lab", w.testGoInstall)
	t.Run("explain names the step that removed each server", w.testExplain)
	t.Run("metrics count requests, and callers add no series", w.testMetrics)
	t.Run("the access log carries the Audit-Id", w.testAccessLog)
	t.Run("status and the page name each cause", w.testCauses) // last, as it kills a server
}

// serve starts a gateway in front of the lab, and waits until it uses every
// server. The options' Config holds only what is added to the lab's.
func (w world) serve(t *testing.T, options harness.GatewayOptions) *harness.Gateway {
	t.Helper()
	options.Config = harness.Config(w.Lab) + patientPolicies + options.Config
	g := harness.PrepareGateway(t, options)
	harness.Must(t, g.Start(t.Context()))
	harness.Must(t, g.AwaitBackends(t.Context(), len(w.Servers)))
	return g
}

// assertHidesSkew asks often enough that a plain balancer would give a 404.
func (w world) assertHidesSkew(t *testing.T, g *harness.Gateway, caller keys.Caller) {
	t.Helper()
	client := harness.Client(t, w.Set, caller)
	for range 30 {
		if reply := harness.Get(t, client, g.URL()+onlyOnNew); reply.Code != http.StatusOK {
			t.Fatalf("%s: %s", onlyOnNew, reply)
		}
	}
}

// run returns the output of a program that must succeed.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), harness.Program(t, program), args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s%s", program, args, err, out, &stderr)
	}
	return string(out)
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	harness.Must(t, err)
	return data
}

func write(t *testing.T, data []byte, path ...string) {
	t.Helper()
	file := filepath.Join(path...)
	harness.Must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	harness.Must(t, os.WriteFile(file, data, 0o600))
}

// lineWith returns an error unless one line of text holds all the words.
func lineWith(text string, words ...string) error {
	if len(linesWith(text, words...)) == 0 {
		return fmt.Errorf("no line holds %q in:\n%s", words, text)
	}
	return nil
}

func linesWith(text string, words ...string) (found []string) {
	for line := range strings.Lines(text) {
		holds := true
		for _, word := range words {
			holds = holds && strings.Contains(line, word)
		}
		if holds {
			found = append(found, line)
		}
	}
	return found
}

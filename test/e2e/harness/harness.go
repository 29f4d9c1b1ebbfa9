// Package harness drives policyhost as its users do: the built program, a YAML
// file, real API servers and real kubectl. Functions that take a testing.TB
// fail the test and clean up after it; the rest also serve the demo, the
// benchmarks and the drill.
package harness

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/policyhost/policyhost/internal/lab"
)

// Patience is how long a test waits for what should take a moment.
const Patience = 90 * time.Second

// LeaveOut skips a test that this machine cannot run, saying why. Under CI=true
// nothing may be left out, so there it fails the test.
func LeaveOut(t testing.TB, why error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI must run this test, but: %v", why)
	}
	t.Skip(why)
}

// Must fails the test on an error, or leaves it out if the error is that real
// servers cannot be had.
func Must(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, lab.ErrUnavailable) {
		LeaveOut(t, err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Program returns the path of a program on PATH, or leaves the test out.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		LeaveOut(t, errors.New(name+" is not on PATH"))
	}
	return path
}

// KubeProgram returns the path of kubeadm, kube-controller-manager or another
// program of a Kubernetes version, or leaves the test out.
func KubeProgram(t testing.TB, version, name string) string {
	t.Helper()
	path, err := lab.Program(t.Context(), version, name, os.Stderr)
	Must(t, err)
	return path
}

// Lab starts real servers, or leaves the test out. If the test fails, the ends
// of their logs are shown.
func Lab(t testing.TB, options lab.Options) *lab.Lab {
	t.Helper()
	l := PrepareLab(t, options)
	Must(t, l.Start(t.Context()))
	return l
}

// PrepareLab is Lab with the servers not started yet.
func PrepareLab(t testing.TB, options lab.Options) *lab.Lab {
	t.Helper()
	l, err := lab.Prepare(t.Context(), options)
	Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("\n" + l.Group.Logs(8))
		}
		l.Close()
	})
	return l
}

// NeedLeases leaves the test out where the lab's servers hold no identity leases.
func NeedLeases(t testing.TB, l *lab.Lab) {
	t.Helper()
	if !l.Leases {
		LeaveOut(t, errors.New("identity leases need a hostname for each server, which needs unshare and user namespaces"))
	}
}

// NeedLinux leaves the test out on other systems.
func NeedLinux(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" {
		LeaveOut(t, errors.New("it needs Linux"))
	}
}

// Eventually repeats check until it passes. After Patience it fails the test,
// with what was awaited and the last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		select {
		case <-ctx.Done():
			t.Fatalf("waited %s for %s: %v", Patience, what, err)
		case <-time.After(pause):
		}
	}
}

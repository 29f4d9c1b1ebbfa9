package lab

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// bareMachine has an empty cache, and on PATH only a micromamba with a script.
func bareMachine(t *testing.T, micromamba string) {
	for _, variable := range []string{"HOME", "XDG_CACHE_HOME", "PATH", ProgramsVariable} {
		t.Setenv(variable, t.TempDir())
	}
	if micromamba != "" {
		writeProgram(t, filepath.Join(os.Getenv("PATH"), "micromamba"), micromamba)
	}
}

func writeProgram(t *testing.T, path, script string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o755)); err != nil {
		t.Fatal(err)
	}
}

func TestWithNoProgramsTheErrorSaysHowToGetThem(t *testing.T) {
	bareMachine(t, "")
	_, err := Start(t.Context(), Versions(Old))
	if !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), "micromamba") || !strings.Contains(err.Error(), ProgramsVariable) {
		t.Errorf("got %v", err)
	}
}

func TestTheNamedFolderComesFirst(t *testing.T) {
	bareMachine(t, "exit 1")
	want := filepath.Join(os.Getenv(ProgramsVariable), New, "kubectl")
	writeProgram(t, want, "")
	if got, err := Program(t.Context(), New, "kubectl", io.Discard); got != want {
		t.Errorf("got %q, %v; want %s", got, err, want)
	}
}

func TestAFailedInstallLeavesNothingAndAGoodOneIsKept(t *testing.T) {
	const install = `/bin/mkdir -p "$5/bin" && : > "$5/bin/kubectl"` + "\n"
	bareMachine(t, install+"echo disk full; exit 1")
	micromamba := filepath.Join(os.Getenv("PATH"), "micromamba")
	for range 2 {
		if _, err := Program(t.Context(), New, "kubectl", io.Discard); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), "disk full") {
			t.Fatalf("got %v", err)
		}
	}
	for _, script := range []string{install, "exit 1"} {
		writeProgram(t, micromamba, script)
		if path, err := Program(t.Context(), New, "kubectl", io.Discard); err != nil || !exists(path) {
			t.Fatalf("got %q, %v", path, err)
		}
	}
}

func TestInstallGoesOnPastAVersionThatCannotBeHad(t *testing.T) {
	bareMachine(t, `case "$*" in *=`+Old+`*) echo withdrawn; exit 1;; esac; /bin/mkdir -p "$5/bin" && : > "$5/bin/kube-apiserver"`)
	writeProgram(t, filepath.Join(os.Getenv(ProgramsVariable), "etcd"), "")
	if err := Install(t.Context(), io.Discard); err == nil || !strings.Contains(err.Error(), "withdrawn") {
		t.Errorf("got %v", err)
	}
	t.Setenv("PATH", t.TempDir())
	for _, version := range []string{New, WithSelector, WithoutSelector, WithoutLeases} {
		if _, err := Program(t.Context(), version, "kube-apiserver", io.Discard); err != nil {
			t.Error(err)
		}
	}
}

func TestEtcdIsPinnedToItsVersion(t *testing.T) {
	pin := etcdModule + " v" + etcdVersion
	if !strings.Contains(etcdGoMod, pin) || !strings.Contains(etcdGoSum, pin+" h1:") {
		t.Errorf("the module files do not pin %s", pin)
	}
}

func TestAFlagReplacesTheDefaultOfItsName(t *testing.T) {
	got := override([]string{"--authorization-mode=RBAC", "--v=1"}, []string{"--authorization-mode=Node,RBAC"})
	if !slices.Equal(got, []string{"--v=1", "--authorization-mode=Node,RBAC"}) {
		t.Errorf("got %q", got)
	}
}

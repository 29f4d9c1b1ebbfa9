package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// commandsOf runs a maintainer script, and returns the commands that it gave. Its
// PATH holds only stand-ins, so the machine is left alone. known is the database
// in which getent finds policyhost, if any.
func commandsOf(t *testing.T, known, script string, args ...string) string {
	t.Helper()
	dir := t.TempDir()
	programs := map[string]string{"getent": `[ "$1" = "$KNOWN" ]`}
	for _, name := range []string{"groupadd", "useradd", "install", "systemctl", "rm"} {
		programs[name] = "echo " + name + ` "$@"`
	}
	for name, body := range programs {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+body+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.Command("/bin/sh", append([]string{"../../deploy/debian/" + script}, args...)...)
	cmd.Env = []string{"PATH=" + dir, "KNOWN=" + known}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", script, args, err, out)
	}
	return string(out)
}

func TestMaintainerScripts(t *testing.T) {
	for _, c := range []struct{ known, call, does, never string }{
		{"", "postinst configure", "groupadd --system policyhost", "systemctl enable"},
		{"group", "postinst configure", "useradd --system --gid policyhost", "groupadd"},
		{"passwd", "postinst configure 0.1.0", "-o policyhost -g policyhost /var/lib/policyhost", "useradd"},
		{"", "prerm upgrade 0.2.0", "", "systemctl"},
		{"", "prerm remove", "systemctl disable policyhost.service", "rm "},
		{"", "postrm upgrade 0.2.0", "", "rm "},
		{"", "postrm remove", "", "rm "},
		{"", "postrm purge", "rm -rf /var/lib/policyhost\n", "/etc"},
	} {
		words := strings.Fields(c.call)
		if got := commandsOf(t, c.known, words[0], words[1:]...); !strings.Contains(got, c.does) || strings.Contains(got, c.never) {
			t.Errorf("%s: want %q and never %q in:\n%s", c.call, c.does, c.never, got)
		}
	}
}

package main

import (
	"io"
	"strings"
	"testing"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
)

// The long timeout leaves room for a machine that is busy with other work.
func TestTheGatewayPassesAShortDrill(t *testing.T) {
	args := strings.Fields("-contenders policyhost -clients 2 -pause 1500ms -shutdown-delay 2s -grace 5s -timeout 12s")
	harness.Must(t, command(t.Context(), args, t.Output(), t.Output()))
}

func TestWrongFlagsAreRefusedBeforeAnythingStarts(t *testing.T) {
	for args, want := range map[string]string{
		"-contenders policyhost,nginx": `"nginx" is none of policyhost, haproxy-tcp`,
		"-clients 0":                   "must be positive",
		"-pause 0s":                    "must be positive",
	} {
		if err := command(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}

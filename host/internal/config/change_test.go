package config

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestNeedsRestartNamesTheKeys(t *testing.T) {
	running, next := loadFull(t), loadFull(t)
	next.Log.Level, next.Log.Access, next.Clusters, next.Tokens, next.Fleet = "error", false, nil, nil, nil
	next.Policies, next.Registries, next.TLS, next.Shutdown = Policies{}, nil, KeyPair{}, Shutdown{}
	if err := NeedsRestart(running, next); err != nil {
		t.Fatalf("keys that reload were refused: %v", err)
	}

	next.Listen, next.Log.Format, next.Admin.AllowedHosts = ":1", "text", nil
	next.Limits.MaxRequests++
	want := "changing admin.allowedHosts, limits.maxRequests, listen, log.format needs a restart, so nothing was reloaded"
	if got := fmt.Sprint(NeedsRestart(running, next)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}

	next = loadFull(t)
	next.ConfigSource = nil
	wantOne(t, NeedsRestart(running, next), "configSource.configMap.name")
	wantOne(t, NeedsRestart(next, running), "configSource.configMap.name")
}

func TestCloneSharesNothing(t *testing.T) {
	original := loadFull(t)
	clone := original.Clone()
	if diff := cmp.Diff(original, clone); diff != "" {
		t.Fatal(diff)
	}
	clone.Policies.Route.Settings["prefer"].([]any)[0] = "changed"
	clear(clone.Policies.Health.Settings["backend"].(map[string]any))
	values(reflect.ValueOf(clone), "", func(_ string, v reflect.Value) { v.SetZero() })
	if diff := cmp.Diff(loadFull(t), original); diff != "" {
		t.Errorf("changing the clone changed the original:\n%s", diff)
	}
}

func TestOverReplacesHookByHook(t *testing.T) {
	own, inherited, replaced := &Policy{}, &Policy{}, &Policy{}
	got := Over(Policies{Route: own}, Policies{Route: replaced, Lease: inherited})
	if got != (Policies{Route: own, Lease: inherited}) {
		t.Errorf("got %+v", got)
	}
}

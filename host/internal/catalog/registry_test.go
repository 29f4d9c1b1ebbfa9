package catalog

import (
	"testing"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"

	"github.com/policyhost/policyhost/abi"
)

func TestListenersHearOfEveryChangeAndNothingElse(t *testing.T) {
	const source = abi.SourceBuiltin
	r, calls := new(Registry), 0
	cancel := r.OnChange(func() {
		r.View() // a listener may use the registry
		calls++
	})
	group, v := describe("g/v1 x")
	groups := []apidiscoveryv2.APIGroupDiscovery{{Versions: []apidiscoveryv2.APIVersionDiscovery{v}}}
	for i, edit := range []func(){
		func() { r.Add(source, group, v) },
		func() { r.SetPriority(gv("g/v1"), Origin{Source: source, GroupPriority: 1}) },
		func() { r.RemoveVersion(source, gv("g/v1")) },
		func() { r.Replace(source, groups) },
		func() { r.RemoveGroup(source, "") },
	} {
		edit()
		edit()
		if calls != i+1 {
			t.Fatalf("after edit %d, made twice: %d calls", i, calls)
		}
	}
	cancel()
	if r.Add(source, group, v); calls != 5 {
		t.Error("called after cancel")
	}
}

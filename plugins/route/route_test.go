package route

import (
	"testing"

	"github.com/policyhost/policyhost/abi"
)

// What the policy decides is in cases.yaml, which runs against the compiled module.

func TestADecisionAllocatesNothing(t *testing.T) {
	s := Settings{AvoidOlderThanClient: true, Prefer: []string{"cp-3"}}
	req := abi.RouteRequest{UserAgent: "kubelet/v1.34.3 (linux/amd64)", Candidates: []abi.Backend{
		{Hostname: "cp-1", Version: "v1.33.4"}, {Hostname: "cp-2", Version: "v1.34.3"}, {Hostname: "cp-3", Version: "v1.34.3"},
	}}
	var reply abi.RouteReply
	if n := testing.AllocsPerRun(10, func() { Decide(&s, &req, &reply) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzNoUserAgentLeavesARequestWithoutABackend(f *testing.F) {
	f.Add("kubelet/v1.99999999999999999999.0 (linux/amd64)", "v1.33.4")
	f.Add("/v1.", "v1")
	f.Fuzz(func(t *testing.T, userAgent, version string) {
		s := Defaults()
		var reply abi.RouteReply
		Decide(&s, &abi.RouteRequest{UserAgent: userAgent, Candidates: []abi.Backend{{Version: version}}}, &reply)
		if len(reply.Candidates) != 1 {
			t.Fatalf("chose %v", reply.Candidates)
		}
	})
}

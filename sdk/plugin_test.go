package sdk

import (
	"slices"
	"testing"

	"github.com/policyhost/policyhost/abi"
)

type pin struct{ Hostname string }

func pinning() *plugin {
	decide := func(s *pin, req *abi.RouteRequest, reply *abi.RouteReply) Result {
		i := slices.IndexFunc(req.Candidates, func(b abi.Backend) bool { return b.Hostname == s.Hostname })
		reply.Candidates = append(reply.Candidates, uint32(i))
		return i >= 0
	}
	return &plugin{name: "pin", version: "1", policies: []Policy{Route(pin{}, decide)}}
}

func configured(t *testing.T, p *plugin, hook abi.Hook, settings string) (reply abi.ConfigureReply) {
	t.Helper()
	in := (&abi.ConfigureRequest{Hook: hook, Settings: []byte(settings)}).Append(nil)
	if err := reply.Decode(p.configure(in)); err != nil {
		t.Fatal(err)
	}
	clear(in) // as the host's next call would
	return reply
}

func TestAPluginReportsOnlyTheHooksThatItHas(t *testing.T) {
	if got := configured(t, pinning(), "", `{"ignored": 1}`); got.Error != "" || got.Name != "pin" || !slices.Equal(got.Hooks, []abi.Hook{"route"}) {
		t.Errorf("described as %+v", got)
	}
	if got := configured(t, pinning(), abi.HookLease, ""); got.Error != "the plugin has no lease hook, only route" {
		t.Errorf("configured for another hook: %+v", got)
	}
	if got := configured(t, &plugin{}, abi.HookLease, ""); got.Error != "main must pass a policy to sdk.Serve" {
		t.Errorf("with an empty main: %+v", got)
	}
}

func TestEachDecisionStartsAfreshAndAllocatesNothing(t *testing.T) {
	p := pinning()
	configured(t, p, abi.HookRoute, `{"hostname": "cp-2"}`)
	with := (&abi.RouteRequest{Candidates: []abi.Backend{{Hostname: "cp-1"}, {Hostname: "cp-2"}}}).Append(nil)
	var reply abi.RouteReply
	allocations := testing.AllocsPerRun(5, func() {
		if out := p.decide(abi.HookRoute, nil); len(out) != 0 {
			t.Errorf("abstained with %q", out)
		}
		if err := reply.Decode(p.decide(abi.HookRoute, with)); err != nil || len(reply.Candidates) != 1 || reply.Candidates[0] != 1 {
			t.Errorf("got %+v, %v", reply, err)
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestASliceGivenToAReplyIsNeverWrittenTo(t *testing.T) {
	type fallback struct{ Indexes []uint32 }
	decide := func(s *fallback, req *abi.RouteRequest, reply *abi.RouteReply) Result {
		if req.Verb == "get" {
			reply.Candidates = append(reply.Candidates, 7)
		} else {
			reply.Candidates = s.Indexes
		}
		return Decided
	}
	p := &plugin{policies: []Policy{Route(fallback{}, decide)}}
	configured(t, p, abi.HookRoute, `{"indexes": [1]}`)
	var got []uint32
	for _, verb := range []string{"list", "get", "list"} {
		var reply abi.RouteReply
		if err := reply.Decode(p.decide(abi.HookRoute, (&abi.RouteRequest{Verb: verb}).Append(nil))); err != nil {
			t.Fatal(err)
		}
		got = append(got, reply.Candidates...)
	}
	if !slices.Equal(got, []uint32{1, 7, 1}) {
		t.Errorf("three calls chose %v", got)
	}
}

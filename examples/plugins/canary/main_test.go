package main

import (
	"testing"
	"time"

	"github.com/policyhost/policyhost/abi"
)

func TestTheCanaryGetsItsShareWhateverTheClocksResolution(t *testing.T) {
	s := settings{Version: "v1.34", Percent: 5}
	for _, step := range []time.Duration{time.Nanosecond, time.Microsecond, time.Millisecond, time.Second} {
		req := abi.RouteRequest{Verb: "get", Candidates: []abi.Backend{{Version: "v1.33.4"}, {Version: "v1.34.3"}}}
		req.Now = time.Unix(1_800_000_000, 0)
		sampled := uint32(0)
		for range 20_000 {
			req.Now = req.Now.Add(step)
			var reply abi.RouteReply
			decide(&s, &req, &reply)
			sampled += reply.Candidates[0]
		}
		if sampled < 900 || sampled > 1100 {
			t.Errorf("reads %v apart: the canary got %d of 20000, want about 1000", step, sampled)
		}
	}
}

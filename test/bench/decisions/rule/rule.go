// Package rule is the route rule that every contender implements. Only a
// cluster administrator may delete a whole collection in a protected namespace.
// Any other request avoids the servers that are older than its client, unless
// they all are.
package rule

import (
	"slices"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/sdk"
)

// Settings configure the rule.
type Settings struct {
	Protected []string `json:"protected"`
}

// Decide applies the rule.
func Decide(s *Settings, req *abi.RouteRequest, reply *abi.RouteReply) sdk.Result {
	if req.Verb == "deletecollection" && slices.Contains(s.Protected, req.Namespace) && !slices.Contains(req.Groups, "system:masters") {
		reply.Status = 403
		return sdk.Decided
	}
	client := minor(req.UserAgent)
	for i := range req.Candidates {
		if minor(req.Candidates[i].Version) >= client {
			reply.Candidates = append(reply.Candidates, uint32(i))
		}
	}
	if len(reply.Candidates) == 0 {
		for i := range req.Candidates {
			reply.Candidates = append(reply.Candidates, uint32(i))
		}
	}
	return sdk.Decided
}

// minor reads 34 from "v1.34.3" or "kubelet/v1.34.3", and 0 from anything else.
// It is a plain loop, as in the built-in policy, since calls are dear in Go's wasm.
func minor(text string) (n int) {
	for i := 0; i+2 < len(text); i++ {
		if text[i] == 'v' && text[i+1] == '1' && text[i+2] == '.' {
			for i += 3; i < len(text) && '0' <= text[i] && text[i] <= '9'; i++ {
				n = n*10 + int(text[i]-'0')
			}
			break
		}
	}
	return n
}

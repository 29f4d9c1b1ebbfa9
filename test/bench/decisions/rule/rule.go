// Package rule is the route rule that every contender implements. Only a
// cluster administrator may delete a whole collection in a protected namespace.
// Any other request avoids the servers that are older than its client, unless
// they all are.
package rule

import (
	"slices"
	"strconv"
	"strings"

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
func minor(text string) int {
	_, rest, _ := strings.Cut(text, "v1.")
	digits, _, _ := strings.Cut(rest, ".")
	if digits == "" {
		return 0
	}
	n, _ := strconv.Atoi(digits)
	return n
}

// Command hide-until-everywhere is a discovery plugin that advertises a
// built-in API only once every member serves it.
package main

import (
	"cmp"
	"slices"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/sdk"
)

type settings struct {
	// Groups limits the rule to these API groups. None means all.
	Groups []string `json:"groups"`
}

func decide(s *settings, req *abi.DiscoveryRequest, reply *abi.DiscoveryReply) sdk.Result {
	if req.Group == "" || len(s.Groups) > 0 && !slices.Contains(s.Groups, req.Group) {
		return sdk.Abstain
	}
	for _, c := range req.Candidates {
		// Servers learn of a CRD or an APIService within moments of each other,
		// and hiding it meanwhile would only break "kubectl apply".
		if c.Source != abi.SourceBuiltin || c.Backend.Address == "" {
			return sdk.Abstain
		}
	}
	for _, member := range req.Members {
		serves := func(c abi.DiscoveryCandidate) bool { return c.Backend.Address == member.Address }
		// Nothing is known yet of a member without a version, not even that it
		// serves apps/v1.
		if member.Version != "" && !slices.ContainsFunc(req.Candidates, serves) {
			reply.Reason = "not served by " + cmp.Or(member.Hostname, member.Address) + " (" + member.Version + ")"
			return sdk.Decided
		}
	}
	return sdk.Abstain
}

func main() { sdk.Serve("hide-until-everywhere", "1.0.0", sdk.Discovery(settings{}, decide)) }

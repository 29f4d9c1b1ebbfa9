// Freeze is a route plugin that refuses changes to some namespaces, as during a
// release. It is a guard rail, not authorization: it sees only what passes
// through the gateway.
package main

import (
	"slices"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/sdk"
)

type settings struct {
	Namespaces []string `json:"namespaces"`
}

func decide(s *settings, req *abi.RouteRequest, reply *abi.RouteReply) sdk.Result {
	if req.Verb == "get" || req.Verb == "list" || req.Verb == "watch" || !slices.Contains(s.Namespaces, req.Namespace) {
		return sdk.Abstain
	}
	reply.Status, reply.Reason = 403, "namespace "+req.Namespace+" is frozen"
	return sdk.Decided
}

func main() { sdk.Serve("freeze", "1.0.0", sdk.Route(settings{}, decide)) }

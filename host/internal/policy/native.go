package policy

import (
	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/plugins/discovery"
	"github.com/policyhost/policyhost/plugins/health"
	"github.com/policyhost/policyhost/plugins/lease"
	"github.com/policyhost/policyhost/plugins/route"
	"github.com/policyhost/policyhost/plugins/token"
)

// decideNatively is the last resort, for when even the built-in module fails,
// as it would if no memory could be mapped. It runs the same source, unsandboxed.
func decideNatively(req, reply abi.Message) {
	_ = reply.Decode(nil) // empties it
	switch req := req.(type) {
	case *abi.LeaseRequest:
		lease.Decide(new(lease.Defaults()), req, reply.(*abi.LeaseReply))
	case *abi.DiscoveryRequest:
		discovery.Decide(new(discovery.Defaults()), req, reply.(*abi.DiscoveryReply))
	case *abi.HealthRequest:
		health.Decide(new(health.Defaults()), req, reply.(*abi.HealthReply))
	case *abi.TokenRequest:
		token.Decide(new(token.Defaults()), req, reply.(*abi.TokenReply))
	case *abi.RouteRequest:
		route.Decide(new(route.Defaults()), req, reply.(*abi.RouteReply))
	}
	_ = Check(req, reply) // for its adjustments: the default settings give valid answers
}

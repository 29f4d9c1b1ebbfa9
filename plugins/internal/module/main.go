// Command module is the source of builtin.wasm: the five built-in policies as
// one ordinary plugin.
package main

import (
	"github.com/policyhost/policyhost/plugins/discovery"
	"github.com/policyhost/policyhost/plugins/health"
	"github.com/policyhost/policyhost/plugins/lease"
	"github.com/policyhost/policyhost/plugins/route"
	"github.com/policyhost/policyhost/plugins/token"
	"github.com/policyhost/policyhost/sdk"
)

func main() {
	sdk.Serve("builtin", "1",
		sdk.Lease(lease.Defaults(), lease.Decide),
		sdk.Discovery(discovery.Defaults(), discovery.Decide),
		sdk.Health(health.Defaults(), health.Decide),
		sdk.Token(token.Defaults(), token.Decide),
		sdk.Route(route.Defaults(), route.Decide),
	)
}

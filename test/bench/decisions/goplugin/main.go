// The rule as a Go plugin.
package main

import (
	"github.com/policyhost/policyhost/host/test/bench/decisions/rule"
	"github.com/policyhost/policyhost/sdk"
)

func main() { sdk.Serve("rule", "1.0.0", sdk.Route(rule.Settings{}, rule.Decide)) }

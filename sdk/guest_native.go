//go:build !wasip1

package sdk

import "github.com/policyhost/policyhost/abi"

func serve(p *plugin) {
	panic(p.name + " is a policyhost plugin: build it with GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared")
}

func log(_ abi.LogLevel, message string) { println(message) }

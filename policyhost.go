// Package policyhost is the root of a Kubernetes API gateway whose decisions
// are made by WebAssembly plugins.
//
// To embed the gateway, import [github.com/policyhost/policyhost/host]. To
// write a plugin, import [github.com/policyhost/policyhost/sdk]. This package
// only carries the SDKs' source, which go:embed can reach from nowhere else.
package policyhost

import (
	"embed"
	"io/fs"
)

//go:embed LICENSE abi/*.go abi/*.proto sdk/*.go sdk/internal sdk/rust/Cargo.toml sdk/rust/src plugins/*/*.go
var source embed.FS

// SDKSource returns the source of the Go and Rust SDKs and of the built-in
// policies, laid out as in the repository.
func SDKSource() fs.FS { return source }

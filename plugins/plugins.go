// Package plugins holds the built-in policies, compiled into one wasm module.
// The packages beneath it are their source, one for each hook; a plugin of your
// own may import one to build on its answer.
//
// The module is committed so that "go install" works. "make plugins" rebuilds
// it, and "make lint" fails if it differs from its source.
package plugins

import _ "embed" // for the module

//go:embed builtin.wasm
var module string

// Module returns a copy of the wasm module that implements every hook.
func Module() []byte { return []byte(module) }

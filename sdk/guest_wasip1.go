package sdk

import (
	"unsafe"

	"github.com/policyhost/policyhost/abi"
)

// Exports are plain functions, so the instance that they share has to be a
// global. Each wasm instance has its own, and the host never overlaps calls.
var (
	instance *plugin
	input    []byte
)

// Go does not run main in a module that is built as a library. Running it here
// lets a plugin look like any other program and spares it an init function.
//
//go:linkname runMain main.main
func runMain()

func serve(p *plugin) { instance = p }

//go:wasmimport policyhost log
func hostLog(level int32, message string)

func log(level abi.LogLevel, message string) { hostLog(int32(level), message) }

//go:wasmexport policyhost_abi_v1
func abiVersion() {}

//go:wasmexport buffer
func buffer(size uint32) *byte {
	if int(size) >= len(input) {
		input = make([]byte, max(2*int(size), 4096))
	}
	return &input[0]
}

//go:wasmexport configure
func configure(ptr *byte, size uint32) uint64 {
	instance = &plugin{}
	runMain()
	return pack(instance.configure(unsafe.Slice(ptr, size)))
}

//go:wasmexport decide_lease
func decideLease(ptr *byte, size uint32) uint64 {
	return pack(instance.decide(abi.HookLease, unsafe.Slice(ptr, size)))
}

//go:wasmexport decide_discovery
func decideDiscovery(ptr *byte, size uint32) uint64 {
	return pack(instance.decide(abi.HookDiscovery, unsafe.Slice(ptr, size)))
}

//go:wasmexport decide_health
func decideHealth(ptr *byte, size uint32) uint64 {
	return pack(instance.decide(abi.HookHealth, unsafe.Slice(ptr, size)))
}

//go:wasmexport decide_token
func decideToken(ptr *byte, size uint32) uint64 {
	return pack(instance.decide(abi.HookToken, unsafe.Slice(ptr, size)))
}

//go:wasmexport decide_route
func decideRoute(ptr *byte, size uint32) uint64 {
	return pack(instance.decide(abi.HookRoute, unsafe.Slice(ptr, size)))
}

// pack locates a reply for the host. The plugin keeps it alive until the next call.
func pack(reply []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(reply))))<<32 | uint64(len(reply))
}

// Linters do not know that go:wasmexport is a use.
var _ = [...]any{abiVersion, buffer, configure, decideLease, decideDiscovery, decideHealth, decideToken, decideRoute}

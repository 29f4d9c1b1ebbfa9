// Package abi is version 1 of the contract between policyhost and a plugin:
// the names that a module exports, and the messages that cross the boundary.
//
// policyhost.proto defines the messages. The codec here is written out by hand
// because it also runs inside plugins, where reflection and allocation cost
// more than the decision does. Every message has two methods:
//
//	Append(b []byte) []byte  appends the encoded message to b
//	Decode(b []byte) error   replaces the message with the one in b
//
// Decode reuses the message's slices and maps, and its strings point into b.
// Clone a string that must outlive the next change to b.
package abi

// Version is the version of the ABI that this package describes.
const Version = 1

// What a module exports, besides the function that Hook.Export names.
const (
	ExportMemory     = "memory"
	ExportVersion    = "policyhost_abi_v1"
	ExportInitialize = "_initialize"
	ExportBuffer     = "buffer"
	ExportConfigure  = "configure"
)

// The one function that the host offers besides WASI:
// policyhost.log(level, ptr, len).
const (
	ImportModule = "policyhost"
	ImportLog    = "log"
)

// LogLevel is the first argument of policyhost.log.
type LogLevel int32

// The levels of a log line.
const (
	LogDebug LogLevel = 0
	LogInfo  LogLevel = 1
	LogWarn  LogLevel = 2
	LogError LogLevel = 3
)

// Hooks lists every hook.
func Hooks() []Hook {
	return []Hook{HookLease, HookDiscovery, HookHealth, HookToken, HookRoute}
}

// Export is the name of the function that decides for the hook.
func (h Hook) Export() string { return "decide_" + string(h) }

// Message is a pointer to any request or reply of this package.
type Message interface {
	Append(b []byte) []byte
	Decode(b []byte) error
}

// ConfigureRequest is sent once to each instance, before any decision.
type ConfigureRequest struct {
	// Hook is the hook that the instance will serve. It is empty when the host
	// only wants the plugin described; Settings are then not to be checked.
	Hook Hook
	// Settings is a JSON object. Empty means the same as {}.
	Settings []byte
}

// ConfigureReply answers a ConfigureRequest. An empty one means success.
type ConfigureReply struct {
	// Error refuses the hook or the settings when it is not empty.
	Error   string
	Name    string
	Version string
	// Hooks are those that the plugin implements. None means every hook whose
	// function the module exports.
	Hooks []Hook
}

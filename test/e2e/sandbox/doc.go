// Package sandbox tests that plugins are contained, and can be proved before
// they go live, with the built program in front of real API servers.
package sandbox

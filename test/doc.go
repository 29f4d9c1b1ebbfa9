// Package test is the root of the module that holds the tests against real API
// servers, the comparisons with upstream, the drill and the benchmarks.
package test

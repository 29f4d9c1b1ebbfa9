// The programs that make releases and guard the public API. They need nothing
// of the product but its files.
module github.com/policyhost/policyhost/tools

go 1.26.0

require (
	github.com/bufbuild/protocompile v0.14.1
	github.com/opencontainers/go-digest v1.0.0
	github.com/opencontainers/image-spec v1.1.1
	golang.org/x/crypto/x509roots/fallback v0.0.0-20261202032733-168022f7de66
	google.golang.org/protobuf v1.36.12-0.20260120151049-f2248ac996af
)

require golang.org/x/sync v0.24.0 // indirect

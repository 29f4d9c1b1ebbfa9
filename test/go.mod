// Tests and tools whose dependencies an embedder should never download. The
// module's path lies under host/ so that it may import host/internal.
module github.com/policyhost/policyhost/host/test

go 1.26.0

replace github.com/policyhost/policyhost => ../

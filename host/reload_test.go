package host_test

import (
	"path/filepath"
	"testing"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/host"
	"github.com/policyhost/policyhost/host/internal/modules"
	"github.com/policyhost/policyhost/host/internal/modules/registrytest"
	"github.com/policyhost/policyhost/host/internal/wasm/wasmtest"
)

func (f *fixture) useStateDir() {
	f.config.StateDir = f.TempDir()
	wasmtest.ShareCache(f.T, filepath.Join(f.config.StateDir, "cache"))
}

func TestABadPushDoesNotDisplaceTheStoredModule(t *testing.T) {
	f, registry, good := prepare(t, newer), registrytest.Start(t), wasmtest.Doing(abi.HookRoute, "abstain")
	push := func(module []byte) {
		_, err := modules.Push(t.Context(), registry.Host+"/route:v1", "route.wasm", module, registry.Config)
		must(t, err)
	}
	f.useStateDir()
	f.config.Registries = registry.Config
	f.config.Policies.Route = &host.Policy{Module: "oci://" + registry.Host + "/route:v1"}
	push(good)
	f.start()
	push(good[:len(good)/2])
	if f.host.Reload(t.Context(), f.config) == nil {
		t.Fatal("half a module was loaded")
	}
	f.stop()

	registry.SetDown(true)
	if got := f.start().status().Policies["route"].SHA256; got != modules.Digest(good) {
		t.Errorf("it came up with the module %s", got)
	}
}

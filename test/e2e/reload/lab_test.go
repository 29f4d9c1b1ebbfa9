package reload

import (
	"testing"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
)

func TestOnRealServers(t *testing.T) {
	l := harness.Lab(t, lab.Versions(lab.Old, lab.New))
	t.Run("the file", func(t *testing.T) { testFile(t, l) })
	t.Run("the ConfigMap", func(t *testing.T) { testConfigMap(t, l) })
	t.Run("a registry", func(t *testing.T) { testRegistry(t, l) }) // last: it kills the servers
}

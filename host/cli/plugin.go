package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/policyhost/policyhost/host/internal/modules"
	"github.com/policyhost/policyhost/host/internal/wasm"
	"github.com/policyhost/policyhost/plugins"
)

func newPluginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plugin",
		Short: "Write, test and publish plugins",
	}
	cmd.AddCommand(newPluginNewCommand())
	cmd.AddCommand(newPluginRunCommand())
	cmd.AddCommand(newPluginTestCommand())
	cmd.AddCommand(newPluginPushCommand())
	cmd.AddCommand(newPluginPullCommand())
	return cmd
}

// compileModule compiles a file, which may be gzipped, or the built-in module.
// The caller must Release it.
func compileModule(name string) (*wasm.Module, error) {
	binary := plugins.Module()
	if name != "builtin" {
		var err error
		if binary, err = modules.ReadFile(name, ""); err != nil {
			return nil, err
		}
	}
	module, err := wasm.NewRuntime(wasm.Options{}).Compile(binary)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return module, nil
}

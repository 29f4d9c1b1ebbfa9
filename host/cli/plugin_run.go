package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/host/internal/cases"
	"github.com/policyhost/policyhost/host/internal/message"
	"github.com/policyhost/policyhost/host/internal/wasm"
)

func newPluginRunCommand() *cobra.Command {
	var hookName, settingsText string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "run MODULE [INPUT]",
		Short: "Ask a plugin for one decision",
		Long: `Put one request to a plugin in the gateway's sandbox, and print its reply as
JSON, or "abstain". MODULE is a file, or "builtin". INPUT is a YAML or JSON file;
without it, or with "-", the request is read from standard input.`,
		Example: `  echo '{userAgent: kubelet/v1.34.0, candidates: [{version: v1.33.4}, {version: v1.34.3}]}' |
    policyhost plugin run builtin --hook route
  policyhost plugin run plugin.wasm input.yaml --settings '{avoid: [cp-1]}'`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			settings, err := cases.ParseSettings("--settings", []byte(settingsText))
			if err != nil {
				return usageError("%v", err)
			}
			module, err := compileModule(args[0])
			if err != nil {
				return err
			}
			defer module.Release()
			hook, err := chooseHook(module, hookName)
			if err != nil {
				return err
			}
			input, err := readInput(cmd, args[1:], hook)
			if err != nil {
				return err
			}
			runner := cases.Runner{Module: module, Timeout: timeout, Logger: guestLogger(cmd)}
			return printAnswer(cmd, args[0], runner.Ask(hook, settings, input))
		},
	}
	hookFlag(cmd, &hookName, "the hook to ask, if the plugin has several")
	cmd.Flags().StringVar(&settingsText, "settings", "", "the plugin's settings, as YAML or JSON")
	cmd.Flags().DurationVar(&timeout, "timeout", wasm.DefaultTimeout, "the time budget of the decision")
	return cmd
}

// chooseHook returns the hook that was named, or else the plugin's only one.
func chooseHook(module *wasm.Module, name string) (abi.Hook, error) {
	if name != "" {
		hook, err := message.ParseHook(name)
		if err != nil {
			return "", usageError("--hook: %v", err)
		}
		return hook, nil
	}
	instance, err := module.Instantiate(wasm.Config{})
	if err != nil {
		return "", err
	}
	defer instance.Close()
	if hooks := instance.Plugin.Hooks; len(hooks) != 1 {
		return "", usageError("the plugin has the hooks %v; choose one with --hook", hooks)
	}
	return instance.Plugin.Hooks[0], nil
}

func readInput(cmd *cobra.Command, args []string, hook abi.Hook) (abi.Message, error) {
	source, in := "standard input", cmd.InOrStdin()
	if len(args) > 0 && args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source, in = args[0], file
	}
	return cases.ReadInput(source, in, hook)
}

func printAnswer(cmd *cobra.Command, module string, answer cases.Answer) error {
	if answer.Err != nil {
		if fault, ok := errors.AsType[*wasm.Fault](answer.Err); ok {
			for line := range bytes.Lines([]byte(fault.Output)) {
				fmt.Fprintln(cmd.ErrOrStderr(), wasm.Printable(string(bytes.TrimRight(line, "\n"))))
			}
		}
		return fmt.Errorf("%s: %w", module, answer.Err)
	}
	if answer.Reply == nil {
		_, err := io.WriteString(cmd.OutOrStdout(), "abstain\n")
		return err
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(message.Marshal(answer.Reply))
}

// guestLogger shows all that a plugin logs, without the time of day.
func guestLogger(cmd *cobra.Command) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{
		Level: slog.LevelDebug,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}

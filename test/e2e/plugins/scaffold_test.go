package plugins

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/host/test/e2e/harness"
)

// project scaffolds a plugin outside the checkout, in a folder with an awkward name.
func project(t *testing.T, language string, hook abi.Hook, flags ...string) shell {
	t.Helper()
	if language == "rust" {
		needRust(t)
	}
	sh := shell{t: t, dir: filepath.Join(t.TempDir(), "My Plugin")}
	shell{t: t}.run(append([]string{harness.Binary(t), "plugin", "new", sh.dir, "--hook", string(hook), "--lang", language}, flags...)...)
	return sh
}

func TestANewProjectPassesAtOnceAndOffline(t *testing.T) {
	for _, language := range []string{"go", "rust"} {
		for _, hook := range abi.Hooks() {
			t.Run(language+" "+string(hook), func(t *testing.T) {
				t.Parallel()
				var flags []string
				if hook == abi.HookToken {
					flags = []string{"--sdk", inRepository(t, "sdk")}
				}
				project(t, language, hook, flags...).expect(0, []string{"make", "test"}, "3 of 3 cases passed")
			})
		}
	}
}

func TestAnAuthorsMistakesAreShown(t *testing.T) {
	sh := project(t, "go", abi.HookRoute)
	source, err := os.ReadFile(filepath.Join(sh.dir, "main.go"))
	harness.Must(t, err)
	before, after, _ := strings.Cut(string(source), "\tfor i, backend")
	sh.write("main.go", before+`	if req.Verb == "delete" { _ = req.Groups[3] }
	if calls++; calls > 1 { reply.Reason = "again" }
	for i, backend`+after+"\nvar calls int\n")
	sh.run("make", "build")

	policyhost := harness.Binary(t)
	sh.expect(1, []string{policyhost, "plugin", "test", "plugin.wasm"},
		"FAIL  leaves out the avoided server (cases.yaml:5)", "keep no state between calls", `"reason":"again"`)
	sh.stdin = "verb: delete"
	sh.expect(1, []string{policyhost, "plugin", "run", "plugin.wasm"},
		"index out of range [3] with length 0 at example.com/my-plugin/main.go:17")
}

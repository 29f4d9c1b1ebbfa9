package plugins

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
)

// A manual is a page that a test reads from top to bottom, as a user would.
type manual struct {
	t    *testing.T
	rest string
}

func (m *manual) skipPast(text string) (skipped string) {
	m.t.Helper()
	skipped, rest, found := strings.Cut(m.rest, text)
	if !found {
		m.t.Fatalf("the manual no longer has %q at this point", text)
	}
	m.rest = rest
	return skipped
}

// block returns the first fenced block after some words.
func (m *manual) block(after string) string {
	m.t.Helper()
	m.skipPast(after)
	m.skipPast("```")
	m.skipPast("\n")
	return m.skipPast("```")
}

// command returns a shell command for the next indented line that starts so.
func (m *manual) command(start string) []string {
	m.t.Helper()
	m.skipPast("    " + start)
	return []string{"sh", "-c", start + m.skipPast("\n")}
}

func aNewUserFollowsTheManual(t *testing.T, l *lab.Lab) {
	page, err := os.ReadFile(inRepository(t, "docs/plugins.md"))
	harness.Must(t, err)
	m, g := manual{t, string(page)}, prepare(t, l, "")
	sh := shell{t: t, dir: g.Dir, env: []string{"PATH=" + filepath.Dir(harness.Binary(t)) + ":" + os.Getenv("PATH")}}

	sh.expect(0, m.command("policyhost plugin new"))
	test := m.command("make")
	sh.expect(0, test, "3 of 3 cases passed")
	for _, file := range []string{"guard/main.go", "guard/main_test.go", "guard/cases.yaml"} {
		sh.write(file, m.block("Replace `"+file+"`"))
	}
	sh.expect(0, test, "2 of 2 cases passed")
	sh.expect(0, m.command("echo"), `"status": 403`)

	shadow := m.block("### 4. Shadow")
	base := harness.Config(l) + m.block("### 5. Replay")
	harness.Must(t, g.WriteConfig(base))
	g.start()
	harness.Must(t, g.WriteConfig(base+shadow))
	g.await("the shadow", func() bool { return g.status().Policies["route"].Shadow != nil })
	kubectl := g.kubectl()
	kubectl.Run(t, "get", "pods", "-A")
	g.await("one disagreement", func() bool { return g.status().Policies["route"].Shadow.Disagreements == 1 })
	sh.expect(0, []string{harness.Binary(t), "status", "--admin", g.Admin, "-o", "yaml"}, "list pods one namespace at a time")

	g.await("the decision to be logged", func() bool {
		log, _ := os.ReadFile(filepath.Join(g.Dir, "decisions.jsonl"))
		return strings.Contains(string(log), `"resource":"pods"`)
	})
	sh.expect(1, m.command("policyhost plugin replay"), "list pods one namespace at a time")

	harness.Must(t, g.WriteConfig(base+m.block("### 6. Go live")))
	g.await("the plugin to go live", func() bool { return g.status().Policies["route"].Name == "guard" })
	if _, err := kubectl.Try(t.Context(), "", "get", "pods", "-A"); err == nil || !strings.Contains(err.Error(), "list pods one namespace at a time") {
		t.Errorf("kubectl get pods -A: got %v, want the plugin's refusal", err)
	}
	kubectl.Run(t, "get", "pods", "-n", "default")
}

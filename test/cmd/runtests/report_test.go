package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func inModule(t *testing.T, tests string) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"go.mod": "module sample\n", "sample_test.go": "package sample\nimport \"testing\"\n" + tests} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestASkipIsListedWithItsReasonAndFailsOnlyInCI(t *testing.T) {
	inModule(t, `func TestChart(t *testing.T) { t.Log("looking"); t.Skip("helm is not on PATH") }`)
	file := filepath.Join(t.TempDir(), "left-out.txt")
	t.Setenv("CI", "")
	if err := run([]string{"."}, file); err != nil {
		t.Error(err)
	}
	if got, _ := os.ReadFile(file); string(got) != "  Because helm is not on PATH:\n    sample.TestChart\n" {
		t.Errorf("the list is %q", got)
	}
	t.Setenv("CI", "true")
	if err := run([]string{"."}, ""); err == nil {
		t.Error("a skip passed under CI=true")
	}
}

func TestFailuresAndBrokenBuildsFailTheRun(t *testing.T) {
	for _, tests := range []string{`func TestA(t *testing.T) { t.Fail() }`, `func TestA(t *testing.T) { missing() }`} {
		inModule(t, tests)
		if err := run([]string{"."}, ""); err == nil {
			t.Errorf("%s passed", tests)
		}
	}
}

func TestOnlyTheOutputOfFailedAndUnfinishedTestsIsShown(t *testing.T) {
	var out strings.Builder
	r := newReport(&out)
	for test, end := range map[string]string{"TestFine": "pass", "TestWrong": "fail", "TestStuck": "pause"} {
		r.add(event{Action: "output", Package: "p", Test: test, Output: "from " + test + "\n"})
		r.add(event{Action: end, Package: "p", Test: test})
	}
	r.add(event{Action: "fail", Package: "p"})
	if out.String() != "from TestWrong\nfrom TestStuck\n" {
		t.Errorf("the output is %q", &out)
	}
}

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// event is one line of go test -json.
type event struct {
	Action, Package, Test, Output string
}

type report struct {
	out            io.Writer
	passed, failed int
	// leftOut lists tests by the reason that they gave for skipping.
	leftOut map[string][]string
	// output holds, by package and test, the lines of tests that have not ended.
	output map[string]map[string][]string
	// logPrefix is the file and line that testing puts before a message.
	logPrefix *regexp.Regexp
}

func newReport(out io.Writer) *report {
	return &report{
		out: out, leftOut: map[string][]string{}, output: map[string]map[string][]string{},
		logPrefix: regexp.MustCompile(`^\s*\S+\.go:\d+: `),
	}
}

func (r *report) read(events io.Reader) error {
	for decoder := json.NewDecoder(events); ; {
		var e event
		if err := decoder.Decode(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading the output of go test: %w", err)
		}
		r.add(e)
	}
}

func (r *report) add(e event) {
	if r.output[e.Package] == nil {
		r.output[e.Package] = map[string][]string{}
	}
	pending := r.output[e.Package]
	switch e.Action {
	case "build-output":
		fmt.Fprint(r.out, e.Output)
	case "output":
		if !strings.HasPrefix(e.Output, "=== ") {
			pending[e.Test] = append(pending[e.Test], e.Output)
		}
	case "pass", "fail", "skip":
		if e.Test == "" {
			r.endPackage(e, pending)
		} else {
			r.endTest(e, pending[e.Test])
			delete(pending, e.Test)
		}
	}
}

func (r *report) endTest(e event, lines []string) {
	switch e.Action {
	case "pass":
		r.passed++
	case "fail":
		r.failed++
		fmt.Fprint(r.out, strings.Join(lines, ""))
	case "skip":
		var reason string
		for _, line := range lines {
			if r.logPrefix.MatchString(line) {
				reason = strings.TrimSpace(r.logPrefix.ReplaceAllString(line, ""))
			}
		}
		reason = cmp.Or(reason, "no reason was given")
		r.leftOut[reason] = append(r.leftOut[reason], path.Base(e.Package)+"."+e.Test)
	}
}

func (r *report) endPackage(e event, pending map[string][]string) {
	switch own := pending[""]; {
	case e.Action == "fail":
		// Tests that are still pending were cut off by a panic or the timeout.
		for _, test := range slices.Backward(slices.Sorted(maps.Keys(pending))) {
			fmt.Fprint(r.out, strings.Join(pending[test], ""))
		}
	case e.Action == "pass" && len(own) > 0:
		fmt.Fprint(r.out, own[len(own)-1])
	}
}

func (r *report) describeLeftOut() string {
	var text strings.Builder
	for _, reason := range slices.Sorted(maps.Keys(r.leftOut)) {
		fmt.Fprintf(&text, "  Because %s:\n    %s\n", reason, strings.Join(r.leftOut[reason], "\n    "))
	}
	return text.String()
}

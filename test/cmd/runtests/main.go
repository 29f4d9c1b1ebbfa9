// Runtests is go test that does not let a skipped test pass unnoticed. It prints
// a line for each package and the output of failures, and lists what was left
// out with the reasons. Under CI=true, leaving anything out is a failure.
//
//	runtests [-left-out FILE] -- [go test arguments]
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	leftOutFile := flag.String("left-out", "", "also append what was left out to this `file`")
	flag.Parse()
	if err := run(flag.Args(), *leftOutFile); err != nil {
		fmt.Fprintln(os.Stderr, "runtests:", err)
		os.Exit(1)
	}
}

func run(args []string, leftOutFile string) error {
	r := newReport(os.Stdout)
	if i := slices.Index(args, "-race"); i >= 0 && !cgoWorks() {
		args = slices.Delete(args, i, i+1)
		r.leftOut["it needs cgo and a C compiler"] = []string{"the race detector"}
	}
	test := exec.Command("go", append([]string{"test", "-json"}, args...)...)
	test.Stderr = os.Stderr
	events, err := test.StdoutPipe()
	if err != nil {
		return err
	}
	if err := test.Start(); err != nil {
		return err
	}
	readErr := r.read(events)
	_, _ = io.Copy(io.Discard, events)
	err = errors.Join(test.Wait(), readErr)
	fmt.Printf("%d tests passed, %d failed\n", r.passed, r.failed)

	leftOut := r.describeLeftOut()
	if leftOut == "" {
		return err
	}
	fmt.Print("Left out:\n", leftOut)
	if os.Getenv("CI") == "true" {
		err = errors.Join(err, errors.New("nothing may be left out under CI=true"))
	}
	if leftOutFile != "" {
		earlier, _ := os.ReadFile(leftOutFile)
		err = errors.Join(err, os.WriteFile(leftOutFile, append(earlier, leftOut...), 0o644))
	}
	return err
}

// cgoWorks relies on Go, which turns cgo off when it finds no C compiler.
func cgoWorks() bool {
	enabled, _ := exec.Command("go", "env", "CGO_ENABLED").Output()
	return strings.TrimSpace(string(enabled)) == "1"
}

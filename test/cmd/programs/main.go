// Programs installs Kubernetes and builds etcd for the tests that run them, so
// that a slow download uses up no test's time. It fails nothing itself: a test
// that lacks a program tries once more, and then says why it was left out.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/policyhost/policyhost/internal/lab"
)

func main() {
	if err := lab.Install(context.Background(), os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "programs:", err)
	}
}

// Command host is the policyhost binary.
package main

import (
	"os"

	"github.com/policyhost/policyhost/host/cli"
)

func main() {
	os.Exit(cli.Execute(cli.NewCommand()))
}

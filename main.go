// Patchbay registers AI agents and runs them durably.
package main

import (
	"os"

	"patchbay/proto/cli"
)

func main() { os.Exit(cli.Main()) }

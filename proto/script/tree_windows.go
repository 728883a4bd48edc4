package script

import (
	"context"
	"os/exec"
	"strconv"
)

// startTree starts a program so that stopping it kills all that it started. Windows has no gentler way.
func startTree(process *exec.Cmd) (finish func(kill bool), err error) {
	process.Cancel = func() error {
		return exec.CommandContext(context.Background(), "taskkill", "/T", "/F", "/PID", strconv.Itoa(process.Process.Pid)).Run()
	}
	return func(bool) {}, process.Start()
}

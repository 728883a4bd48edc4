package script

import (
	"context"
	"os/exec"
	"strconv"
)

// ownTree makes stopping a program kill all that it started. Windows has no gentler way, so nothing is left to kill.
func ownTree(process *exec.Cmd) (kill func()) {
	process.Cancel = func() error {
		return exec.CommandContext(context.Background(), "taskkill", "/T", "/F", "/PID", strconv.Itoa(process.Process.Pid)).Run()
	}
	return func() {}
}

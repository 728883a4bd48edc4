//go:build unix

package script

import (
	"os/exec"
	"syscall"
)

// ownTree gives a program a process group, so that stopping it reaches all that it started.
// The function that it returns kills whatever has not stopped.
func ownTree(process *exec.Cmd) (kill func()) {
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(process.SysProcAttr)
	process.Cancel = func() error { return syscall.Kill(-process.Process.Pid, syscall.SIGTERM) }
	return func() { _ = syscall.Kill(-process.Process.Pid, syscall.SIGKILL) }
}

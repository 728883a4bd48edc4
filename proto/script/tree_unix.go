//go:build unix

package script

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// watchdog kills a process group if its input ends early, as it does however we die.
const watchdog = `read group && { read spare || kill -s KILL -- "-$group"; }`

// startTree starts a program in a process group of its own, so that stopping it reaches all that it started.
// Once the program has ended, finish kills what is left of the group, or spares it.
func startTree(process *exec.Cmd) (finish func(kill bool), err error) {
	// Its own group keeps a terminal's Ctrl-C from it.
	guard := exec.CommandContext(context.Background(), "/bin/sh", "-c", watchdog)
	guard.Env, guard.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	orders, err := guard.StdinPipe()
	if err != nil {
		return nil, err
	}
	_ = guard.Start() // an image without a shell has no watchdog, and its processes end with the container
	dismiss := func() {
		_ = orders.Close()
		_ = guard.Wait()
	}

	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	process.Cancel = func() error { return syscall.Kill(-process.Process.Pid, syscall.SIGTERM) }
	if err := process.Start(); err != nil {
		dismiss()
		return nil, err
	}
	fmt.Fprintln(orders, process.Process.Pid)
	return func(kill bool) {
		if kill {
			_ = syscall.Kill(-process.Process.Pid, syscall.SIGKILL)
		}
		_, _ = io.WriteString(orders, "\n")
		dismiss()
	}, nil
}

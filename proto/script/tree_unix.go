//go:build unix

package script

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// watchdog leads the program's process group, and kills it if its input ends early, as it does however we die.
// It is told the program's id because some, such as timeout, move to a group of their own.
const watchdog = `trap '' TERM; read pid && read spare || { kill -s KILL -- "-$pid"; kill -s KILL 0; }`

// startTree starts a program in a new process group, so that stopping it reaches all that it started.
// Once the program has ended, finish kills what is left of the group, or spares it.
func startTree(process *exec.Cmd) (finish func(kill bool), err error) {
	guard := exec.CommandContext(context.Background(), "/bin/sh", "-c", watchdog)
	guard.Env, guard.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	orders, err := guard.StdinPipe()
	if err != nil {
		return nil, err
	}
	dismiss := func() {
		_ = orders.Close()
		_ = guard.Wait()
	}
	group := 0 // in an image without a shell the program leads it, and ends with the container
	if guard.Start() == nil {
		group = guard.Process.Pid
	}
	signal := func(signal syscall.Signal) error {
		_ = syscall.Kill(-process.Process.Pid, signal)
		if group != 0 {
			return syscall.Kill(-group, signal)
		}
		return nil
	}

	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	process.Cancel = func() error { return signal(syscall.SIGTERM) }
	if err := process.Start(); err != nil {
		dismiss()
		return nil, err
	}
	fmt.Fprintln(orders, process.Process.Pid)
	return func(kill bool) {
		if kill {
			_ = signal(syscall.SIGKILL)
		}
		_, _ = io.WriteString(orders, "\n")
		dismiss()
	}, nil
}

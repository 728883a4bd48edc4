//go:build unix && !linux

package script

import "syscall"

// dieWithParent can be arranged only on Linux.
func dieWithParent(*syscall.SysProcAttr) {}

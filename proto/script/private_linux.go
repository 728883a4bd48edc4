package script

import "golang.org/x/sys/unix"

// keepPrivate closes our environment and memory in /proc to the programs that we start as our own user.
func keepPrivate() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }

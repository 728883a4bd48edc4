package script

import "syscall"

// dieWithParent keeps a program from running on after a crash, when nobody will hear its result.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

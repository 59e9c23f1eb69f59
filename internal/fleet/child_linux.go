package fleet

import "syscall"

// childAttributes keeps Ctrl-C from a child, whose parent ends it in good
// order, and has the kernel end it if the parent is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

package fleet

import "syscall"

// childAttributes gives a child a session of its own, as a service has. Ctrl-C
// then reaches only the parent, and Linux schedules the children apart. The
// kernel ends a child whose parent is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}

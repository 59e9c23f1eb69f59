//go:build !linux

package fleet

import "syscall"

// childAttributes keeps Ctrl-C from a child, whose parent ends it in good order.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

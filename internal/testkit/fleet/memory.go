package fleet

import (
	"fmt"
	"os/exec"
	"slices"

	"github.com/prometheus/procfs"
)

// RLIMIT_DATA counts memory that is mapped but not resident, which a container's
// limit does not. PeakMemory has no such allowance.
const (
	// untouched is the tables that Go's runtime and crypto map at the start.
	untouched = 72 << 20
	// givenBack is for pages that the heap has returned, which stay mapped.
	givenBack = 16 << 20
)

// capped returns the command under a cap on its memory. It sets RLIMIT_DATA, which
// needs no privilege: Linux then refuses to map more, and Go ends the process.
// GOMEMLIMIT is what the programs would set in a container of that size.
func capped(command *exec.Cmd, bytes int64) *exec.Cmd {
	script := fmt.Sprintf(`ulimit -d %d && exec "$0" "$@"`, (bytes+untouched+givenBack)>>10)
	shell := exec.Command("/bin/sh", slices.Concat([]string{"-c", script}, command.Args)...)
	shell.Env = append(slices.Clip(command.Env), fmt.Sprint("GOMEMLIMIT=", bytes/10*9))
	return shell
}

// PeakMemory returns the most bytes that the running process has had resident,
// less the pages of its program, which the kernel can drop. It needs Linux.
func (p *Process) PeakMemory() (int64, error) {
	proc, err := procfs.NewProc(p.Pid())
	if err != nil {
		return 0, fmt.Errorf("the memory of %s: %w", p.Name, err)
	}
	status, err := proc.NewStatus()
	if err != nil {
		return 0, fmt.Errorf("the memory of %s: %w", p.Name, err)
	}
	return int64(status.VmHWM - status.RssFile), nil
}

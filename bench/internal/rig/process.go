package rig

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const startPatience = 30 * time.Second

// Process is a running server.
type Process struct {
	Name  string
	pid   int
	index int
	pprof string
	ended chan struct{}
}

// Self is the benchmark's own process.
func Self() *Process { return &Process{Name: "caller", pid: os.Getpid()} }

// Command says how to run a server.
type Command struct {
	Name string
	Args []string
	Env  []string
	// Address accepts connections once the server is up.
	Address string
	// Cores, if set, is the list of cores that it is confined to, as taskset reads it.
	Cores string
	// hooked servers serve profiles if they were built for it.
	hooked bool
}

// Start runs a server until the rig closes, and waits for it to listen.
func (r *Rig) Start(ctx context.Context, c Command) (*Process, error) {
	if c.Cores != "" {
		c.Args = slices.Concat([]string{"taskset", "--cpu-list", c.Cores}, c.Args)
	}
	log, err := os.CreateTemp(cmp.Or(r.Logs, r.Dir), c.Name+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &Process{Name: c.Name, index: len(r.Processes), ended: make(chan struct{})}
	if c.hooked && r.Profile != "" {
		addresses, err := FreeAddresses(1)
		if err != nil {
			return nil, err
		}
		p.pprof = addresses[0]
		c.Env = append(c.Env, "BENCH_PPROF="+p.pprof)
	}
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = append(os.Environ(), c.Env...), r.Dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", c.Name, err)
	}
	p.pid = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // Every server ends by a signal.
		close(p.ended)
	}()
	r.Processes = append(r.Processes, p)
	r.Defer(func() { p.Stop(syscall.SIGKILL) })
	if err := Await(ctx, startPatience, func() error { return accepts(c.Address) }); err != nil {
		said, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("%s did not start: %w\n%s", c.Name, err, said)
	}
	return p, nil
}

func accepts(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Stop sends a signal and waits for the process to end.
func (p *Process) Stop(signal syscall.Signal) {
	select {
	case <-p.ended:
	default:
		_ = syscall.Kill(p.pid, signal) // It can only have ended meanwhile.
		<-p.ended
	}
}

// CPU returns the user and system time that the process has used, or zero once it has ended.
func (p *Process) CPU() time.Duration {
	// This is clock_getcpuclockid(3). Unlike /proc, it counts nanoseconds.
	const schedulerClock = 2
	var used unix.Timespec
	if unix.ClockGettime(int32(^p.pid<<3|schedulerClock), &used) != nil {
		return 0
	}
	return time.Duration(used.Nano())
}

// Memory is a process's resident bytes, now and at most so far.
type Memory struct{ Resident, Peak int64 }

// Memory is zero once the process has ended.
func (p *Process) Memory() Memory {
	proc, err := procfs.NewProc(p.pid)
	if err != nil {
		return Memory{}
	}
	status, _ := proc.NewStatus()
	return Memory{int64(status.VmRSS), int64(status.VmHWM)}
}

// Confine moves every thread of the process to a list of cores.
func (p *Process) Confine(cores string) error {
	said, err := exec.Command("taskset", "--all-tasks", "--cpu-list", "--pid", cores, fmt.Sprint(p.pid)).CombinedOutput()
	if err != nil {
		return fmt.Errorf("taskset: %w: %s", err, said)
	}
	return nil
}

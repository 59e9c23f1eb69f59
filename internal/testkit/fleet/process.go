package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/ration-limiter/ration/internal/testkit/netfault"
)

// logTail is how much of a crashed process's log its error quotes.
const logTail = 2000

// Process is one program of a fleet. One goroutine at a time may start and
// signal it; any may query it.
type Process struct {
	Name string
	// HTTP is the host:port of its health, metrics and API.
	HTTP string

	path, log string
	args      []string
	memory    int64 // its cap in bytes, or 0
	links     Links
	web       http.Client
	life      atomic.Pointer[life]
	crash     atomic.Pointer[error]
}

// life is one run of a process.
type life struct {
	process *os.Process
	doomed  atomic.Bool
	ended   chan struct{}
	err     error // set before ended is closed
}

func (f *Fleet) newProcess(name, program, httpAddress string, args ...string) *Process {
	return &Process{
		Name: name, HTTP: httpAddress, web: http.Client{Transport: &http.Transport{}}, args: args,
		path: filepath.Join(f.config.Bin, program), log: filepath.Join(f.Dir, name+".log"),
	}
}

// URL is the root of the process's HTTP server.
func (p *Process) URL() string { return "http://" + p.HTTP }

// Pid identifies the latest run.
func (p *Process) Pid() int { return p.life.Load().process.Pid }

// Running reports whether the process exists, frozen or not.
func (p *Process) Running() bool {
	l := p.life.Load()
	if l == nil {
		return false
	}
	select {
	case <-l.ended:
		return false
	default:
		return true
	}
}

// Launch starts those of the processes that are not running, and waits until all are ready.
func Launch(ctx context.Context, processes ...*Process) error {
	for _, p := range processes {
		if p.Running() {
			continue
		}
		if err := p.start(); err != nil {
			return fmt.Errorf("start %s: %w", p.Name, err)
		}
	}
	for _, p := range processes {
		err := Await(ctx, p.Name+" to be ready", func(ctx context.Context) error {
			if !p.Running() {
				return nil
			}
			_, err := p.fetch(ctx, "/readyz")
			return err
		})
		if err := errors.Join(err, p.crashed()); err != nil {
			return err
		}
	}
	return nil
}

func (p *Process) start() error {
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	if err := p.links.open(); err != nil {
		return err
	}
	command := p.command()
	command.Stdout, command.Stderr, command.SysProcAttr = log, log, childAttributes()
	if err := command.Start(); err != nil {
		p.links.Each((*netfault.Proxy).Close)
		return err
	}
	l := &life{process: command.Process, ended: make(chan struct{})}
	p.life.Store(l)
	go func() {
		defer close(l.ended)
		l.err = command.Wait()
		p.links.Each((*netfault.Proxy).Close)
		if !l.doomed.Load() {
			crash := fmt.Errorf("%s ended by itself (%v):\n%s", p.Name, command.ProcessState, p.tail())
			p.crash.Store(&crash)
		}
	}()
	return nil
}

func (p *Process) command() *exec.Cmd {
	command := exec.Command(p.path, p.args...)
	command.Env = slices.DeleteFunc(os.Environ(), isSetting)
	if p.memory > 0 {
		return capped(command, p.memory)
	}
	return command
}

// isSetting picks the variables that would point a fleet at the user's own installation.
func isSetting(variable string) bool {
	return strings.HasPrefix(variable, "RATION_") || strings.HasPrefix(variable, "ETCD_")
}

func (p *Process) tail() []byte {
	log, _ := os.ReadFile(p.log) // the crash is worth reporting without it
	// Go's runtime gives its reason first, and then every stack.
	if reason := bytes.LastIndex(log, []byte("fatal error: ")); reason >= 0 {
		return log[reason:min(reason+logTail, len(log))]
	}
	return log[max(len(log)-logTail, 0):]
}

func (p *Process) crashed() error {
	if crash := p.crash.Load(); crash != nil {
		return *crash
	}
	return nil
}

func (p *Process) signal(signal syscall.Signal) {
	if l := p.life.Load(); l != nil {
		if signal == syscall.SIGTERM || signal == syscall.SIGKILL {
			l.doomed.Store(true)
		}
		_ = l.process.Signal(signal) // it fails only for a process that has ended
	}
}

// Freeze sends SIGSTOP.
func (p *Process) Freeze() { p.signal(syscall.SIGSTOP) }

// Thaw sends SIGCONT.
func (p *Process) Thaw() { p.signal(syscall.SIGCONT) }

// Stop sends SIGTERM and waits for a clean end.
func (p *Process) Stop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p.signal(syscall.SIGTERM)
	l := p.life.Load()
	select {
	case <-l.ended:
	case <-ctx.Done():
		return fmt.Errorf("waiting for %s to stop: %w", p.Name, ctx.Err())
	}
	// etcd cleans up, and then raises the signal again.
	if exit, ok := errors.AsType[*exec.ExitError](l.err); ok && exit.Exited() {
		return fmt.Errorf("%s stopped with %w:\n%s", p.Name, exit, p.tail())
	}
	return nil
}

// Kill sends SIGKILL to all the processes at once, and waits until they are gone.
func Kill(processes ...*Process) {
	for _, p := range processes {
		p.signal(syscall.SIGKILL)
	}
	for _, p := range processes {
		if l := p.life.Load(); l != nil {
			<-l.ended
		}
	}
}

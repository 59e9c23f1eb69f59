// Package rig runs the servers that a benchmark measures, as real processes on
// loopback, and reads what they cost. It needs Linux.
package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Flags are the settings of every benchmark, tagged for kong.
type Flags struct {
	Bin     string `default:"bin" type:"path" help:"Directory of the leader, agent and etcd programs."`
	Profile string `type:"path" placeholder:"DIR" help:"Write CPU profiles of the caller and the servers here. Use make's PROFILE, which builds the servers for it."`
	Logs    string `type:"existingdir" placeholder:"DIR" help:"Keep the servers' logs here."`
}

// Rig owns some processes and their files.
type Rig struct {
	Flags
	Dir       string
	Processes []*Process
	cleanups  []func()
}

// New returns an empty rig.
func New(flags Flags) (*Rig, error) {
	dir, err := os.MkdirTemp("", "ration-bench-")
	return &Rig{Flags: flags, Dir: dir}, err
}

// Defer has Close call f, before it undoes anything older.
func (r *Rig) Defer(f func()) { r.cleanups = append(r.cleanups, f) }

// Close ends the rig's processes and removes their files.
func (r *Rig) Close() {
	for _, f := range slices.Backward(r.cleanups) {
		f()
	}
	_ = os.RemoveAll(r.Dir)
}

// CPU returns the time that the rig's processes have used.
func (r *Rig) CPU() (total time.Duration) {
	for _, p := range r.Processes {
		total += p.CPU()
	}
	return total
}

// Resident returns the bytes that they hold in memory.
func (r *Rig) Resident() (total int64) {
	for _, p := range r.Processes {
		total += p.Memory().Resident
	}
	return total
}

func (r *Rig) path(name string) string { return filepath.Join(r.Dir, name) }

// FreeAddresses returns n different loopback addresses that nothing listens on.
func FreeAddresses(n int) ([]string, error) {
	addresses := make([]string, n)
	for i := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses[i] = listener.Addr().String()
	}
	return addresses, nil
}

// Await polls until check succeeds, and returns its last error after patience.
func Await(ctx context.Context, patience time.Duration, check func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", patience, err)
		}
		if stopped := Sleep(ctx, 20*time.Millisecond); stopped != nil {
			return errors.Join(stopped, err)
		}
	}
}

// Sleep waits for d, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Progress tells the user what is going on.
func Progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

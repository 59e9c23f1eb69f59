package rig

import (
	"context"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Distant returns an address that reaches target with a round trip added, or
// target itself if that is zero. The program must have Delay as its command "delay".
func (r *Rig) Distant(ctx context.Context, target string, roundTrip time.Duration) (string, error) {
	if roundTrip == 0 {
		return target, nil
	}
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	addresses, err := FreeAddresses(1)
	if err != nil {
		return "", err
	}
	// The proxy stands for the network, so a rig of its own keeps it out of this one's CPU and memory.
	network, err := New(r.Flags)
	if err != nil {
		return "", err
	}
	r.Defer(network.Close)
	args := []string{self, "delay", addresses[0], target, roundTrip.String()}
	_, err = network.Start(ctx, Command{Name: "delay", Args: args, Address: addresses[0]})
	return addresses[0], err
}

// Delay is a command that forwards connections, and holds all bytes for half a round trip.
type Delay struct {
	Listen    string        `arg:""`
	Target    string        `arg:""`
	RoundTrip time.Duration `arg:""`
}

// Run serves until the process is killed.
func (d *Delay) Run() error {
	listener, err := net.Listen("tcp", d.Listen)
	if err != nil {
		return err
	}
	return d.serve(listener)
}

func (d *Delay) serve(listener net.Listener) error {
	for {
		near, err := listener.Accept()
		if err != nil {
			return err
		}
		far, err := net.Dial("tcp", d.Target)
		if err != nil {
			_ = near.Close()
			continue
		}
		go d.forward(near, far)
		go d.forward(far, near)
	}
}

// chunk is what one read returned, and when it is to be passed on.
type chunk struct {
	data []byte
	due  time.Time
}

const (
	chunkSize      = 64 << 10
	chunksInFlight = 1024
)

// forward keeps reading while earlier chunks wait, so that delays overlap as on a wire.
func (d *Delay) forward(from, to net.Conn) {
	inFlight := make(chan chunk, chunksInFlight)
	defer close(inFlight)
	go func() {
		_ = deliver(inFlight, to) // Both ends learn of a failure from the close.
		_ = to.Close()
		for range inFlight {
			// The reader must not block on chunks that have nowhere to go.
		}
	}()
	buffer := make([]byte, chunkSize)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		inFlight <- chunk{slices.Clone(buffer[:n]), time.Now().Add(d.RoundTrip / 2)}
	}
}

// deliver waits on a timer of the kernel's, because an idle Go program rounds a sleep up to a millisecond.
func deliver(chunks <-chan chunk, to net.Conn) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	var expirations [8]byte
	for c := range chunks {
		if wait := time.Until(c.due); wait > 0 {
			setting := unix.ItimerSpec{Value: unix.NsecToTimespec(wait.Nanoseconds())}
			if err := unix.TimerfdSettime(fd, 0, &setting, nil); err != nil {
				return err
			}
			if _, err := timer.Read(expirations[:]); err != nil {
				return err
			}
		}
		if _, err := to.Write(c.data); err != nil {
			return err
		}
	}
	return nil
}

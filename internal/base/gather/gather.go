// Package gather keeps batches whole. The callers that one answer wakes often
// call again at once, and a sender that did not wait for them would split them
// into ever more messages, each of which costs as much as fifty calls.
package gather

import (
	"runtime"
	"sync/atomic"
)

// Gate wakes a sender once it has something to send and nobody holds the gate.
// Only goroutines that are ready to run may hold it, so it adds no idle wait.
type Gate struct {
	// open says whether the sender has had to wait for callers.
	open   chan bool
	holds  atomic.Int32
	wanted atomic.Bool
}

// New returns a gate that nobody holds.
func New() *Gate { return &Gate{open: make(chan bool, 1)} }

// Wait returns true after each Want, or once for several, and false when done is
// closed. It yields only if it has not waited for callers, so that those who are
// ready get one turn and not two, which matters in a process that is short of CPU.
func (g *Gate) Wait(done <-chan struct{}) bool {
	select {
	case waited := <-g.open:
		if !waited {
			runtime.Gosched()
		}
		return true
	case <-done:
		return false
	}
}

// Want says that there is something to send. It does not block.
func (g *Gate) Want() {
	g.wanted.Store(true)
	if !g.Held() {
		g.wake(false)
	}
}

// Hold is called before a caller is woken.
func (g *Gate) Hold() { g.holds.Add(1) }

// Release is called by the caller that has woken.
func (g *Gate) Release() {
	if g.holds.Add(-1) == 0 {
		g.wake(true)
	}
}

// Held reports whether some caller has yet to run.
func (g *Gate) Held() bool { return g.holds.Load() > 0 }

func (g *Gate) wake(waited bool) {
	if g.wanted.Swap(false) {
		select {
		case g.open <- waited:
		default:
		}
	}
}

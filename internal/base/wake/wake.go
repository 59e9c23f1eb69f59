// Package wake tells a goroutine that it has work, without waiting for it.
package wake

// Signal holds at most one wake-up. Its reader receives from it and then looks
// for all the work there is, since many sends may have become one.
type Signal chan struct{}

// New returns a signal with no wake-up pending.
func New() Signal { return make(Signal, 1) }

// Send leaves a wake-up, unless one is pending. It never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

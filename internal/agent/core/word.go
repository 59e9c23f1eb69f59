package core

import (
	"runtime"
	"sync/atomic"
)

// A word packs three counts, so that one compare-and-swap decides a call. From the
// lowest bit up: the tokens that are left, those that were issued, and the calls.
const (
	tokenBits   = 24
	maxInWord   = 1<<tokenBits - 1
	issuedShift = tokenBits
	callsShift  = 2 * tokenBits
	oneCall     = 1 << callsShift
	// A word with tooManyCalls admits no more. Values above it are marks, and have no tokens.
	tooManyCalls = 1<<64 - 2*oneCall
	// heldMark stands in a word that TakeAll holds.
	heldMark = tooManyCalls + oneCall
	// lanesMark stands in an entry's own word while lanes replace it.
	lanesMark = heldMark | 1<<issuedShift
)

// word is tokens that calls take without a lock.
type word struct{ atomic.Uint64 }

func (w *word) fill(issued, left int64) { w.Store(uint64(issued<<issuedShift | left)) }

// leftAfter returns what a word's value has left once it has paid a cost, and whether it can.
func leftAfter(value uint64, cost int64) (left int64, ok bool) {
	left = int64(value&maxInWord) - cost
	return left, left >= 0 && value < tooManyCalls
}

// paid returns a word's value once it has paid for a call.
func paid(value uint64, cost int64) uint64 { return value + oneCall - uint64(cost) }

// putBack undoes a call's cost, if at least that much has been taken.
func (w *word) putBack(amount int64) bool {
	old := w.Load()
	fits := old&maxInWord+uint64(amount) <= old>>issuedShift&maxInWord
	return fits && old != lanesMark && w.CompareAndSwap(old, old+uint64(amount))
}

// collect empties the word.
func (w *word) collect() (calls, left int64) {
	for {
		old := w.Load()
		if old != heldMark && w.CompareAndSwap(old, 0) {
			return int64(old >> callsShift), int64(old & maxInWord)
		}
		runtime.Gosched() // TakeAll holds a word for nanoseconds, and takes no lock.
	}
}

// Package budget bounds the memory that a process spends on keys, which callers
// can invent without end. It only counts: its users say what each thing costs.
package budget

import "sync/atomic"

// greed is how many times what is still free one part may hold. So a flood stops
// at 16/17 of what others have left, and any smaller part can then still grow.
const greed = 16

// Budget is a number of bytes that parts draw on. It is safe for concurrent use.
type Budget struct {
	size int64
	used atomic.Int64
}

// New returns a budget of size bytes.
func New(size int64) *Budget { return &Budget{size: size} }

// Size returns the whole budget.
func (b *Budget) Size() int64 { return b.size }

// Used returns what all parts hold. It can pass the size, since a key that has
// been let in is never forgotten when it grows.
func (b *Budget) Used() int64 { return b.used.Load() }

// Free returns what is left, which may be below zero.
func (b *Budget) Free() int64 { return b.size - b.Used() }

// Part returns a new part, which holds nothing.
func (b *Budget) Part() *Part { return &Part{budget: b} }

// Part is what one user of a budget holds, such as a rule.
type Part struct {
	budget *Budget
	used   atomic.Int64
}

// Used returns what the part holds.
func (p *Part) Used() int64 { return p.used.Load() }

// HasRoom reports whether the part may grow by some bytes and leave room for others.
func (p *Part) HasRoom(bytes int64) bool { return (p.Used()+bytes)/greed < p.budget.Free()-bytes }

// Add counts bytes whether or not there is room, or gives them back if negative.
func (p *Part) Add(bytes int64) {
	if bytes != 0 {
		p.used.Add(bytes)
		p.budget.used.Add(bytes)
	}
}

package core

import (
	"sync/atomic"
	"unsafe"

	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/base/budget"
)

const (
	// backlogDivisor gives the part of the budget for each of: unacknowledged reports,
	// the usage of untracked keys that waits to be sent, and hashed buckets. Draws may take drawBacklogs of them.
	backlogDivisor, drawBacklogs = 16, 4

	// These are costs without a name: of an entry with its place in the index and on
	// lists, of its parts with a few charges, and of what those may point to.
	entryBytes    = int64(unsafe.Sizeof(entry{})) + 48
	partsBytes    = int64(unsafe.Sizeof(parts{})) + 128
	fallbackBytes = int64(unsafe.Sizeof(fallback{})) + 48
	busyBytes     = 500
)

// memory is an agent's budget for keys. It is safe for concurrent use.
type memory struct {
	size, maxBacklog int64
	// entries is divided among the rules.
	entries *budget.Budget
	// untracked is the cost of the untracked entries that are on a list, and hashed that of hashed buckets.
	untracked, hashed atomic.Int64
	// draws is that of those which are not renewed.
	draws   atomic.Int64
	session *upstream.Session
}

func (m *memory) divide(bytes int64, session *upstream.Session) {
	m.size, m.maxBacklog, m.session = bytes, max(bytes/backlogDivisor, 1), session
	m.entries = budget.New(bytes - 3*m.maxBacklog)
}

func (m *memory) used() int64 {
	return m.entries.Used() + m.untracked.Load() + m.hashed.Load() + m.draws.Load() + m.session.UnackedBytes()
}

// overdrawn can be true, since keys grow and an opening reports all usage at once.
func (m *memory) overdrawn() bool { return m.used() >= m.size }

// windowFull reports whether all keys must hold their usage back until reports are acknowledged.
func (m *memory) windowFull() bool { return m.session.UnackedBytes() >= m.maxBacklog }

func (m *memory) drawsFull() bool { return m.draws.Load() >= drawBacklogs*m.maxBacklog }

// drawsOverflow can be true on a daemon, whose processes go by their own budgets.
func (m *memory) drawsOverflow() bool { return m.draws.Load() >= 2*drawBacklogs*m.maxBacklog }

// hasRoomForHints leaves half of the budget to the keys that are called here.
func (m *memory) hasRoomForHints() bool { return m.used() < m.size/2 }

// KeyMemory returns the bytes that keys take, and the budget for them.
func (c *Core) KeyMemory() (used, size int64) { return c.host.memory.used(), c.host.memory.size }

// bareBytes returns the cost of an entry without parts. Allocations are rounded up by as much as an eighth.
func bareBytes(key string) int64 { return entryBytes + int64(len(key)+len(key)/8) }

// hasRoom reports whether the rule may track another key.
func (t *Table) hasRoom(key string) bool {
	return t.memory.HasRoom(bareBytes(key)+partsBytes) && !t.host.memory.overdrawn()
}

// priceParts has the budget count what a tracked entry's parts take now.
func (e *entry) priceParts(p *parts) {
	if e.is(untracked | dropped) {
		return
	}
	price := partsBytes
	if p.holding != nil || p.waiters != nil {
		price += busyBytes
	}
	if p.batch.Load() != nil {
		price += busyBytes
	}
	e.table().memory.Add(price - int64(p.price))
	p.price = int32(price)
}

// price returns what the budget counts for a tracked entry.
func (e *entry) price() int64 {
	if p := e.parts.Load(); p != nil {
		return bareBytes(e.Name()) + int64(p.price)
	}
	return bareBytes(e.Name())
}

// countUntracked notes that an entry has joined a list, or left one.
func (e *entry) countUntracked(change int64) {
	if e.is(untracked) {
		e.host().memory.untracked.Add(change * (bareBytes(e.Name()) + partsBytes))
	}
}

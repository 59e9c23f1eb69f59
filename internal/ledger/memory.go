package ledger

import (
	"sync/atomic"

	"github.com/ration-limiter/ration/internal/base/budget"
)

const (
	// overflowDivisor gives the part of the budget that is kept for keys which
	// find no room. It buys about one hashed bucket for four keys that fit.
	overflowDivisor = 5
	// growthDivisor gives how far a rule may grow once it has no room for new keys.
	// That is half of what it has left for other rules.
	growthDivisor = 32

	// These are the costs, without a name, of a usual packed account, of a whole one
	// with its evidence and its place on lists, and of the parts that one may have.
	packedBytes  = 44
	accountBytes = 400
	extraBytes   = 160
	sharedBytes  = 1000

	// A name counts longNameWeight times beyond shortName. The checkpoints can hold
	// three copies of it, and must stay far smaller than the leader's memory.
	shortName, longNameWeight = 64, 4
)

// memory is the ledger's budget for keys.
type memory struct {
	// overflow pays for hashed buckets, and for the allotments.
	keys, overflow *budget.Budget
	// hashingRules is how many rules have hashed buckets.
	hashingRules atomic.Int64
}

func (m *memory) divide(bytes int64) {
	m.overflow = budget.New(bytes / overflowDivisor)
	m.keys = budget.New(bytes - m.overflow.Size())
}

// allotment is the most of the overflow that one kind of thing may take.
type allotment struct {
	*budget.Part
	most int64
}

func (m *memory) allot(divisor int64) allotment {
	return allotment{m.overflow.Part(), m.overflow.Size() / divisor}
}

func (a allotment) full() bool { return a.Used() >= a.most }

// KeyMemory returns the bytes that keys take, and the budget for them.
func (l *Ledger) KeyMemory() (used, size int64) {
	m := &l.memory
	return m.keys.Used() + m.overflow.Used(), m.keys.Size() + m.overflow.Size()
}

// nameSurcharge returns what a name costs beyond its own bytes.
func nameSurcharge(name string) int64 {
	return int64(max(len(name)-shortName, 0)) * (longNameWeight - 1)
}

// newKeyBytes returns what a key usually costs.
func newKeyBytes(name string) int64 { return packedBytes + int64(len(name)) + nameSurcharge(name) }

// wholeBytes returns what the account costs while it is not packed.
func (a *account) wholeBytes() int64 {
	bytes := accountBytes + int64(len(a.Name())) + a.pool.ListBytes()
	if a.extra != nil {
		bytes += extraBytes
	}
	if a.shared != nil {
		bytes += sharedBytes
	}
	return bytes
}

// overgrown reports whether the rule's accounts must stop growing. Its keys were
// let in at their smallest, and may all be used again.
func (a *account) overgrown() bool {
	c := a.shelf.census
	admitted := c.admitted.Load()
	return c.memory.Used() > admitted+admitted/growthDivisor && !c.memory.HasRoom(0)
}

// setPrice changes what the budget counts for a whole account.
func (a *account) setPrice(bytes int64) {
	a.shelf.census.memory.Add(bytes - int64(a.price))
	a.price = int32(bytes)
}

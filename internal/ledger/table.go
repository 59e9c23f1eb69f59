package ledger

import (
	"sync/atomic"

	"github.com/ration-limiter/ration/internal/base/budget"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// rulebook is a set of rules with their tables. It also keeps the tables of
// deleted rules while they have accounts, so that restoring one mints nothing.
type rulebook struct {
	set    *rules.Set
	tables map[string]*table
}

func (b *rulebook) revise(set *rules.Set, shards int, memory *memory, serials *atomic.Uint64) *rulebook {
	next := &rulebook{set: set, tables: make(map[string]*table, set.Len())}
	for name, t := range b.tables {
		if set.Get(name) != nil || t.own.live.Load()+t.hashed.live.Load() > 0 || t.allowances.inUse() {
			next.tables[name] = t
		}
	}
	for rule := range set.All() {
		if next.tables[rule.Name] == nil {
			t := &table{parts: make([]tablePart, shards)}
			t.own.memory, t.hashed.memory = memory.keys.Part(), memory.overflow.Part()
			t.hashed.inUse = &memory.hashingRules
			t.allowances.book.Init(rule.Name, serials)
			t.rule.Store(rule)
			next.tables[rule.Name] = t
		}
	}
	return next
}

// limits reports whether a key has a limit.
func (b *rulebook) limits(key protocol.Key) bool {
	rule := b.set.Get(key.Rule)
	return rule != nil && rule.Match(key.Name).Limit.Kind != rules.Unlimited
}

// table holds one rule's accounts.
type table struct {
	rule atomic.Pointer[rules.Rule]
	// own counts the accounts of keys, and hashed those of hashed buckets.
	own, hashed census
	parts       []tablePart // by shard, under its lock
	allowances  allowances
}

// census counts some accounts, and the memory that they take, over all shards.
type census struct {
	live   atomic.Int64
	memory *budget.Part
	// admitted is the memory that they took when the last was made.
	admitted atomic.Int64
	// inUse, if set, counts the censuses that have any account.
	inUse *atomic.Int64
}

// add counts one account more, or one less.
func (c *census) add(change int64) {
	live := c.live.Add(change)
	if c.inUse != nil && (live == 0 || live == change) {
		c.inUse.Add(change)
	}
}

// tablePart has no shelves until it needs them.
type tablePart struct {
	own, hashed *shelf
	totals      partTotals
}

package ledger

import (
	"sync/atomic"

	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// rulebook is a set of rules with their tables. It also keeps the tables of
// deleted rules while they have accounts, so that restoring one mints nothing.
type rulebook struct {
	set    *rules.Set
	tables map[string]*table
}

func (b *rulebook) revise(set *rules.Set, shards int) *rulebook {
	next := &rulebook{set: set, tables: make(map[string]*table, set.Len())}
	for name, t := range b.tables {
		if set.Get(name) != nil || t.live.Load() > 0 {
			next.tables[name] = t
		}
	}
	for rule := range set.All() {
		if next.tables[rule.Name] == nil {
			t := &table{parts: make([]tablePart, shards)}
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
	rule  atomic.Pointer[rules.Rule]
	live  atomic.Int64
	parts []tablePart // by shard, under its lock
}

type tablePart struct {
	accounts *keyed.Index[account]
	hashed   map[protocol.HashedKey]*account
	totals   Totals
}

func (p *tablePart) find(name string) *account {
	if p.accounts == nil {
		return nil
	}
	return p.accounts.Find(name)
}

// findHashed returns the hashed bucket that a key falls into, or nil.
func (p *tablePart) findHashed(name, override string) *account {
	if len(p.hashed) == 0 {
		return nil
	}
	return p.hashed[protocol.HashedKey{Slot: protocol.Slot(name), Override: override}]
}

func (a *account) hashedKey() protocol.HashedKey {
	return protocol.HashedKey{Slot: protocol.Slot(a.Name()), Override: a.extra.override}
}

func (p *tablePart) add(a *account, override string) {
	if a.hashed {
		if p.hashed == nil {
			p.hashed = map[protocol.HashedKey]*account{}
		}
		a.needExtra().override = override
		p.hashed[a.hashedKey()] = a
		return
	}
	if p.accounts == nil {
		p.accounts = new(keyed.Index[account])
		p.accounts.Init(1)
	}
	p.accounts.Obtain(a.Name(), func() *account { return a })
	a.table.live.Add(1)
}

func (p *tablePart) remove(a *account) {
	if a.hashed {
		delete(p.hashed, a.hashedKey())
		return
	}
	p.accounts.Remove(a)
	a.table.live.Add(-1)
}

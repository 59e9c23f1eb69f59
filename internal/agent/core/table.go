package core

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/rules"
)

// indexParts keeps the pause of growing an index short.
const indexParts = 32

// Table holds one rule's entries.
type Table struct {
	name    string
	own     atomic.Pointer[policy] // that of keys without an override
	deleted atomic.Bool
	index   keyed.Index[entry]

	live   atomic.Int64
	counts counts

	mu     sync.Mutex
	hashed map[hashedKey]*entry
}

// policy is what applies to an entry. Entries without an override share one.
type policy struct {
	table   *Table
	rule    *rules.Rule
	limit   *rules.Limit
	maxKeys int64
	since   time.Duration // when the rule arrived
}

type hashedKey struct {
	slot     uint64
	override string
}

func newTable(name string) *Table {
	t := &Table{name: name}
	t.index.Init(indexParts)
	return t
}

// Deleted reports whether the rule no longer exists.
func (t *Table) Deleted() bool { return t.deleted.Load() }

// Rule returns the current rule.
func (t *Table) Rule() *rules.Rule { return t.own.Load().rule }

func (t *Table) policyFor(key string) (*policy, rules.Match) {
	own := t.own.Load()
	match := own.rule.Match(key)
	if match.Limit == own.limit {
		return own, match
	}
	return &policy{t, own.rule, match.Limit, own.maxKeys, own.since}, match
}

// lock returns a key's entry, locked and up to date. It returns nil for an
// unlimited key that has none. Past the rule's cap the entry is a loose one,
// which lives only as long as the call.
func (c *Core) lock(now time.Duration, t *Table, key string) *entry {
	return c.lockFound(now, t, key, t.index.Find(key))
}

// lockFound is lock for a key that has been looked up already.
func (c *Core) lockFound(now time.Duration, t *Table, key string, e *entry) *entry {
	for {
		if e == nil {
			if e = c.create(now, t, key); e == nil {
				return nil
			}
		}
		e.mu.Lock()
		if !e.is(dropped) && e.policy.table == t {
			c.refresh(now, e)
			return e
		}
		e.mu.Unlock()
		e = nil
	}
}

func (c *Core) create(now time.Duration, t *Table, key string) *entry {
	policy, match := t.policyFor(key)
	if match.Limit.Kind == rules.Unlimited {
		return nil
	}
	var added bool
	e := t.index.Obtain(key, func() *entry {
		if added = t.live.Add(1) <= policy.maxKeys || match.Exact; !added {
			t.live.Add(-1)
			return nil
		}
		return newEntry(now, key, policy, 0)
	})
	switch {
	case added:
		c.agenda.keep(now, 0, e)
	case e == nil:
		t.counts.beyondCap.Add(1)
		e = newEntry(now, key, policy, loose)
	}
	return e
}

// withHashed calls f with the entry whose fallback limits every loose key of a
// slot while there is no leader to do it.
func (t *Table) withHashed(now time.Duration, e *entry, f func(*entry)) {
	policy, match := t.policyFor(e.Name())
	key := hashedKey{ledger.Slot(e.Name()), match.Override}
	t.mu.Lock()
	defer t.mu.Unlock()
	stand := t.hashed[key]
	if stand == nil || *stand.policy.limit != *policy.limit {
		if t.hashed == nil {
			t.hashed = map[hashedKey]*entry{}
		}
		stand = newEntry(now, e.Name(), policy, loose)
		t.hashed[key] = stand
	}
	f(stand)
}

// drop forgets a locked entry.
func (e *entry) drop() {
	t := e.policy.table
	t.index.Remove(e)
	t.live.Add(-1)
	e.flags |= dropped
}

package core

import (
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/allowance"
	"github.com/ration-limiter/ration/internal/base/budget"
	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const (
	// indexParts keeps the pause of growing an index short.
	indexParts = 32
	// lastBuckets take the keys whose own hashed buckets there is no room for.
	lastBuckets = 64
)

// Table holds one rule's entries.
type Table struct {
	host    *host
	name    string
	own     atomic.Pointer[policy] // that of keys without an override
	deleted atomic.Bool
	index   keyed.Index[entry]

	live   atomic.Int64
	memory *budget.Part
	counts counts

	subscription subscription
	// quotaInterest is guarded by Core.mu.
	quotaInterest interest

	mu     sync.Mutex
	hashed map[protocol.HashedKey]*fallback
}

// policy is what applies to an entry. Entries without an override share one.
type policy struct {
	host    *host
	table   *Table
	rule    *rules.Rule
	limit   *rules.Limit
	maxKeys int64
	// allowances is set if the rule can have them.
	allowances bool
	since      time.Duration // when the rule arrived
	// kindSince is when the rule last changed its kind, or LongAgo. Nothing that was spent by then is refunded.
	kindSince time.Duration
}

func newTable(host *host, name string) *Table {
	t := &Table{host: host, name: name, memory: host.memory.entries.Part()}
	t.index.Init(indexParts)
	t.subscription.draws.host, t.subscription.draws.seed = host, maphash.MakeSeed()
	t.subscription.lent.Init(name, &host.noticeSerials)
	return t
}

// Deleted reports whether the rule no longer exists.
func (t *Table) Deleted() bool { return t.deleted.Load() }

// Rule returns the current rule.
func (t *Table) Rule() *rules.Rule { return t.own.Load().rule }

// setRule changes the rule. Each entry follows when it is next locked.
func (t *Table) setRule(now time.Duration, rule *rules.Rule, maxKeys int) {
	next := &policy{host: t.host, table: t, rule: rule, limit: &rule.Limit, maxKeys: int64(maxKeys), since: now}
	switch own := t.own.Load(); {
	case own == nil:
		next.kindSince = tokens.LongAgo
	case own.rule == rule:
		return
	case own.limit.Kind == rule.Limit.Kind:
		next.kindSince = own.kindSince
	default:
		next.kindSince = now - time.Nanosecond
	}
	next.allowances = allowance.Ceiling(rule) > 0 && !t.host.inProcess
	t.own.Store(next)
}

func (t *Table) policyFor(key string) (*policy, rules.Match) {
	own := t.own.Load()
	match := own.rule.Match(key)
	if match.Limit == own.limit {
		return own, match
	}
	overridden := *own
	overridden.limit = match.Limit
	return &overridden, match
}

// Found is the result of looking a key up, which the steps of one call share.
type Found struct{ entry *entry }

// Find looks a key up.
func (t *Table) Find(key string) Found { return Found{t.index.Find(key)} }

// with calls f with a key's entry, locked and up to date. It reports false for an
// unlimited key that has none.
func (t *Table) with(now time.Duration, key string, f func(*entry)) bool {
	e := t.lock(now, key, nil)
	if e == nil {
		return false
	}
	defer e.mu.Unlock()
	f(e)
	return true
}

// lock is with for a caller that unlocks the entry itself, because it holds several
// or is on a hot path. found is the entry if it has been looked up already.
func (t *Table) lock(now time.Duration, key string, found *entry) *entry {
	e := found
	if e == nil {
		e = t.index.Find(key)
	}
	for {
		if e == nil {
			e = t.create(now, key)
		}
		if e == nil {
			return nil
		}
		e.mu.Lock()
		if !e.is(dropped) && e.table() == t {
			e.refresh(now)
			return e
		}
		e.mu.Unlock()
		e = nil
	}
}

// create returns nil for an unlimited key. Past the rule's cap or the budget
// the entry is untracked, and lives only as long as the call.
func (t *Table) create(now time.Duration, key string) *entry {
	policy, match := t.policyFor(key)
	if match.Limit.Kind == rules.Unlimited {
		return nil
	}
	var added bool
	e := t.index.Obtain(key, func() *entry {
		added = t.live.Add(1) <= policy.maxKeys && t.hasRoom(key) || match.Exact
		if !added {
			t.live.Add(-1)
			return nil
		}
		t.memory.Add(bareBytes(key))
		return newEntry(now, key, policy, 0)
	})
	switch {
	case added:
		t.host.agenda.keep(now, 0, e)
	case e == nil:
		t.counts.beyondCap.Add(1)
		e = newEntry(now, key, policy, untracked)
	}
	return e
}

// withHashed calls f with the fallback of an untracked entry's hashed bucket, which
// limits all such keys together while there is no leader. The entry only borrows it.
func (t *Table) withHashed(now time.Duration, e *entry, f func(*fallback)) {
	override := strings.Clone(e.rule().Match(e.Name()).Override) // It may be part of the key.
	bucket := protocol.HashedKey{Slot: protocol.Slot(e.Name()), Override: override}
	p := e.needParts()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.hashed == nil {
		t.hashed = map[protocol.HashedKey]*fallback{}
	}
	memory := &t.host.memory
	if t.hashed[bucket] == nil && memory.hashed.Load() >= memory.maxBacklog {
		bucket.Slot = protocol.HashedBuckets + bucket.Slot%lastBuckets
	}
	p.fallback = t.hashed[bucket]
	if p.fallback == nil {
		memory.hashed.Add(fallbackBytes)
	}
	f(e.fallback(now))
	t.hashed[bucket], p.fallback = p.fallback, nil
}

func (t *Table) dropHashed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.host.memory.hashed.Add(-fallbackBytes * int64(len(t.hashed)))
	t.hashed = nil
}

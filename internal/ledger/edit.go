package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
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

// hidden is a key's spending as its old limit counts it, kept while a lowered
// burst has no room to show it all. It drains as it would have under that limit
// and grows with what is spent meanwhile, so restoring the limit mints nothing.
type hidden struct {
	amount, began int64
	from, until   time.Duration
	steady        bool // it drains steadily, not all at the end
}

// maxHidden bounds how long a lowered limit remembers.
const maxHidden = tokens.Forever / 4

// add counts more spending. A new limit that is faster than the old one could
// run the count up for ever, so it stops at a burst above where it began.
func (h *hidden) add(now time.Duration, amount, burst int64) {
	if amount = min(amount, h.began+burst-h.at(now)); h.left(now) == 0 || amount <= 0 {
		return
	}
	if h.steady {
		longer := time.Duration(tokens.MulDiv(amount, int64(h.until-h.from), h.amount))
		h.until = now + min(tokens.Add(h.until-now, longer), maxHidden)
	}
	h.amount = min(h.amount+amount, protocol.MaxCount)
}

func (h *hidden) left(now time.Duration) time.Duration {
	if h.amount == 0 {
		return 0
	}
	return max(h.until-now, 0)
}

func (h *hidden) at(now time.Duration) int64 {
	switch {
	case h.left(now) == 0:
		return 0
	case !h.steady || now <= h.from:
		return h.amount
	}
	return h.amount - tokens.MulDiv(h.amount, int64(now-h.from), int64(h.until-h.from))
}

// SetRules changes the rules, keeping what each key has spent, and sends them
// to every agent.
func (l *Ledger) SetRules(now time.Duration, set *rules.Set) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at, book := l.moment(now), l.book.Load().revise(set, len(l.shards))
	l.book.Store(book)
	edited := map[*table]*rules.Rule{}
	for rule := range set.All() {
		t := book.tables[rule.Name]
		if old := t.rule.Swap(rule); old != rule {
			edited[t] = old
		}
	}
	if len(edited) > 0 {
		l.eachAccount(func(s *shard, a *account) {
			if old := edited[a.table]; old != nil {
				l.edit(at, s, a, old)
			}
		})
	}
	limited := func(key protocol.Key) bool {
		rule := set.Get(key.Rule)
		return rule != nil && rule.Match(key.Name).Limit.Kind != rules.Unlimited
	}
	for _, record := range l.dormant.take(now, limited) {
		l.inherit(at, &record, false)
		l.withAccount(at, record.Key, capped, func(_ *shard, a *account) { a.markSpent(now) })
	}
	for _, m := range l.members.All() {
		m.Link().SetRules(set)
	}
}

func (l *Ledger) edit(at moment, s *shard, a *account, old *rules.Rule) {
	rule := a.table.rule.Load()
	match := rule.Match(a.Name())
	limit := match.Limit
	// A hashed bucket is named after its first key, whose override is not the others'.
	if a.hashed && match.Override != a.extra.override {
		if limit = a.limit; a.extra.override == "" {
			limit = &rule.Limit
		}
	}
	switch {
	case limit.Kind == rules.Unlimited:
		return // Agents stop asking; the account refills in case the limit returns.
	case *limit == *a.limit && rule.Mode == old.Mode:
		a.limit = limit
		return
	}
	a.advance(at)
	a.markSpent(at.now)
	var lost hidden
	if a.extra != nil {
		lost = a.extra.hidden
	}
	if a.inherits {
		a.inherited.pool.advance(at, a.limit)
		a.inherited.pool.convert(at, a.limit, limit, lost, 0)
	}
	var unreported int64
	if a.shared != nil {
		unreported = min(a.shared.Exposure(at.now), protocol.MaxCount)
	}
	if lost = a.pool.convert(at, a.limit, limit, lost, unreported); lost.amount > 0 || a.extra != nil {
		a.more().hidden = lost
	}
	keepsPermits := a.limit.Kind == rules.Concurrency && limit.Kind == rules.Concurrency
	a.limit = limit
	a.markSpent(at.now)
	if a.shared != nil {
		if !keepsPermits {
			a.shared.Void()
		}
		a.fitPartition()
		a.reconcile(at.now, true)
	}
	l.react(at, s, a)
	s.touch(at, a)
}

// convert moves a pool to another limit. The new level is the new burst less
// what was spent, and not below empty; debt stays. It takes and returns the
// spending that this floor hides, or may once what is unreported has come in.
func (p *pool) convert(at moment, from, to *rules.Limit, was hidden, unreported int64) hidden {
	switch {
	case *from == *to:
		return was
	case from.Kind == rules.Strict && to.Kind == rules.Strict:
		// The window shows everything. A longer period counts its tokens for longer.
		p.Level += to.Burst - from.Burst
		for i := 0; p.window != nil && i < len(p.window.slots); i++ {
			slot := &p.window.slots[i]
			slot.until = tokens.Add(slot.until-min(tokens.Micros(from.Rate.Micros), tokens.Forever/2), tokens.Micros(to.Rate.Micros))
		}
		p.advance(at, to)
		return was
	case from.Kind == rules.Concurrency || to.Kind == rules.Concurrency:
		*p = fullPool(at, to)
		return was
	}
	debt := max(-p.Level, 0)
	shown := from.Burst - max(p.Level, 0)
	spent, lost, progress := was.at(at.now), was, uint32(0)
	if shown > spent {
		drain := min(p.until(at, p.Level+shown, from), maxHidden)
		spent, lost = shown, hidden{shown, shown, at.now, at.now + drain, from.Kind == rules.Bucket}
		progress = p.Progress(from.Rate)
	}
	if spent+unreported <= to.Burst {
		lost = hidden{}
	}
	*p = fullPool(at, to)
	p.spend(min(spent, to.Burst)+debt, to)
	if to.Kind == rules.Bucket && p.Level < to.Burst {
		p.SetProgress(progress, to.Rate)
	}
	return lost
}

// Reset refills a key and ends its debt and its pause.
func (l *Ledger) Reset(now time.Duration, key protocol.Key) {
	at := l.moment(now)
	l.withAccount(at, key, capped, func(s *shard, a *account) {
		a.pool, a.unsaved = fullPool(at, a.limit), true
		if e := a.extra; e != nil {
			e.pausedUntil, e.hidden = 0, hidden{}
		}
		if a.shared != nil {
			a.fitPartition()
			a.reconcile(at.now, true)
		}
		l.tellEveryone(at, s, a)
		l.react(at, s, a)
	})
}

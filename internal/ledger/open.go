package ledger

import (
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// placement says when a key without an account gets its own, and not a hashed bucket.
type placement uint8

const (
	// withinCap leaves room for other rules, and keeps to the rule's max_keys.
	withinCap placement = iota
	// ignoringCap is for what agents hold of an earlier leader's.
	ignoringCap
	// asStored is for what an earlier leader had room for. It may use the whole budget.
	asStored
)

func (l *Ledger) hasRoom(t *table, name string, place placement) bool {
	switch place {
	case withinCap:
		return t.own.live.Load() < int64(t.rule.Load().MaxKeys) && t.own.memory.HasRoom(newKeyBytes(name))
	case asStored:
		return l.memory.keys.Free() >= newKeyBytes(name)
	default:
		return true
	}
}

// open returns a key's account, brought up to date, making it if need be. It
// returns nil for a key that has no limit. The caller holds the shard's lock and
// must call touch, once, before releasing it. The account is not to be used after that.
func (l *Ledger) open(at tokens.Moment, shard int, key protocol.Key, place placement) *account {
	t := l.rulebook.Load().tables[key.Rule]
	if t == nil {
		return nil
	}
	s := &l.shards[shard]
	a := l.find(s, t.parts[shard].own, key.Name)
	if a == nil {
		a = l.place(at, s, t, key.Name, place)
	}
	if a == nil {
		return nil
	}
	l.update(at, a)
	if a.unused && place != asStored {
		a.unused = false
		if a.untilFresh(at) == 0 {
			l.startFromBucket(at, s, a) // The last leader may have dropped it, and had no room since.
		}
	}
	return a
}

// place opens the hashed bucket of a key that has no account, or makes it one.
func (l *Ledger) place(at tokens.Moment, s *shard, t *table, name string, place placement) *account {
	match := t.rule.Load().Match(name)
	switch {
	case match.Limit.Kind == rules.Unlimited:
		return nil
	case match.Exact || l.hasRoom(t, name, place) || s.hasSlot(at.Now, t, name):
		// A stored record allows for the key's bucket already.
		return l.create(at, s, s.needShelf(t, false), name, match.Limit, place != asStored)
	}
	t.parts[s.index].totals.Hashed++
	return l.openBucket(at, s, t, bucketOf(name, match.Override), l.memory.width(t))
}

// create opens a new account.
func (l *Ledger) create(at tokens.Moment, s *shard, f *shelf, name string, limit *rules.Limit, fromBucket bool) *account {
	a := s.take(f, name)
	f.count(name, 1)
	a.pool.Fill(at, limit)
	a.evidence = l.newEvidence()
	if fromBucket {
		l.startFromBucket(at, s, a)
	}
	if !a.evidence.collecting() {
		a.payLossesOfNew(at)
		l.allowForSlots(at, a)
		a.startFromSlot(at)
	}
	l.allowForMissing(at, a)
	return a
}

// update brings an account up to date, with what has happened to the term since it was last used.
func (l *Ledger) update(at tokens.Moment, a *account) {
	a.advance(at)
	a.restored = false
	switch {
	case a.evidence == nil || l.Recovering():
	case a.evidence.collecting():
		l.recover(at, a)
	case l.recovery.in(settled):
		a.evidence = nil
	}
}

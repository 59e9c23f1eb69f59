package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// A new leader waits for each agent on the roster, because it cannot know what that
// agent holds or remembers. Once an agent's stream has ended, this leader can say: it
// stores the fast keys that the agent may be alone to remember, and then lists the
// agent as absent, with its holdings. The next leader books those, and waits for nobody.

const (
	// maxFastKeys is the most that are stored for that, which is a second of checkpoints.
	// With more, the agent stays on the roster until its lease ends.
	maxFastKeys = 20_000
	// maxAbsentBytes keeps the roster within one request to etcd, and itemBytes is the
	// most that a holding or a ticket takes there without its names.
	maxAbsentBytes, itemBytes = 1 << 20, 64
)

func storedBytes(key protocol.Key) int { return itemBytes + len(key.Rule) + len(key.Name) }

// absentee is what an agent can hold until its lease ends.
type absentee struct {
	applied       uint64
	expires       time.Duration
	holdings      []protocol.Usage
	subscriptions []protocol.Subscription
}

func (a *absentee) bytes() (bytes int) {
	for i := range a.holdings {
		bytes += storedBytes(a.holdings[i].Key)
	}
	for i := range a.subscriptions {
		bytes += storedBytes(protocol.Key{Rule: a.subscriptions[i].Rule})
	}
	return itemBytes + bytes
}

// NoteAbsent has the agents whose streams have ended listed as absent, once the next
// checkpoint is stored. Tick does that too; a leader that hands over calls it first.
func (l *Ledger) NoteAbsent(now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var ended []*session.Member
	for _, m := range l.members.All() {
		if m.Link().Ended() && l.roster.present(m.ID()) && !l.recovery.missing[m.ID()] {
			ended = append(ended, m)
		}
	}
	if len(ended) == 0 || l.Recovering() {
		return
	}
	looked, saved := l.saveFastKeys(l.moment(now))
	l.absenceRestsUntil.Store(int64(now + time.Duration(looked)*sweepRest))
	if !saved {
		l.absenceRestsUntil.Store(int64(now + protocol.Lease))
		return
	}
	room := maxAbsentBytes - l.roster.absentBytes()
	for _, m := range ended {
		if m.Holdings()*itemBytes > room {
			continue
		}
		if gone := l.absenteeOf(now, m); gone.bytes() <= room {
			room -= gone.bytes()
			l.roster.leave(m.ID(), now, gone)
		}
	}
	l.onStore()
}

func (l *Ledger) absenteeOf(now time.Duration, m *session.Member) *absentee {
	gone := &absentee{applied: m.Applied(), expires: m.Expires(), subscriptions: l.subscriptionsOf(m)}
	for _, key := range m.Keys() {
		l.withAccount(l.moment(now), key, withinCap, func(_ *shard, a *account) {
			if a.shared == nil {
				return
			}
			usage := protocol.Usage{Key: key}
			a.shared.book.DescribeHolder(m, &usage)
			if usage.Holding() {
				gone.holdings = append(gone.holdings, usage)
			}
		})
	}
	return gone
}

// saveFastKeys has the next checkpoint store every fast key that has not refilled. It
// returns how many accounts it looked at, and false if there are too many to store.
func (l *Ledger) saveFastKeys(at tokens.Moment) (looked int, ok bool) {
	left := maxFastKeys
	l.eachShard(func(s *shard) {
		s.idle.Each(func(a *account) {
			looked++
			if left >= 0 && a.rule().Mode == rules.Exact && !protocol.Slow(a.limit()) && a.untilFresh(at) > 0 {
				left--
				a.unsaved = true
				s.listUnsaved(a)
			}
		})
		for _, f := range s.shelves {
			if left < 0 || f.table.rule.Load().Mode != rules.Exact || !f.limits.hasFast() {
				continue
			}
			looked += f.packed.Len()
			f.eachPacked(func(name string, label label) {
				refilled := label.idleTime()+schedule.Step <= at.Now
				if left >= 0 && !refilled && !label.listed && !protocol.Slow(f.limits.get(label.limit)) {
					left--
					f.listPacked(at.Now, name, label)
				}
			})
		}
	})
	return looked, left >= 0
}

// allowForUnseenReports is for an absent agent that went back to the last leader while that
// could not store so. It has told that one what it spent, and will not say it again, so
// all that it held stays charged. That leader served it only once its lease had ended.
func (l *Ledger) allowForUnseenReports(now time.Duration, m *session.Member, acked uint64) {
	switch applied := m.Applied(); {
	case applied == 0:
		l.withheld.keepIfBefore(m.ID(), acked)
	case applied < acked:
		m.EndLease(now)
		l.rouse()
	}
}

// RestoreAbsent takes an agent that the last leader listed as absent, age ago at least.
// It follows Restore.
func (l *Ledger) RestoreAbsent(now time.Duration, absent protocol.Absent, age time.Duration) {
	if !absent.Valid() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.roster.listed[absent.ID] {
		return
	}
	absent.Lease -= age
	l.roster.absent[absent.ID] = &absentee{
		applied: absent.Applied, expires: now + absent.Lease, holdings: absent.Usages, subscriptions: absent.Subscriptions,
	}
	l.members.Restore(now, &absent, age, handler{l})
	l.rouse()
}

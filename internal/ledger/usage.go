package ledger

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// noteUsages applies a report's usages and tells the agent the keys' levels.
func (l *Ledger) noteUsages(at moment, link *Link, report *protocol.Report, fresh bool) {
	if len(report.Usages) == 0 {
		return
	}
	levels := make([]protocol.Level, 0, len(report.Usages))
	for i := range report.Usages {
		usage := &report.Usages[i]
		place := capped
		if usage.Held != (allocator.Share{}) && l.recovering.Load() {
			place = own
		}
		l.withAccount(at, usage.Key, place, func(s *shard, a *account) {
			if fresh {
				l.noteUsage(at, s, a, link, report, usage)
			}
			// A closing agent takes its states along, so etcd must have them.
			a.unsaved = a.unsaved || report.Closing
			levels = append(levels, protocol.Level{Key: usage.Key, State: l.state(at, s, a), Counted: usage.Overdraft})
		})
	}
	link.Tell(levels...)
}

func (l *Ledger) noteUsage(at moment, s *shard, a *account, link *Link, report *protocol.Report, usage *protocol.Usage) {
	recovering := l.recovering.Load()
	// An opening may have been lost with its stream, so an unknown holder's
	// share is the last leader's whatever the report says.
	inherited := report.Term != l.term || recovering && (a.shared == nil || a.shared.index[link.member] == nil)
	if inherited {
		l.inheritSpent(at, a, usage, recovering)
	}
	var urgent bool
	if a.hashed && usage.Held != (allocator.Share{}) && !report.Replay {
		link.grant(protocol.Grant{Key: usage.Key}) // A hashed bucket has no shares.
	} else if !a.hashed && (usage.Held != allocator.Share{} || a.shared != nil || usage.Demand > 0 && a.shareable()) {
		p := a.share(at.now)
		if !a.shareable() {
			usage.Demand = 0
		}
		lent, recalling := p.Lent(), p.Recalling()
		spent, _ := p.Note(at.now, link, report, usage, recovering)
		if !inherited {
			a.countSpent(spent, usage.Spends, recovering)
		}
		urgent = p.stirred || p.scarce && usage.Returned > 0 || recalling || p.Lent().Rate < lent.Rate || p.Permits && p.Lent() != lent
		if usage.Refused > 0 && !report.Replay && a.paused(at.now) == 0 {
			p.refusedAt = at.now
		}
		if p.Permits && len(p.holders) <= fewHolders {
			p.countInUse()
		}
		if usage.Holds > 0 && a.limit.TargetLatency > 0 {
			l.followLatency(at, a, usage)
		}
	}
	if usage.Overdraft > 0 {
		a.overdraw(at.now, usage.Overdraft, usage.Span)
	}
	a.charge(usage.Charged)
	if usage.Refunded+usage.Unused > 0 && link.NeverCounted(report) {
		a.refund(usage.Refunded)
		if usage.Unused > 0 {
			a.giveBack(at, usage.Unused, min(usage.Span, protocol.MaxPause)+at.now-report.Clock)
		}
	}
	if usage.Pause > 0 {
		l.pause(at, s, a, usage.Pause)
	}
	if usage.Spent+usage.Overdraft+usage.Charged+usage.Refunded+usage.Unused+int64(usage.Pause) > 0 {
		a.markSpent(at.now)
	}
	l.tally(at, a, usage.Spent+usage.Overdraft, usage.Refused)
	if urgent || a.extra != nil && len(a.extra.queue) > 0 || a.available() < 0 {
		l.react(at, s, a)
	}
}

// pauseSlack is the least extension of a pause that every agent is told of.
const pauseSlack = 100 * time.Millisecond

// pause stops a key on every host.
func (l *Ledger) pause(at moment, s *shard, a *account, span time.Duration) {
	left := a.paused(at.now)
	if span <= left {
		return
	}
	a.more().pausedUntil = at.now + span
	if left > 0 && span-left < pauseSlack {
		return
	}
	if a.table.rule.Load().Mode == rules.Optimistic {
		l.tellEveryone(at, s, a) // Optimistic hosts never ask.
	} else if a.shared != nil {
		a.shared.Tell(at.now, tokens.Forever, func() protocol.State { return l.state(at, s, a) })
	}
}

// tellEveryone sends a key's level to all agents, since any may have the key.
func (l *Ledger) tellEveryone(at moment, s *shard, a *account) {
	l.members.Tell(protocol.Level{Key: a.key(), State: l.state(at, s, a)})
}

// react passes on freed capacity at once: first to asks, then to holders.
func (l *Ledger) react(at moment, s *shard, a *account) {
	l.serve(at, s, a)
	if a.shared != nil && a.shared.SplitDue(at.now) {
		l.split(at, a)
	}
}

// review is a changed key's work for one interval.
func (l *Ledger) review(at moment, s *shard, a *account) {
	p := a.shared
	if p == nil {
		return
	}
	if span := at.now - p.askedAt; span > 0 {
		// A rise counts at once, and fades over some intervals.
		demand := tokens.RateOf(p.asked, max(span, l.Interval()))
		if p.Permits {
			demand = 0
		}
		p.casual, p.asked, p.askedAt = max(demand, p.casual-p.casual/4-1, 0), 0, at.now
	}
	if p.Permits {
		p.countInUse()
	}
	l.serve(at, s, a)
	l.split(at, a)
	p.Tell(at.now, at.now-l.Interval(), func() protocol.State { return l.state(at, s, a) })
	if !p.Shared() {
		if a.limit.Kind == rules.Bucket && !l.recovering.Load() {
			a.pool.Raise(p.Reserve.Level)
		}
		a.shared = nil
	}
}

// split recomputes a key's shares. A new leader only renews what is held.
func (l *Ledger) split(at moment, a *account) {
	if l.recovering.Load() {
		return
	}
	p, interval := a.shared, l.Interval()
	a.reconcile(at.now, false)
	pressure := Pressure{Interval: interval, Demand: p.casual, Refusing: at.now-p.refusedAt <= interval || a.hasWaiters()}
	if a.extra != nil && len(a.extra.queue) > 0 {
		pressure.Queued = a.extra.queue[0].cost()
	}
	p.Split(at.now, pressure)
}

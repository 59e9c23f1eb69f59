package session

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// Report is a report that a server is taking.
type Report struct {
	*protocol.Report
	Link *Link
	// Now is the server's clock. The report's own Clock is no later.
	Now time.Duration
	// Fresh is set unless this server has counted the report before.
	Fresh bool
}

// When returns the time of a charge on the server's clock. The report's travel
// time is unknown, so it takes whichever end errs towards refusing.
func (r *Report) When(charge protocol.Charge) time.Duration {
	if charge.Tokens < 0 {
		return min(r.Clock, r.Now-r.Delay) - charge.Age
	}
	return r.Now - r.Delay - charge.Age
}

// MayRefund reports whether no other server can have counted the report. A
// refund that was counted twice would mint tokens.
func (r *Report) MayRefund() bool {
	return !r.Replay || r.Seq > r.Link.member.firstLive
}

// Take checks a report, passes its parts to the handler and acknowledges it.
func (l *Link) Take(now time.Duration, report *protocol.Report, handler Handler) error {
	m := l.member
	m.turn.Lock()
	defer m.turn.Unlock()
	fresh := report.Seq > m.applied.Load()
	if err := l.check(now, report, fresh); err != nil {
		return err
	}
	m.renew(now)
	if !report.Replay {
		m.firstLive = min(m.firstLive, report.Seq)
		m.roundTrip.Store(int64(report.RoundTrip))
	}
	if report.Wall > 0 {
		m.wallOffset.Store(int64(report.Wall - now))
	}
	if l.Opening() {
		l.openedAt = now
	}
	report.Clock = min(max(report.Clock, now-protocol.Lease), now)
	m.current = Report{Report: report, Link: l, Now: now, Fresh: fresh}
	defer func() { m.current = Report{} }()

	receipt := handler.Receipt(now, m)
	l.apply(&m.current, handler)
	if report.Closing {
		l.closing.Store(true)
		m.forgetAll(now, handler, Closed)
	}
	l.acknowledge(report, receipt)
	return nil
}

// check ends the link of an agent that breaks the protocol.
func (l *Link) check(now time.Duration, report *protocol.Report, fresh bool) error {
	asksEarly := len(report.Asks) > 0 && !report.Opened && l.Opening()
	if !l.Seated() || l.closing.Load() && !report.Replay || asksEarly || !fresh && !report.Replay || !report.Valid() {
		l.end(ErrNonsense)
	}
	l.checkReading(now, report)
	if l.Ended() {
		return l.Err()
	}
	return nil
}

func (l *Link) apply(r *Report, handler Handler) {
	for i := range r.Records {
		handler.Record(r, &r.Records[i])
	}
	for i := range r.Draws {
		handler.Draws(r, &r.Draws[i])
	}
	if len(r.Usages) > 0 {
		l.applyUsages(r, handler)
	}
	if len(r.Subscriptions) > 0 || r.Opened {
		handler.Subscriptions(r)
	}
	if len(r.Tickets)+len(r.Inquiries) > 0 || r.Opened {
		handler.Tickets(r)
	}
	if r.Opened && !r.Replay {
		l.opened.Store(true)
		l.member.forgetAll(r.Now, handler, Reopened)
	}
	for _, cancel := range r.Cancels {
		handler.Cancel(r, cancel)
	}
	if len(r.Asks) > 0 {
		handler.Asks(r)
	}
}

// applyUsages answers each usage with its key's level.
func (l *Link) applyUsages(r *Report, handler Handler) {
	levels, count := make([]protocol.Level, len(r.Usages)), 0
	for i := range r.Usages {
		usage, level := &r.Usages[i], &levels[count]
		if handler.Usage(r, usage, &level.State) {
			level.Key, level.Counted = usage.Key, usage.Total(protocol.Overdraft)
			count++
		}
	}
	l.Tell(levels[:count]...)
}

func (l *Link) acknowledge(report *protocol.Report, receipt Receipt) {
	m := l.member
	m.applied.Store(max(m.applied.Load(), report.Seq))
	if report.Complete && !report.Replay {
		lag := min(max(report.Lag, 0), protocol.Lease)
		m.heard.Store(int64(report.Clock - lag))
	}
	if l.Opening() {
		receipt.Lease = 0
	}
	if receipt.Lease > 0 && !receipt.Unconfirmed {
		m.confirmedUntil.Store(int64(m.Expires()))
	}
	if receipt.Durable {
		m.durable.Store(m.applied.Load())
	}
	l.post(func(next *protocol.Update) {
		next.Interval, next.RoundTrip, next.Durable = receipt.Interval, receipt.RoundTrip, m.durable.Load()
		if !report.Replay {
			next.Echo, next.Lease, next.Unconfirmed = report.Sent, receipt.Lease, receipt.Unconfirmed
		}
		// Only the replay of a provisional report, which goes in order, may move
		// the acknowledgement past it.
		switch {
		case receipt.Provisional && l.provisional == 0:
			l.provisional = report.Seq
		case receipt.Provisional:
		case l.provisional == 0 || report.Seq <= l.provisional:
			l.provisional = 0
			next.Acked = max(next.Acked, report.Seq)
		}
	})
}

// checkReading ends the link of an agent that reports but ignores its grants,
// since it would otherwise keep its shares for ever.
func (l *Link) checkReading(now time.Duration, report *protocol.Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if report.Grants >= l.awaited {
		l.awaited, l.awaitedAt = l.grants, now
	} else if now-l.awaitedAt > protocol.Lease && !report.Replay {
		l.endLocked(ErrBacklog)
	}
}

// Age returns at most how long ago a report was sent. It is zero for the first
// second of a stream: until an echo has reached it, the agent's idea of the
// server's clock is as old as its rules took to arrive.
func (l *Link) Age(now time.Duration, report *protocol.Report) time.Duration {
	if l.Opening() || now-l.openedAt < time.Second {
		return 0
	}
	return now - report.Clock
}

package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
)

// Work that looks at every holder of a key is spaced by about what it costs, so
// that a key with thousands cannot take the whole core. With fewHolders it is free.
const (
	scanCost   = time.Microsecond
	splitCost  = 20 * time.Microsecond
	fewHolders = 16
)

// pressure is what a shared key's split must know besides its holders' demands.
type pressure struct {
	// asked is the cost that agents who are not holders have asked for since
	// askedAt, and demand the rate that this comes to.
	asked, demand int64
	askedAt       time.Duration
	refusedAt     time.Duration

	scannedAt, splitAt time.Duration
	// These are what the book said at the last scan: whether a holder is gone, and if so
	// whether the others want no more than the limit.
	stranded, withinLimit bool
}

func newPressure(now time.Duration) pressure {
	return pressure{askedAt: now, refusedAt: tokens.LongAgo, scannedAt: tokens.LongAgo, splitAt: tokens.LongAgo}
}

// measure lets a rise in demand count at once, and a fall over some intervals.
func (p *pressure) measure(now, interval time.Duration) {
	if now <= p.askedAt {
		return
	}
	recent := tokens.RateOf(p.asked, max(now-p.askedAt, interval))
	p.demand = max(recent, p.demand-p.demand/4-1, 0)
	p.asked, p.askedAt = 0, now
}

// read returns the askers' demand. While the key is short it counts this interval's
// asks already, since a rush may be over before its interval is.
func (p *pressure) read(interval time.Duration, short bool) int64 {
	if short {
		return max(p.demand, tokens.RateOf(p.asked, interval))
	}
	return p.demand
}

// mayRepeat reports whether work that was last done at a time can be afforded again.
func (s *shared) mayRepeat(now, last, costPerHolder time.Duration) bool {
	holders := s.book.HolderCount()
	return holders <= fewHolders || now-last >= time.Duration(holders)*costPerHolder
}

func (a *account) noteAsk(link *session.Link, cost int64) {
	if a.shared != nil && !a.shared.book.Asked(link) && !a.lendsPermits() {
		a.shared.pressure.asked = tokens.Add(a.shared.pressure.asked, cost)
	}
}

// react passes on freed capacity at once: first to asks, then to holders.
func (l *Ledger) react(at tokens.Moment, s *shard, a *account) {
	if a.shared != nil {
		a.shared.book.NoteChange()
	}
	l.serve(at, s, a)
	l.splitSoon(at, a)
}

// splitSoon splits a key now, or leaves that to the interval if it has many holders.
func (l *Ledger) splitSoon(at tokens.Moment, a *account) {
	if a.shared != nil && a.shared.mayRepeat(at.Now, a.shared.pressure.splitAt, splitCost) {
		l.split(at, a)
	}
}

// split moves a key's shares. A new leader only renews what is held.
func (l *Ledger) split(at tokens.Moment, a *account) {
	if a.evidence.collecting() {
		return
	}
	p, interval := &a.shared.pressure, l.Interval()
	p.splitAt = at.Now
	a.topUp(at.Now)
	short := at.Now-p.refusedAt <= interval || a.hasWaiters()
	if book := a.tokenBook(); book != nil {
		short = short || book.AboutToRunShort(p.demand)
	}
	a.shared.book.Split(at.Now, share.Pressure{
		Interval: interval, Demand: p.read(interval, short), Queued: a.firstQueuedCost(), Short: short, Lossy: a.lossy(),
		Frozen: l.confirmation.part.Load() != nil,
	})
}

func (l *Ledger) reviewChanged(at tokens.Moment, s *shard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.changed
	s.changed = nil
	for _, a := range changed {
		a.onChanged = false
		if a.shared != nil {
			a.advance(at)
			l.review(at, s, a)
			s.listUnsaved(a)
		}
	}
}

// review is a shared key's work for one interval.
func (l *Ledger) review(at tokens.Moment, s *shard, a *account) {
	a.shared.pressure.measure(at.Now, l.Interval())
	l.serve(at, s, a)
	l.split(at, a)
	book := a.shared.book
	risesSoon := a.noteRise(at)
	missed := book.Tell(at.Now, at.Now-l.Interval(), func() protocol.State { return l.state(at, s, a) })
	if missed || risesSoon {
		s.listChanged(a)
		l.rouse()
	}
	if book.HolderCount() == 0 && book.Pinned() == 0 {
		a.shared = nil
	}
}

// noteRise counts tokens that have come back all at once as a change, since holders cannot
// foresee them. It reports whether more will before an idle holder gives its share up.
func (a *account) noteRise(at tokens.Moment) (soon bool) {
	level := a.pool.Level()
	if a.lendsPermits() || tokens.SteadyRate(a.limit()) > 0 {
		return false
	}
	if level != a.shared.reviewedLevel {
		a.shared.reviewedLevel = level
		a.shared.book.NoteChange()
	}
	return a.risesSoon(at)
}

func (a *account) risesSoon(at tokens.Moment) bool {
	level := a.pool.Level()
	return level < a.limit().Burst && a.pool.Until(at, level+1) < protocol.Lease
}

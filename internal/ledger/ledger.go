package ledger

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Config describes a term.
type Config struct {
	// Term is positive.
	Term  int64
	Rules *rules.Set
	// Roster is the stored one. Nothing is granted afresh until each of its
	// agents has reported or its lease must have ended.
	Roster []protocol.AgentID
	// Overlap is how much longer the previous leader may believe that it leads.
	Overlap time.Duration
	// Shards is the number of locks over the keys. The default is 64, and more than
	// HashedBuckets go unused.
	Shards int
	// OnDue, if set, is called when Due has moved earlier, and OnStore when a
	// write to etcd is awaited. They are called under locks and must not block.
	OnDue, OnStore func()
}

const defaultShards = 64

// Ledger is the state of every key during one term.
type Ledger struct {
	term           int64
	onDue, onStore func()
	shards         []shard
	dormant        dormant
	members        Members
	book           atomic.Pointer[rulebook]
	interval       atomic.Int64
	wallOffset     atomic.Int64
	due            schedule.Due
	recovering     atomic.Bool
	// emptyAt, if set, is when the shares of agents that never reported ended.
	emptyAt atomic.Pointer[time.Duration]

	mu       sync.Mutex // orders joins, rule changes and roster changes
	recovery recovery
	roster   roster
}

// New returns the ledger of a term that began at now, when the wall clock read wall.
func New(now time.Duration, wall time.Time, config Config) *Ledger {
	l := &Ledger{term: config.Term, onDue: orNothing(config.OnDue), onStore: orNothing(config.OnStore)}
	if config.Shards <= 0 {
		config.Shards = defaultShards
	}
	l.shards = make([]shard, config.Shards)
	l.book.Store(new(rulebook).revise(config.Rules, config.Shards))
	l.SetInterval(protocol.DefaultInterval)
	l.due.Set(tokens.Forever)
	l.setWall(now, wall)
	l.roster.store(config.Roster)
	l.beginRecovery(now, config)
	return l
}

func orNothing(f func()) func() {
	if f == nil {
		return func() {}
	}
	return f
}

func (l *Ledger) setWall(now time.Duration, wall time.Time) {
	l.wallOffset.Store(wall.UnixNano() - int64(now))
}

func (l *Ledger) moment(now time.Duration) moment {
	return moment{now, now + time.Duration(l.wallOffset.Load())}
}

// Interval returns how often agents report and Tick should be called.
func (l *Ledger) Interval() time.Duration { return time.Duration(l.interval.Load()) }

// SetInterval changes the interval, to at most a second. A busy leader
// lengthens it.
func (l *Ledger) SetInterval(interval time.Duration) {
	l.interval.Store(int64(min(max(interval, time.Millisecond), time.Second)))
}

// Join implements Server.
func (l *Ledger) Join(now time.Duration, hello protocol.Hello, notify func()) (*Link, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := protocol.Update{Term: l.term, Interval: l.Interval(), Rules: l.book.Load().set}
	link, err := l.members.Join(now, hello, first, notify)
	if err == nil && !l.roster.join(link) {
		l.onStore()
	}
	return link, err
}

// Report implements Server.
func (l *Ledger) Report(now time.Duration, link *Link, report *protocol.Report) error {
	fresh, err := link.Begin(now, report)
	if err != nil {
		return err
	}
	at, receipt := l.moment(now), Receipt{Interval: l.Interval(), Lease: protocol.Lease, Recovering: l.recovering.Load()}
	if receipt.Recovering && now < l.recovery.renewFrom {
		receipt.Lease = 0
	}
	for i := range report.Records {
		l.inherit(at, &report.Records[i], true)
		if !link.Opening() && !report.Replay {
			// The agent is closing and takes its memory along, so etcd must have it.
			l.withAccount(at, report.Records[i].Key, capped, func(_ *shard, a *account) { a.unsaved = true })
		}
	}
	l.noteUsages(at, link, report, fresh)
	if report.Opened && !report.Replay {
		for _, key := range link.Open() {
			l.withShared(at, key, func(a *account) { a.shared.Sweep(link) })
		}
	}
	for _, cancel := range report.Cancels {
		l.cancel(at, link, cancel)
	}
	l.answerAsks(at, link, report.Asks)
	link.Finish(report, receipt)

	if report.Opened && receipt.Recovering {
		l.heardFrom(at, link.member.id)
	}
	if report.Closing {
		link.Close()
		for _, key := range link.member.Keys() {
			l.withShared(at, key, func(a *account) { a.shared.Dismiss(link) })
		}
		link.member.Leave()
		l.expire(at)
	}
	return nil
}

// Tick does an interval's work, which follows the keys that changed.
func (l *Ledger) Tick(now time.Duration, wall time.Time) {
	l.setWall(now, wall)
	at := l.moment(now)
	l.expire(at)
	for i := range l.shards {
		s := &l.shards[i]
		s.mu.Lock()
		changed := s.changed
		s.changed = nil
		for _, a := range changed {
			a.changed = false
			a.advance(at)
			l.review(at, s, a)
		}
		s.mu.Unlock()
		for l.dropIdle(at, s) {
		}
	}
}

// expire takes back the shares of agents whose leases have ended. What they
// may have held counts as spent.
func (l *Ledger) expire(at moment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.members.Expire(at.now, func(m *Member) {
		for _, key := range m.Keys() {
			l.withShared(at, key, func(a *account) {
				a.countSpent(a.shared.Evict(at.now, m), nil, l.recovering.Load())
				a.unsaved = true // Its only witness may be gone.
			})
		}
		l.roster.leave(m.id, at.now)
		l.onStore()
	})
}

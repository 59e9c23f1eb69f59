package ledger

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/allowance"
	"github.com/ration-limiter/ration/internal/base/budget"
	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const defaultShards = 64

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
	// Shards is the number of locks over the keys, at most the default of 64.
	Shards int
	// KeyBytes is the budget for keys. The default is that of a leader with no memory limit.
	KeyBytes int64
	// OnStore, if set, is called when a write to etcd is awaited. It is called
	// under locks and must not block.
	OnStore func()
	// InProcess says that the ledger lives and dies with its one agent. It then
	// stores nothing, and the agent need not show that it is alive.
	InProcess bool
}

// Ledger is the state of every key during one term.
type Ledger struct {
	term      int64
	inProcess bool
	onStore   func()

	rulebook     atomic.Pointer[rulebook]
	shards       []shard
	memory       memory
	crowded      atomic.Bool
	unmatched    unmatched
	withheld     withheld
	tickets      tickets
	members      session.Members
	confirmation confirmation
	// subscribed has the rules with subscribers.
	subscribed    allowance.List[*table]
	noticeSerials atomic.Uint64

	due        *schedule.Due
	interval   atomic.Int64
	intervalAt atomic.Int64 // when the next interval's work may begin
	// sweepsRestUntil spreads the dropping of very many keys over intervals.
	sweepsRestUntil atomic.Int64
	// absenceRestsUntil does the same for the search of fast keys.
	absenceRestsUntil atomic.Int64
	wall              wallClock

	mu       sync.Mutex // orders joins, rule changes and roster changes
	recovery recovery
	roster   roster
}

// New returns the ledger of a term that began at now, when the wall clock read wall.
func New(now time.Duration, wall time.Time, config Config) *Ledger {
	l := &Ledger{term: config.Term, inProcess: config.InProcess, onStore: config.OnStore, due: schedule.NewDue(now)}
	if l.onStore == nil {
		l.onStore = func() {}
	}
	l.shards = newShards(cmp.Or(config.Shards, defaultShards), !config.InProcess)
	l.memory.divide(cmp.Or(config.KeyBytes, budget.Leader.Default()))
	l.unmatched.memory, l.tickets.memory, l.withheld.memory = l.memory.allot(2), l.memory.allot(4), l.memory.allot(8)
	l.members.OnEnd = l.rouse
	l.Confirm(tokens.Forever)
	l.rulebook.Store(new(rulebook).revise(config.Rules, len(l.shards), &l.memory, &l.noticeSerials))
	l.SetInterval(protocol.DefaultInterval)
	l.wall.offset.Store(int64(offsetOf(now, wall)))
	l.roster.load(config.Roster)
	l.recovery.begin(now, config)
	return l
}

func (l *Ledger) moment(now time.Duration) tokens.Moment { return l.wall.moment(now) }

// Interval returns how often agents report.
func (l *Ledger) Interval() time.Duration { return time.Duration(l.interval.Load()) }

// SetInterval changes the interval, to at most a second. A busy leader
// lengthens it.
func (l *Ledger) SetInterval(interval time.Duration) {
	l.interval.Store(int64(protocol.ClampInterval(interval)))
}

// Join implements session.Server.
func (l *Ledger) Join(now time.Duration, hello protocol.Hello, notify func()) (*session.Link, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := protocol.Update{Term: l.term, Interval: l.Interval(), Rules: l.rulebook.Load().set}
	first.Unconfirmed = now >= l.confirmedUntil()
	link, err := l.members.Join(now, hello, first, notify)
	switch {
	case err != nil:
		return nil, err
	case l.inProcess:
		link.SetSeats([]protocol.Seat{{Count: 1}})
	case !l.roster.join(link):
		l.onStore()
	}
	if first.Unconfirmed {
		l.roster.seatUnlisted(now, link.Member(), len(l.members.All()))
	}
	l.advanceRecovery(l.moment(now)) // With an empty roster there is nobody to wait for.
	l.rouse()
	return link, nil
}

// Report implements session.Server.
func (l *Ledger) Report(now time.Duration, link *session.Link, report *protocol.Report) error {
	if link.Opening() {
		l.allowForUnseenReports(now, link.Member(), report.Acked)
	}
	if err := link.Take(now, report, handler{l}); err != nil {
		return err
	}
	if report.Opened && !report.Replay {
		l.releaseWithheld(l.moment(now), link.Member().ID())
		l.heardFrom(l.moment(now), link.Member().ID())
	}
	if report.Closing {
		l.letGo(now, link.Member())
	}
	l.rouse()
	return nil
}

// Due says when Tick should next be called.
func (l *Ledger) Due() *schedule.Due { return l.due }

// rouse has the next interval's work done. A ledger that nobody calls rests.
func (l *Ledger) rouse() { l.due.By(time.Duration(l.intervalAt.Load())) }

// Tick does what time has made due.
func (l *Ledger) Tick(now time.Duration, wall time.Time) {
	l.due.Clear()
	l.wall.follow(now, wall, l.members.All())
	at := l.moment(now)
	l.followConfirmation(now)
	l.checkRecovery(at)
	l.ringAlarms(at)
	if int64(now) < l.intervalAt.Load() {
		l.rouse()
		return
	}
	next := now + l.Interval()
	l.intervalAt.Store(int64(next))
	l.due.By(max(l.endInterval(at), next))
}

// endInterval does an interval's work, which follows the keys that changed. It
// returns when there will be more, if no agent reports.
func (l *Ledger) endInterval(at tokens.Moment) time.Duration {
	next := tokens.Forever
	if !l.inProcess {
		next = l.lookAtAgents(at.Now)
		l.reviewAllowances(at)
	}
	for i := range l.shards {
		s := &l.shards[i]
		l.reviewChanged(at, s)
		next = min(next, l.dropIdle(at, s))
	}
	return next
}

// lookAtAgents deals with those that have gone, and returns when it may have more to do.
func (l *Ledger) lookAtAgents(now time.Duration) time.Duration {
	if l.mayExpire(now) {
		l.expire(now)
	}
	if int64(now) >= l.absenceRestsUntil.Load() {
		l.NoteAbsent(now)
	}
	lapsed, next := l.tickets.takeLapsed(now)
	l.endTickets(now, lapsed)
	return min(next, l.members.NextExpiry())
}

// letGo has a closing agent's usage stored, and the agent taken off the roster.
func (l *Ledger) letGo(now time.Duration, m *session.Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m.HoldsNothing() {
		l.roster.forget(m, now)
	}
	if l.roster.seated(m.ID()) {
		l.roster.closed[m.ID()] = true
	}
	l.onStore()
}

// expire takes back the shares of agents whose leases have ended.
func (l *Ledger) expire(now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	gone := l.members.Expire(now, handler{l})
	for _, m := range gone {
		l.expireSubscriber(now, m)
		l.roster.forget(m, now)
		l.tickets.endIssuer(now, m)
	}
	if len(gone) > 0 {
		l.withheld.forgetOld(now)
		l.onStore()
	}
}

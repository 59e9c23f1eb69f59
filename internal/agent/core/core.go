package core

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/base/budget"
	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/rules"
)

// Config holds a Core's settings.
type Config struct {
	// MaxKeys, if set, lowers each rule's cap on live keys.
	MaxKeys int
	// KeyBytes is the budget for keys. The default is that of a program with no memory limit.
	KeyBytes int64
	// Now reads the driver's clock. Only settling a batch needs it: calls spend
	// from one without a lock, so perhaps later than the time that a method was given.
	Now func() time.Duration
	// Wall, if set, reads the wall clock, by which a leader checks its own.
	Wall func() time.Time
	// OnReport is called under locks and must not block.
	OnReport func()
	// InProcess says that the server lives and dies with the agent, which then
	// sends no heartbeats.
	InProcess bool
}

func (c Config) sinceEpoch() time.Duration {
	if c.Wall == nil {
		return 0
	}
	return time.Duration(c.Wall().UnixNano())
}

// Core is one agent.
type Core struct {
	config   Config
	rulebook atomic.Pointer[rulebook]
	host     host
	closed   atomic.Bool

	mu       sync.Mutex
	session  upstream.Session
	asker    asker
	reporter reporter
	// intervalAt is when the next interval's work is due.
	intervalAt time.Duration
}

// host is what all of an agent's entries share. It is safe for concurrent use.
type host struct {
	server *upstream.Status
	agenda agenda
	memory memory
	now    func() time.Duration
	// holdings counts the entries that have one.
	holdings atomic.Int64
	closing  atomic.Bool
	relay    atomic.Pointer[Relay]
	// noticeSerials is for the allowances that a daemon lends.
	noticeSerials atomic.Uint64
	// inProcess is set if the server is in this process, where an ask is cheap and exact.
	inProcess bool
	// rested is set if some entry may rest. It is guarded by Core.mu.
	rested bool
}

func (h *host) renewalsPending() bool {
	relay := h.relay.Load()
	return relay != nil && relay.renewals.pending()
}

// New returns the core of an agent that starts at now.
func New(now time.Duration, config Config) *Core {
	c := &Core{config: config}
	c.session.Start(now)
	c.host.memory.divide(cmp.Or(config.KeyBytes, budget.Library.Default()), &c.session)
	c.host.server, c.host.now, c.host.inProcess = &c.session.Status, config.Now, config.InProcess
	c.host.agenda.onReport, c.host.agenda.due = config.OnReport, schedule.NewDue(now)
	c.asker = asker{session: &c.session, agenda: &c.host.agenda, flushes: &c.reporter.flushes, sent: map[uint64]*Call{}}
	c.reporter = reporter{session: &c.session, host: &c.host, asker: &c.asker, wall: config.sinceEpoch}
	c.reporter.tickets.host = &c.host
	c.reporter.flushes.session, c.reporter.flushes.host = &c.session, &c.host
	return c
}

// rulebook is a set of rules with their tables.
type rulebook struct {
	set    *rules.Set
	tables map[string]*Table
}

// Rules returns the current rules, or nil before the first have arrived.
func (c *Core) Rules() *rules.Set {
	if book := c.rulebook.Load(); book != nil {
		return book.set
	}
	return nil
}

// Table returns a rule's table, or nil.
func (c *Core) Table(rule string) *Table {
	if t := c.anyTable(rule); t != nil && !t.Deleted() {
		return t
	}
	return nil
}

// anyTable also finds the table of a deleted rule.
func (c *Core) anyTable(rule string) *Table {
	if book := c.rulebook.Load(); book != nil {
		return book.tables[rule]
	}
	return nil
}

// setRules installs rules. A deleted rule keeps its table while it has
// entries, which may have usage to report.
func (c *Core) setRules(now time.Duration, set *rules.Set) {
	next := &rulebook{set: set, tables: make(map[string]*Table, set.Len())}
	if old := c.rulebook.Load(); old != nil {
		for name, t := range old.tables {
			t.deleted.Store(set.Get(name) == nil)
			if t.Rule() != set.Get(name) {
				t.leave() // An allowance is for the rule as it was.
			}
			if !t.Deleted() || t.live.Load() > 0 || t.subscription.active() {
				next.tables[name] = t
			} else {
				t.dropHashed()
			}
		}
	}
	for rule := range set.All() {
		t := next.tables[rule.Name]
		if t == nil {
			t = newTable(&c.host, rule.Name)
			next.tables[rule.Name] = t
		}
		t.setRule(now, rule, min(rule.MaxKeys, cmp.Or(c.config.MaxKeys, rule.MaxKeys)))
	}
	c.rulebook.Store(next)
}

// Lost reports whether the leader is known to be gone, so that outage policies apply.
func (c *Core) Lost() bool { return c.session.Lost() }

// Leased reports whether the agent has a confirmed lease.
func (c *Core) Leased(now time.Duration) bool { return c.session.Leased(now) }

// Unconfirmed reports whether the leader answers, but cannot confirm its term.
func (c *Core) Unconfirmed() bool { return c.session.Unconfirmed() }

// AskTimeout returns the longest that a call waits for the server.
func (c *Core) AskTimeout() time.Duration { return c.session.AskTimeout() }

// RoundTrip returns the least that the leader's answers have lately taken.
func (c *Core) RoundTrip() time.Duration { return c.session.RoundTrip() }

// Connected reports whether a server has this agent's opening and answers it.
func (c *Core) Connected() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.session.Connected()
}

// Close fails the waiters and has every share returned. The driver goes on
// as before, until Closed.
func (c *Core) Close(now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.host.closing.Swap(true) {
		return
	}
	c.host.agenda.refuseAsks()
	c.reporter.flushes.leaveAll()
	c.reporter.beginClosing(now)
	c.asker.failAll(now)
	c.host.wakeAll(now)
	c.host.agenda.eachActive(now, func(e *entry) bool {
		if e.holding() != nil {
			e.giveUp(now)
		}
		return true
	})
	c.reporter.visit(now)
	c.host.agenda.onReport()
}

// Closed reports whether the server has all that the agent knew, so that the stream can end.
func (c *Core) Closed() bool { return c.closed.Load() }

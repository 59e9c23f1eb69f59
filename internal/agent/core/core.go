// Package core is an agent's side of the protocol: it decides from shares, asks
// on a miss, reports usage and applies outage policies. Like the allocator it
// is pure: it has no clock of its own and starts no goroutine. Every method may
// be called from any goroutine.
//
// Its driver must:
//
//   - read now from one monotonic clock;
//   - keep one stream open, calling Apply with each update and Disconnected when
//     the stream ends, and end the stream when Apply fails or Tick says so;
//   - on OnReport, send what NextReport yields until it yields nothing;
//   - call Tick at the time that Due gives, which OnDue says has moved earlier.
//
// Locks are taken in the order Core.mu, entries, agenda.
package core

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// The mistakes that a caller can make.
var (
	ErrNotReady    = ration.ErrNotReady
	ErrUnknownRule = ration.ErrUnknownRule
	ErrNeverFits   = ration.ErrNeverFits
	ErrInvalid     = ration.ErrInvalid
	ErrClosed      = ration.ErrClosed
)

const (
	// AskTimeout is the longest that a call waits for the leader.
	AskTimeout = 250 * time.Millisecond
	// MaxWaiters is the longest queue of one key on one host.
	MaxWaiters = 1 << 16

	// heartbeat is how often an agent with nothing to say reports.
	heartbeat = time.Second
	// silence is how long a report may go unanswered before the stream is given
	// up. With the heartbeat, an agent is looking for the next leader by the
	// time etcd has noticed that the last one is gone.
	silence = 1250 * time.Millisecond
)

// Config holds a Core's settings.
type Config struct {
	// MaxKeys, if set, lowers each rule's cap on live keys.
	MaxKeys int
	// Now reads the driver's clock. Only settling a batch needs it: calls spend
	// from one without a lock, so perhaps later than the time that a method was given.
	Now func() time.Duration
	// OnReport and OnDue are called under locks and must not block.
	OnReport, OnDue func()
}

// Core is one agent.
type Core struct {
	maxKeys int
	now     func() time.Duration

	book       atomic.Pointer[rulebook]
	seats      atomic.Pointer[[]protocol.Seat]
	peers      atomic.Uint64 // the agents that the seats imply
	leaseUntil atomic.Int64
	interval   atomic.Int64
	// lost is set once the leader is known to be gone, and outages counts the times.
	lost    atomic.Bool
	outages atomic.Uint32
	// era counts terms. A new one voids remembered refusals.
	era atomic.Uint32
	// shedUntil is when an overloaded leader may be asked again.
	shedUntil atomic.Int64
	holdings  atomic.Int64
	closing   atomic.Bool
	relay     atomic.Pointer[Relay]

	agenda agenda
	asks   askStats

	mu     sync.Mutex
	stream stream
	session
}

// New returns the core of an agent that starts at now.
func New(now time.Duration, config Config) *Core {
	c := &Core{maxKeys: config.MaxKeys, now: config.Now}
	c.agenda.onReport, c.agenda.onDue = config.OnReport, config.OnDue
	c.interval.Store(int64(protocol.DefaultInterval))
	c.agenda.due.Set(now)
	c.heardAt, c.downAt = now, now
	return c
}

// rulebook is a set of rules with their tables.
type rulebook struct {
	set    *rules.Set
	tables map[string]*Table
}

// Rules returns the current rules, or nil before the first have arrived.
func (c *Core) Rules() *rules.Set {
	if book := c.book.Load(); book != nil {
		return book.set
	}
	return nil
}

// Table returns a rule's table, or nil.
func (c *Core) Table(rule string) *Table {
	if book := c.book.Load(); book != nil {
		if t := book.tables[rule]; t != nil && !t.Deleted() {
			return t
		}
	}
	return nil
}

// setRules installs rules. A deleted rule keeps its table while it has
// entries, which may have usage to report.
func (c *Core) setRules(now time.Duration, set *rules.Set) {
	next := &rulebook{set: set, tables: make(map[string]*Table, set.Len())}
	if old := c.book.Load(); old != nil {
		for name, t := range old.tables {
			deleted := set.Get(name) == nil
			if t.deleted.Store(deleted); !deleted || t.live.Load() > 0 {
				next.tables[name] = t
			}
		}
	}
	for rule := range set.All() {
		t := next.tables[rule.Name]
		if t == nil {
			t = newTable(rule.Name)
			next.tables[rule.Name] = t
		}
		if own := t.own.Load(); own == nil || own.rule != rule {
			maxKeys := min(rule.MaxKeys, cmp.Or(c.maxKeys, rule.MaxKeys))
			t.own.Store(&policy{table: t, rule: rule, limit: &rule.Limit, maxKeys: int64(maxKeys), since: now})
		}
	}
	c.book.Store(next)
}

func (c *Core) every() time.Duration { return time.Duration(c.interval.Load()) }

// leased reports whether shares are valid at the given time.
func (c *Core) leased(at time.Duration) bool { return int64(at) < c.leaseUntil.Load() }

// Lost reports whether the leader is known to be gone, so that outage policies apply.
func (c *Core) Lost() bool { return c.lost.Load() }

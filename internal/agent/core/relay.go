package core

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// relayTimeout is how long a process's ask waits for the leader. It is less than
// the process's own timeout, so that the process does not think its daemon gone.
const relayTimeout = 200 * time.Millisecond

// Relay makes a daemon the server of its host's processes. To them it is a
// leader whose limit is the host's share; to the leader they are one agent.
type Relay struct {
	core    *Core
	term    int64
	members ledger.Members
	serial  atomic.Uint64

	mu    sync.Mutex // orders joins and changes of rules and seats
	rules *rules.Set
	seats *[]protocol.Seat

	waitersMu sync.Mutex
	waiters   map[*ledger.Link]map[uint64]*Call
}

// Relay returns the core's relay. id tells this daemon from its successor.
func (c *Core) Relay(id protocol.AgentID) *Relay {
	c.relay.CompareAndSwap(nil, &Relay{core: c, term: -1 - int64(id>>2), waiters: map[*ledger.Link]map[uint64]*Call{}})
	return c.relay.Load()
}

// Join implements ledger.Server.
func (r *Relay) Join(now time.Duration, hello protocol.Hello, notify func()) (*ledger.Link, error) {
	if r.core.closing.Load() {
		return nil, ErrClosed
	}
	r.follow()
	r.mu.Lock()
	defer r.mu.Unlock()
	link, err := r.members.Join(now, hello, protocol.Update{Term: r.term, Interval: r.core.every(), Rules: r.rules}, notify)
	r.seat()
	return link, err
}

// follow passes the daemon's rules and seat on to the processes.
func (r *Relay) follow() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if set := r.core.Rules(); set != r.rules {
		r.rules, r.seats = set, nil
		for _, m := range r.members.All() {
			m.Link().SetRules(set)
		}
	}
	if seats := r.core.seats.Load(); seats != r.seats {
		r.seats = seats
		r.seat()
	}
}

func (r *Relay) seat() {
	if r.seats == nil || r.rules == nil {
		return
	}
	members := r.members.All()
	for i, m := range members {
		m.Link().SetSeats(append(slices.Clone(*r.seats), protocol.Seat{Position: i, Count: len(members)}))
	}
}

// Report implements ledger.Server.
func (r *Relay) Report(now time.Duration, link *ledger.Link, report *protocol.Report) error {
	fresh, err := link.Begin(now, report)
	if err != nil {
		return err
	}
	c := r.core
	levels := make([]protocol.Level, 0, len(report.Usages))
	for i := range report.Usages {
		usage := &report.Usages[i]
		r.withEntry(now, usage.Key, func(e *entry) {
			if fresh {
				r.noteUsage(now, e, link, report, usage)
			}
			levels = append(levels, protocol.Level{Key: usage.Key, State: r.state(now, e), Counted: usage.Overdraft})
		})
	}
	link.Tell(levels...)
	if report.Opened && !report.Replay {
		r.withHoldings(now, link.Open(), func(_ *entry, h *holding) { h.Sweep(link) })
	}
	for _, cancel := range report.Cancels {
		if call := r.forget(link, cancel.ID); call != nil && c.Abandon(now, call) {
			link.Answer(protocol.Answer{ID: cancel.ID})
		}
	}
	for i := range report.Asks {
		r.ask(now, link, &report.Asks[i])
	}
	// A process's lease ends no later than the daemon's.
	lease := tokens.AtLeast(time.Duration(c.leaseUntil.Load()) - now)
	link.Finish(report, ledger.Receipt{Interval: c.every(), Lease: max(lease, 0)})
	if report.Closing {
		r.withHoldings(now, link.Member().Keys(), func(_ *entry, h *holding) { h.Dismiss(link) })
		link.Member().Leave()
		r.expire(now)
	}
	return nil
}

func (r *Relay) withEntry(now time.Duration, key protocol.Key, f func(*entry)) {
	if t := r.core.book.Load().tables[key.Rule]; t != nil {
		if e := r.core.lock(now, t, key.Name); e != nil {
			defer e.mu.Unlock()
			f(e)
		}
	}
}

func (r *Relay) withHoldings(now time.Duration, keys []protocol.Key, f func(*entry, *holding)) {
	for _, key := range keys {
		r.withEntry(now, key, func(e *entry) {
			if h := e.holding(); h != nil {
				f(e, h)
				r.core.passOn(now, e)
			}
		})
	}
}

// noteUsage makes a process's usage the daemon's own.
func (r *Relay) noteUsage(now time.Duration, e *entry, link *ledger.Link, report *protocol.Report, usage *protocol.Usage) {
	c := r.core
	e.flags |= touched
	if e.is(loose) && c.agenda.backlog() >= maxLoose {
		return
	}
	if !e.is(loose) && (usage.Held != allocator.Share{} || usage.Demand > 0 || e.holding() != nil) {
		h := c.hold(now, e)
		lent := h.Lent()
		spent, excess := h.Note(now, link, report, usage, false)
		h.returned += excess
		// The leader has written off the whole share of an earlier daemon.
		if report.Term == r.term {
			r.count(now, e, spent)
			for _, s := range usage.Spends {
				if part := min(s.Tokens, spent); part > 0 {
					c.noteSpend(now-min(s.Age, protocol.MaxPause), e, part)
					spent -= part
				}
			}
		}
		if h.Lent() != lent || h.Stirred() {
			c.passOn(now, e)
			c.splitHolding(now, e)
		}
	}
	if usage.Overdraft > 0 {
		from := fromNothing
		if e.optimistic() {
			from = fromView
		}
		c.count(now, e, usage.Overdraft, from)
		e.since = min(e.since, now-min(usage.Span, protocol.MaxPause))
	}
	if e.permits() {
		accumulate(&e.more().tally.spent, usage.Spent)
		c.note(now, e)
	} else {
		c.charge(now, e, usage.Charged)
		if link.NeverCounted(report) && usage.Refunded > 0 {
			c.refund(now, e, usage.Refunded)
		}
		if link.NeverCounted(report) && usage.Unused > 0 {
			c.noteUnused(now, e, usage.Unused, min(usage.Span, protocol.MaxPause)+now-report.Clock)
		}
	}
	if usage.Refused > 0 {
		c.noteRefused(now, e, usage.Refused)
	}
	if usage.Holds > 0 {
		t := &e.more().tally
		accumulate(&t.holds, usage.Holds)
		t.holdTime = tokens.Add(t.holdTime, usage.HoldTime)
	}
	if usage.Pause > 0 {
		c.beginPause(now, e, usage.Pause)
	}
}

func (r *Relay) count(now time.Duration, e *entry, spent int64) {
	if spent > 0 {
		r.core.count(now, e, spent, fromShare)
	}
}

// state is what a daemon tells its processes of a key. It has no term, since
// the daemon remembers the leader's word for them.
func (r *Relay) state(now time.Duration, e *entry) protocol.State {
	limit := e.policy.limit
	state := protocol.State{Serial: r.serial.Add(1), Level: e.view.Level, Progress: e.view.Progress(limit.Rate), Burst: limit.Burst}
	if d := e.detail.Load(); d != nil {
		state.Pause = max(d.pausedUntil-now, 0)
	}
	return state
}

func (c *Core) tellProcesses(now time.Duration, e *entry, since time.Duration) {
	if h := e.holding(); h.Shared() {
		h.Tell(now, since, func() protocol.State { return c.relay.Load().state(now, e) })
	}
}

// splitHolding divides the host's share among the processes that want it, and
// the daemon's own callers.
func (c *Core) splitHolding(now time.Duration, e *entry) {
	h := e.holding()
	if !h.Shared() {
		return
	}
	pressure := ledger.Pressure{Interval: c.every(), Refusing: now-h.refusedAt <= c.every(), Capped: h.capped}
	pressure.Demand, _ = c.ownDemand(now, e)
	if q := e.more().queue; q != nil {
		pressure.Queued, pressure.Refusing = q.firstCost(), pressure.Refusing || q.first != nil
	}
	h.Split(now, pressure)
}

// expire takes back what dead processes held, and drops their waiters.
func (r *Relay) expire(now time.Duration) {
	r.mu.Lock()
	before := len(r.members.All())
	r.members.Expire(now, func(m *ledger.Member) {
		r.withHoldings(now, m.Keys(), func(e *entry, h *holding) {
			r.count(now, e, h.Evict(now, m))
		})
	})
	if len(r.members.All()) != before {
		r.seat()
	}
	r.mu.Unlock()
	for _, call := range r.orphans() {
		r.core.Abandon(now, call)
	}
}

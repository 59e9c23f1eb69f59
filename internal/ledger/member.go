package ledger

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Member is an agent as its server knows it, across streams.
type Member struct {
	id protocol.AgentID

	link    atomic.Pointer[Link]
	expires atomic.Int64 // when its shares can no longer be valid
	// heard is the time up to which all its usage has been reported.
	heard   atomic.Int64
	applied atomic.Uint64 // the last report that was counted
	durable atomic.Uint64
	seated  atomic.Bool // on the stored roster

	// turn is held while a report is handled or the member is removed.
	turn sync.Mutex
	// firstLive is the first report that came here before going anywhere else.
	firstLive uint64

	mu       sync.Mutex
	name     string
	holdings []*holder
	gone     bool
}

// Link returns the member's latest stream.
func (m *Member) Link() *Link { return m.link.Load() }

// Keys lists the keys for which the member has a share or demand.
func (m *Member) Keys() []protocol.Key {
	m.mu.Lock()
	defer m.mu.Unlock()
	keys := make([]protocol.Key, len(m.holdings))
	for i, h := range m.holdings {
		keys[i] = h.key
	}
	return keys
}

// add reports false if the member has expired, since nobody would evict the holder.
func (m *Member) add(h *holder) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.gone {
		h.holding, m.holdings = len(m.holdings), append(m.holdings, h)
	}
	return !m.gone
}

func (m *Member) remove(h *holder) {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := len(m.holdings) - 1
	m.holdings[h.holding] = m.holdings[last]
	m.holdings[h.holding].holding = h.holding
	m.holdings[last] = nil
	m.holdings = m.holdings[:last]
}

// Leave lets a closing member go at once, unless it still holds something.
func (m *Member) Leave() {
	if len(m.Keys()) == 0 {
		m.expires.Store(0)
	}
	m.Link().Close()
}

// Members is a server's agents. Its zero value is empty.
type Members struct {
	mu   sync.Mutex
	byID map[protocol.AgentID]*Member
	// list is in order of arrival. It is replaced, never changed, so that it
	// can be read under any other lock.
	list atomic.Pointer[[]*Member]
}

// Join starts a stream for an agent, ending its previous one. The stream's
// updates start from first.
func (ms *Members) Join(now time.Duration, hello protocol.Hello, first protocol.Update, notify func()) (*Link, error) {
	if hello.ID == 0 {
		return nil, fmt.Errorf("%w: no agent id", ErrNonsense)
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := ms.byID[hello.ID]
	if m == nil {
		if len(ms.byID) >= protocol.MaxAgents {
			return nil, ErrFull
		}
		if ms.byID == nil {
			ms.byID = map[protocol.AgentID]*Member{}
		}
		m = &Member{id: hello.ID, firstLive: math.MaxUint64}
		ms.byID[m.id] = m
		defer func() {
			list := append(ms.All(), m)
			ms.list.Store(&list)
		}()
	}
	m.turn.Lock()
	defer m.turn.Unlock()
	m.mu.Lock()
	m.name = hello.Name
	m.mu.Unlock()
	m.renew(now)
	link := &Link{member: m, notify: notify, next: first}
	if old := m.link.Swap(link); old != nil {
		old.end(ErrReplaced)
	}
	link.post(func(*protocol.Update) {})
	return link, nil
}

func (m *Member) renew(now time.Duration) {
	m.expires.Store(max(m.expires.Load(), int64(now+tokens.AtMost(protocol.Lease))))
}

// All lists the members. The caller must not change the list.
func (ms *Members) All() []*Member {
	if list := ms.list.Load(); list != nil {
		return *list
	}
	return nil
}

// Tell sends a level to every member that has opened and keeps up with its updates.
func (ms *Members) Tell(level protocol.Level) {
	for _, m := range ms.All() {
		if link := m.Link(); !link.Opening() && link.Backlog() < protocol.MaxItems {
			link.Tell(level)
		}
	}
}

// Expire removes the members whose leases have ended. evict must take back
// what each held, before the same agent can join again.
func (ms *Members) Expire(now time.Duration, evict func(*Member)) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ended := func(m *Member) bool { return m.expires.Load() <= int64(now) }
	if !slices.ContainsFunc(ms.All(), ended) {
		return
	}
	list := slices.DeleteFunc(slices.Clone(ms.All()), func(m *Member) bool {
		if !ended(m) {
			return false
		}
		m.turn.Lock()
		defer m.turn.Unlock()
		if !ended(m) {
			return false
		}
		m.Link().end(ErrExpired)
		delete(ms.byID, m.id)
		m.mu.Lock()
		m.gone = true
		m.mu.Unlock()
		evict(m)
		return true
	})
	ms.list.Store(&list)
}

// Begin checks a report and starts its handling, which Finish must end. It
// says whether the report's counts are new.
func (l *Link) Begin(now time.Duration, report *protocol.Report) (fresh bool, err error) {
	m := l.member
	m.turn.Lock()
	applied := m.applied.Load()
	fresh = report.Seq > applied
	early := !m.seated.Load() || len(report.Asks) > 0 && !report.Opened && l.Opening()
	if early || !validReport(report) || !fresh && !report.Replay {
		l.end(ErrNonsense)
	}
	l.checkReading(now, report)
	if l.ended.Load() {
		m.turn.Unlock()
		return false, l.Err()
	}
	m.renew(now)
	if !report.Replay {
		m.firstLive = min(m.firstLive, report.Seq)
	}
	if l.Opening() {
		l.openedAt = now
	}
	report.Clock = min(max(report.Clock, now-protocol.Lease), now)
	return fresh, nil
}

// NeverCounted reports whether no other server can have counted a fresh report.
// Refunds need that: counting one twice would mint tokens.
func (l *Link) NeverCounted(report *protocol.Report) bool {
	return !report.Replay || report.Seq > l.member.firstLive
}

// Open marks the end of the agent's opening. It returns the keys to Sweep,
// since the opening may not have mentioned them all.
func (l *Link) Open() []protocol.Key {
	l.opened.Store(true)
	return l.member.Keys()
}

// Opening reports whether the agent is still saying what it holds.
func (l *Link) Opening() bool { return !l.opened.Load() }

// Age returns at most how long ago a report was sent. It is zero for the first
// second of a stream: until an echo has reached it, the agent's idea of the
// server's clock is as old as its rules took to arrive.
func (l *Link) Age(now time.Duration, report *protocol.Report) time.Duration {
	if l.Opening() || now-l.openedAt < time.Second {
		return 0
	}
	return now - report.Clock
}

func validReport(r *protocol.Report) bool {
	items := len(r.Records) + len(r.Usages) + len(r.Cancels)
	for i := range r.Asks {
		ask := &r.Asks[i]
		items += len(ask.Parts)
		if len(ask.Parts) == 0 || len(ask.Parts) > protocol.MaxParts || ask.Patience < 0 {
			return false
		}
		for _, part := range ask.Parts {
			if !validKey(part.Key) || !within(rules.MaxTokens, part.Cost) {
				return false
			}
		}
	}
	for i := range r.Usages {
		if !validUsage(&r.Usages[i]) {
			return false
		}
	}
	for i := range r.Records {
		if !validRecord(&r.Records[i]) {
			return false
		}
	}
	return items <= protocol.MaxItems
}

func validKey(k protocol.Key) bool { return len(k.Name) <= rules.MaxKeyBytes }

func validUsage(u *protocol.Usage) bool {
	for _, spend := range u.Spends {
		if spend.Age < 0 || spend.Tokens < 0 {
			return false
		}
	}
	return validKey(u.Key) && len(u.Spends) <= protocol.MaxSpends &&
		within(protocol.MaxCount, u.Spent, u.Overdraft, u.Unused, u.Charged, u.Refunded, u.Refused, u.Holds, u.Level, u.Returned) &&
		within(rules.MaxTokens, u.Held.Cap, u.Cost) && within(tokens.MaxShareRate, u.Held.Rate, u.Demand) &&
		within(protocol.MaxPause, u.Pause) && within(tokens.Forever, u.Span, u.HoldTime)
}

func validRecord(r *protocol.Record) bool {
	s := &r.State
	return validKey(r.Key) && within(rules.MaxTokens, s.Burst) && s.Level <= s.Burst && s.Level >= -protocol.MaxCount &&
		within(protocol.MaxCount, s.Hidden) && within(protocol.MaxPause, s.Pause) && within(tokens.Forever, s.Drains, s.HiddenFor) &&
		within(tokens.Forever/2, r.Age) && s.TurnsAt >= 0
}

func within[T ~int64](most T, values ...T) bool {
	for _, v := range values {
		if v < 0 || v > most {
			return false
		}
	}
	return true
}

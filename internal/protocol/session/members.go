package session

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// Members is a server's agents. Its zero value is empty.
type Members struct {
	// OnEnd, if set, is called under locks when a stream ends, and must not block.
	OnEnd func()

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
	m, known := ms.byID[hello.ID]
	if !known {
		if len(ms.byID) >= protocol.MaxAgents {
			return nil, ErrFull
		}
		m = &Member{id: hello.ID, joinedAt: now, firstLive: math.MaxUint64}
	}
	link := &Link{member: m, notify: notify, onEnd: ms.ended, next: first}
	m.connect(now, hello.Name, link)
	if !known {
		ms.add(m)
	}
	return link, nil
}

func (ms *Members) ended() {
	if ms.OnEnd != nil {
		ms.OnEnd()
	}
}

// Restore adds an agent whose stream to an earlier server ended, as though it had just
// told this one what it holds. Its tickets are age older than they say.
func (ms *Members) Restore(now time.Duration, absent *protocol.Absent, age time.Duration, handler Handler) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.byID[absent.ID] != nil {
		return
	}
	m := &Member{id: absent.ID, joinedAt: tokens.LongAgo, firstLive: math.MaxUint64}
	link := &Link{member: m, notify: func() {}, onEnd: func() {}}
	link.Close()
	m.link.Store(link)
	m.applied.Store(absent.Applied)
	m.expires.Store(int64(now + absent.Lease))
	m.confirmedUntil.Store(int64(m.Expires()))
	ms.add(m)
	// Its holdings are as of its lease's end, and its tickets as of when they were stored.
	for _, report := range []protocol.Report{
		{Clock: max(now, m.Expires()), Usages: slices.Clone(absent.Usages), Subscriptions: absent.Subscriptions},
		{Clock: now - min(age, protocol.MaxAge), Tickets: absent.Tickets},
	} {
		link.apply(&Report{Report: &report, Link: link, Now: now, Fresh: true}, handler)
	}
}

func (ms *Members) add(m *Member) {
	if ms.byID == nil {
		ms.byID = map[protocol.AgentID]*Member{}
	}
	ms.byID[m.id] = m
	ms.list.Store(new(append(ms.All(), m)))
}

// Has reports whether an agent is a member.
func (ms *Members) Has(id protocol.AgentID) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.byID[id] != nil
}

// All lists the members. The caller must not change the list.
func (ms *Members) All() []*Member {
	if list := ms.list.Load(); list != nil {
		return *list
	}
	return nil
}

// Tell sends a level to every member that keeps up with its updates.
func (ms *Members) Tell(level protocol.Level) {
	for _, m := range ms.All() {
		if link := m.Link(); link.KeepsUp() {
			link.Tell(level)
		}
	}
}

// NextExpiry returns the soonest that Expire can have work.
func (ms *Members) NextExpiry() time.Duration {
	next := tokens.Forever
	for _, m := range ms.All() {
		if m.Link().closing.Load() {
			return 0
		}
		next = min(next, m.Expires())
	}
	return next
}

// Expire removes the members whose leases have ended, and returns them. The
// handler forgets all that each held before the same agent can join again.
func (ms *Members) Expire(now time.Duration, handler Handler) (gone []*Member) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, m := range ms.All() {
		if m.expired(now) && m.expire(now, handler) {
			delete(ms.byID, m.id)
			gone = append(gone, m)
		}
	}
	if len(gone) > 0 {
		left := slices.DeleteFunc(slices.Clone(ms.All()), func(m *Member) bool { return ms.byID[m.id] == nil })
		ms.list.Store(&left)
	}
	return gone
}

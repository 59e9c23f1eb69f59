package session

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// Member is an agent as its server knows it, across streams.
type Member struct {
	id       protocol.AgentID
	joinedAt time.Duration

	link     atomic.Pointer[Link]
	expires  atomic.Int64 // when its shares can no longer be valid
	heard    atomic.Int64
	applied  atomic.Uint64
	durable  atomic.Uint64
	unlisted atomic.Bool
	// allowances counts the rules of which it has one booked.
	allowances atomic.Int32
	// confirmedUntil is expires, counting only the leases that were confirmed.
	confirmedUntil atomic.Int64
	wallOffset     atomic.Int64
	roundTrip      atomic.Int64

	// turn is held while a report is taken or the member is removed.
	turn    sync.Mutex
	current Report
	// firstLive is the first report that came here before going anywhere else.
	firstLive uint64

	mu       sync.Mutex
	name     string
	holdings []*Holding
	gone     bool
}

// Holding puts a key on a member's list, so that the member's end reaches the key.
type Holding struct {
	Key   protocol.Key
	place int
}

// ID returns the agent's id.
func (m *Member) ID() protocol.AgentID { return m.id }

// Name returns the name that the agent gave for people.
func (m *Member) Name() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.name
}

// Link returns the member's latest stream.
func (m *Member) Link() *Link { return m.link.Load() }

// Heard returns the time up to which all the agent's usage has been reported.
func (m *Member) Heard() time.Duration { return time.Duration(m.heard.Load()) }

// Expires returns when the agent's shares can no longer be valid.
func (m *Member) Expires() time.Duration { return time.Duration(m.expires.Load()) }

// ConfirmedUntil is Expires, counting only the leases that were confirmed.
func (m *Member) ConfirmedUntil() time.Duration { return time.Duration(m.confirmedUntil.Load()) }

// Unlisted reports whether the agent is served without being on the stored roster.
func (m *Member) Unlisted() bool { return m.unlisted.Load() }

// SetUnlisted changes that.
func (m *Member) SetUnlisted(unlisted bool) { m.unlisted.Store(unlisted) }

// Keys lists the keys for which the member has a share or demand.
func (m *Member) Keys() []protocol.Key { return m.keys(false) }

// JoinedAt returns when the agent first came to this server.
func (m *Member) JoinedAt() time.Duration { return m.joinedAt }

// LastSeen returns when the agent last connected or reported.
func (m *Member) LastSeen() time.Duration { return m.Expires() - tokens.AtMost(protocol.Lease) }

// RoundTrip returns how far away the agent says that it is.
func (m *Member) RoundTrip() time.Duration { return time.Duration(m.roundTrip.Load()) }

// Applied returns the last report that was counted.
func (m *Member) Applied() uint64 { return m.applied.Load() }

// SetDurable tells the agent up to which report etcd has everything: with its next
// receipt, or at once if it waits for that to stop.
func (m *Member) SetDurable(seq uint64) {
	m.durable.Store(seq)
	if link := m.Link(); link.closing.Load() {
		link.post(func(next *protocol.Update) { next.Durable = seq })
	}
}

// WallOffset returns the agent's wall clock less the server's monotonic one, if it has said.
func (m *Member) WallOffset() (time.Duration, bool) {
	offset := m.wallOffset.Load()
	return time.Duration(offset), offset != 0
}

// Holdings returns the number of keys for which the member has a share or demand.
func (m *Member) Holdings() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.holdings)
}

// CountAllowances notes that an allowance has been booked to the member, or has ended.
func (m *Member) CountAllowances(change int32) { m.allowances.Add(change) }

// HasAllowance reports whether any is booked to the member.
func (m *Member) HasAllowance() bool { return m.allowances.Load() > 0 }

// HoldsNothing reports whether the member has no part in any key or rule.
func (m *Member) HoldsNothing() bool { return m.Holdings() == 0 && !m.HasAllowance() }

// Add lists a holding. It reports false if the member has expired, since nobody
// would end that holding.
func (m *Member) Add(h *Holding) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.gone {
		return false
	}
	h.place = len(m.holdings)
	m.holdings = append(m.holdings, h)
	return true
}

// Remove undoes Add.
func (m *Member) Remove(h *Holding) {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := len(m.holdings) - 1
	m.holdings[h.place] = m.holdings[last]
	m.holdings[h.place].place = h.place
	m.holdings[last] = nil
	m.holdings = m.holdings[:last]
}

func (m *Member) forgetAll(now time.Duration, handler Handler, why Reason) {
	for _, key := range m.keys(why == Expired) {
		handler.Forget(now, m.Link(), key, why)
	}
}

// keys lists the member's keys. If it is gone, no more are added.
func (m *Member) keys(gone bool) []protocol.Key {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gone = m.gone || gone
	keys := make([]protocol.Key, len(m.holdings))
	for i, h := range m.holdings {
		keys[i] = h.Key
	}
	return keys
}

func (m *Member) renew(now time.Duration) {
	m.expires.Store(max(m.expires.Load(), int64(now+tokens.AtMost(protocol.Lease))))
}

// EndLease has the member expire at the next chance, and ends its stream.
func (m *Member) EndLease(now time.Duration) {
	m.expires.Store(int64(now))
	m.Link().end(ErrExpired)
}

// expired spares a member that has closed and holds nothing the rest of its lease.
func (m *Member) expired(now time.Duration) bool {
	link := m.Link()
	return m.Expires() <= now || link.closing.Load() && link.Ended() && m.HoldsNothing()
}

// connect gives the member a new stream, and ends its last one.
func (m *Member) connect(now time.Duration, name string, link *Link) {
	m.turn.Lock()
	defer m.turn.Unlock()
	m.rename(name)
	m.renew(now)
	if old := m.link.Swap(link); old != nil {
		old.end(ErrReplaced)
	}
	link.post(func(*protocol.Update) {})
}

func (m *Member) rename(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.name = name
}

// expire ends the member if its lease has ended, and reports whether it did.
func (m *Member) expire(now time.Duration, handler Handler) bool {
	m.turn.Lock()
	defer m.turn.Unlock()
	if !m.expired(now) {
		return false // A report came first.
	}
	m.Link().end(ErrExpired)
	m.forgetAll(now, handler, Expired)
	return true
}

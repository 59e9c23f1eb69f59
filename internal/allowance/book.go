// Package allowance keeps the book of a rule's allowances. An allowance is a few tokens
// of every key at once, which a subscriber spends without asking and its server's
// acknowledgement renews. A leader gives them to hosts, and a daemon divides its own
// among its processes.
//
// # The invariant
//
// A subscriber never has more of a key, unspent or unreported, than is booked to it.
// An allowance is booked before it is granted, and stays booked until its subscriber
// says that it is smaller. It stops counting for a closed key once its subscriber
// has confirmed that. What was booked to one that died is lost, and stays booked
// until the owner has settled it.
//
// The owner must keep what is booked out of every key's reserve, and close a key
// before it acknowledges a report that leaves too little for that.
package allowance

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
)

// Book is one rule's subscribers, and its closed keys. It is safe for concurrent use, and
// its lock is taken last but for a link's.
type Book struct {
	rule string
	// serials numbers the notices of all of a server's books, since a rule may be deleted and return.
	serials *atomic.Uint64

	// ceiling is the most that may be granted in all. It is zero while the book is stopped.
	ceiling atomic.Int64
	// booked includes lost. shrinks counts the times that it has fallen.
	booked, lost, shrinks atomic.Int64
	sent                  atomic.Int64

	mu          sync.Mutex
	list        []*subscriber
	index       map[*session.Member]*subscriber
	closed      map[string]struct{}
	closedBytes int
}

// subscriber is a member's part in a rule.
type subscriber struct {
	member *session.Member
	link   *session.Link // the stream that last mentioned the rule

	callers, cost int64
	// target is what the last Shrink named for it.
	target int64
	// granted is what it was last told, and booked the most that it may have.
	granted, booked int64
	// resized is the serial of its last Resize. It can spend no key that was closed by confirmed.
	resized, confirmed uint64
}

// Init prepares an empty book.
func (b *Book) Init(rule string, serials *atomic.Uint64) { b.rule, b.serials = rule, serials }

// Ceiling returns what Start has set, or zero while the book is stopped.
func (b *Book) Ceiling() int64 { return b.ceiling.Load() }

// Booked returns the most that subscribers can have of an open key.
func (b *Book) Booked() int64 { return b.booked.Load() }

// Shrinks counts the times that Booked has fallen.
func (b *Book) Shrinks() int64 { return b.shrinks.Load() }

// Sent counts the notices about keys, once for each subscriber.
func (b *Book) Sent() int64 { return b.sent.Load() }

// Empty reports whether nobody has or wants anything.
func (b *Book) Empty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.list) == 0 && b.Booked() == 0
}

// Start lets allowances grow, to a ceiling in all.
func (b *Book) Start(ceiling int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ceiling.Store(ceiling)
}

// Stop ends every allowance. Each stays booked until its subscriber has answered.
func (b *Book) Stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.list {
		b.resize(s, 0)
	}
	b.ceiling.Store(0) // Only now may the owner acknowledge a report without closing its keys.
}

// resize tells a subscriber its allowance, which must be booked already.
func (b *Book) resize(s *subscriber, size int64) {
	if size == s.granted {
		return
	}
	s.granted, s.resized = size, b.serials.Add(1)
	s.link.Notify(protocol.Notice{Key: protocol.Key{Rule: b.rule}, Change: protocol.Resize, Serial: s.resized, Tokens: size})
}

// begin tells a subscriber that has nothing yet which keys are closed.
func (b *Book) begin(s *subscriber) {
	notices := make([]protocol.Notice, 0, len(b.closed))
	for _, name := range slices.Sorted(maps.Keys(b.closed)) {
		notices = append(notices, protocol.Notice{Key: protocol.Key{Rule: b.rule, Name: name}, Change: protocol.Close})
	}
	s.link.Notify(notices...)
	s.confirmed = b.serials.Load()
}

func (b *Book) book(s *subscriber, amount int64) {
	switch {
	case s.booked == 0 && amount > 0:
		s.member.CountAllowances(1)
	case s.booked > 0 && amount == 0:
		s.member.CountAllowances(-1)
	}
	if amount < s.booked {
		b.shrinks.Add(1)
	}
	b.booked.Add(amount - s.booked)
	s.booked = amount
}

func (b *Book) add(m *session.Member) *subscriber {
	if b.index == nil {
		b.index = map[*session.Member]*subscriber{}
	}
	s := &subscriber{member: m}
	b.index[m], b.list = s, append(b.list, s)
	return s
}

func (b *Book) drop(s *subscriber) {
	b.book(s, 0)
	delete(b.index, s.member)
	b.list = slices.DeleteFunc(b.list, func(other *subscriber) bool { return other == s })
}

// Note takes what an agent says of its allowance. One that the book does not know of is
// taken over if adopt is set, and otherwise has been written off.
func (b *Book) Note(r *session.Report, said *protocol.Subscription, adopt bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.index[r.Link.Member()]
	if s == nil {
		s = b.add(r.Link.Member())
		if adopt {
			b.book(s, min(said.Held, tokens.MaxCount-b.Booked()))
		}
	}
	if s.link != r.Link {
		s.link, s.granted, s.resized = r.Link, 0, 0 // An allowance ends with its stream.
	}
	s.callers, s.cost = said.Callers, max(said.Cost, 1)
	s.confirmed = max(s.confirmed, min(said.Serial, b.serials.Load()))
	b.lose(min(said.Lost, s.booked))
	if said.Serial >= s.resized || r.Closing {
		b.book(s, min(s.booked, said.Held))
	}
	if s.callers == 0 {
		b.resize(s, 0)
	}
	if s.callers == 0 && s.booked == 0 {
		b.drop(s)
	}
}

// Reopened forgets an agent whose opening did not mention the rule.
func (b *Book) Reopened(link *session.Link) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.index[link.Member()]; s != nil && s.link != link {
		b.drop(s)
	}
}

// Expire forgets a member whose lease has ended. What was booked to it is lost.
func (b *Book) Expire(m *session.Member) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.index[m]; s != nil {
		b.lose(s.booked)
		b.drop(s)
	}
}

func (b *Book) lose(amount int64) {
	b.booked.Add(amount)
	b.lost.Add(amount)
}

// Lost returns what dead subscribers may have spent of every open key.
func (b *Book) Lost() int64 { return b.lost.Load() }

// Settle frees some of what is lost, once every key has been charged with it.
func (b *Book) Settle(amount int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shrinks.Add(1)
	b.lost.Add(-amount)
	b.booked.Add(-amount)
}

// BookedTo returns the most that a member can hold until its lease ends.
func (b *Book) BookedTo(m *session.Member) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.index[m]; s != nil {
		return s.booked
	}
	return 0
}

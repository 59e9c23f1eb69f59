package share

import (
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
)

// none is no share at all.
var none allocator.Share

// holders is what both kinds of book have: who holds what, and the exchange of
// grants and acknowledgements that changes it.
type holders struct {
	key    protocol.Key
	limit  allocator.Share
	pinned int64
	lent   allocator.Share // the sum of what is booked

	list    []*holder
	index   map[*session.Member]*holder
	recalls int // holders whose answer to a recall is awaited
	// recallEnds is when they are awaited no longer, so that a silent one does not keep
	// the others from being recalled, or from growing.
	recallEnds time.Duration
	// changes counts what may have changed the key's level.
	changes uint64
	// Agents that joined after probationFrom are on probation.
	probationFrom time.Duration
}

func newHolders(key protocol.Key) holders { return holders{key: key, probationFrom: tokens.Forever} }

// holder is a member's part in one key.
type holder struct {
	session.Holding
	member *session.Member
	link   *session.Link // the stream that last mentioned the key
	place  int           // in the list

	// granted is what the holder was last told, and booked the most that it may have.
	granted, booked allocator.Share
	// awaited is the last grant's number, until the holder has acknowledged it.
	awaited  uint64
	recalled bool
	// holds is set if its last report showed anything.
	holds bool
	// capped is set if it was told that asking would bring nothing.
	capped bool
	// It was last told the key's level at toldAt, after so many changes.
	toldAt      time.Duration
	toldChanges uint64

	demand, cost, standing int64

	tokenHolder
	permitHolder
}

// free returns what belongs to the reserve. It is negative while too much is booked.
func (b *holders) free() allocator.Share {
	return b.limit.Minus(b.lent).Minus(allocator.Share{Cap: b.pinned})
}

func (b *holders) overbooked() bool {
	free := b.free()
	return free.Rate < 0 || free.Cap < 0
}

func (b *holders) Limit() allocator.Share { return b.limit }
func (b *holders) Lent() allocator.Share  { return b.lent }
func (b *holders) Pinned() int64          { return b.pinned }
func (b *holders) HolderCount() int       { return len(b.list) }
func (b *holders) Recalling() bool        { return b.recalls > 0 }

func (b *holders) Held() allocator.Share {
	return b.limit.AtLeast(b.lent.Plus(allocator.Share{Cap: b.pinned}))
}

func (b *holders) Demand() (demand, cost int64) {
	for _, h := range b.list {
		wanted := h.demand
		if h.gone() {
			wanted = h.booked.Rate // It wants nothing, but nobody else can have that.
		}
		demand = min(demand+wanted, tokens.MaxShareRate)
		cost = max(cost, h.cost)
	}
	return demand, cost
}

func (b *holders) Holders() []Holder {
	all := make([]Holder, len(b.list))
	for i, h := range b.list {
		all[i] = Holder{Member: h.member, Demand: h.demand, Share: h.granted, Booked: h.booked, Capped: h.capped}
	}
	return all
}

// Asked takes a holder that asks not to think itself capped any longer.
func (b *holders) Asked(link *session.Link) bool {
	b.NoteChange()
	h := b.index[link.Member()]
	if h != nil && h.awaited == 0 {
		h.capped = false
	}
	return h != nil
}

func (b *holders) NoteChange() { b.changes++ }

func (b *holders) Tell(now, since time.Duration, state func() protocol.State) (missed bool) {
	for _, h := range b.list {
		switch {
		case h.toldChanges == b.changes:
		case h.toldAt >= since:
			missed = true
		case h.link.KeepsUp():
			h.toldAt, h.toldChanges = now, b.changes
			h.link.Tell(protocol.Level{Key: b.key, State: state()})
		case h.link.Reachable():
			missed = true // One with standing stock sends no report that would bring it.
		}
	}
	return missed
}

// add returns nil if the member has expired, which it cannot while it reports.
func (b *holders) add(link *session.Link) *holder {
	h := &holder{Holding: session.Holding{Key: b.key}, member: link.Member(), link: link, place: len(b.list), cost: 1}
	if !h.member.Add(&h.Holding) {
		return nil
	}
	if b.index == nil {
		b.index = map[*session.Member]*holder{}
	}
	b.index[h.member] = h
	b.list = append(b.list, h)
	return h
}

func (b *holders) drop(h *holder) {
	b.book(h, none)
	b.endRecall(h)
	last := len(b.list) - 1
	b.list[h.place] = b.list[last]
	b.list[h.place].place = h.place
	b.list[last] = nil
	b.list = b.list[:last]
	delete(b.index, h.member)
	h.member.Remove(&h.Holding)
}

// dropIfIdle forgets a holder that has nothing and wants nothing.
func (b *holders) dropIfIdle(h *holder) {
	if h.booked == none && h.demand == 0 && h.standing == 0 && h.awaited == 0 && !h.withdrawn {
		b.drop(h)
	}
}

// over returns an agent's holder if the reason means that it has nothing left.
// A closing daemon that could not get everything back from its processes stays
// until its lease ends.
func (b *holders) over(link *session.Link, why session.Reason) *holder {
	h := b.index[link.Member()]
	if h == nil || why == session.Reopened && h.link == link || why == session.Closed && h.holds {
		return nil
	}
	return h
}

func (b *holders) book(h *holder, booked allocator.Share) {
	b.lent = b.lent.Minus(h.booked).Plus(booked)
	h.booked = booked
}

// hear takes what any usage says of its holder. It reports whether demand has
// doubled or halved.
func (b *holders) hear(h *holder, r *session.Report, usage *protocol.Usage) (moved bool) {
	if h.link != r.Link {
		// Grants that were on the way are gone with the old stream.
		h.link, h.awaited, h.capped, h.granted = r.Link, 0, false, usage.Held
	}
	moved = usage.Demand/2 > h.demand || usage.Demand < h.demand/2
	h.demand, h.cost, h.standing = usage.Demand, max(usage.Cost, 1), usage.Standing
	h.holds = usage.Holding()
	// The report is answered with the level, and so is the next, which may be a little late.
	h.toldAt, h.toldChanges = r.Now+protocol.DefaultInterval/10, b.changes
	return moved
}

// ready reports whether a holder has answered every grant and can be sent another.
func (h *holder) ready() bool { return h.awaited == 0 && h.link.Reachable() }

// room returns the most that a holder may be granted.
func (b *holders) room(h *holder) allocator.Share { return h.booked.Plus(b.free().AtLeast(none)) }

// send tells a holder its share, which must be booked already.
func (b *holders) send(h *holder, next allocator.Share, amount int64) {
	h.granted = next
	serial := h.link.Grant(protocol.Grant{Key: b.key, Share: next, Tokens: amount, Capped: h.capped})
	h.awaited = max(h.awaited, serial)
}

// cut lowers a share to at most next, and reports whether it did. What it frees
// stays booked until the holder has answered.
func (b *holders) cut(h *holder, next allocator.Share) bool {
	next = next.AtMost(h.granted)
	if next == h.granted || !h.link.Reachable() {
		return false
	}
	h.capped = h.capped && next.Cap > 0
	b.send(h, next, 0)
	return true
}

// recall empties a share, and leaves its rate.
func (b *holders) recall(now time.Duration, h *holder) {
	if b.cut(h, allocator.Share{Rate: h.granted.Rate}) && !h.recalled {
		h.recalled = true
		b.recalls++
		b.recallEnds = max(b.recallEnds, now+protocol.MaxHold+h.member.RoundTrip())
	}
}

// giveUpRecalls stops waiting for holders that are overdue. What they have stays booked.
func (b *holders) giveUpRecalls(now time.Duration) {
	if b.Recalling() && now >= b.recallEnds {
		for _, h := range b.list {
			b.endRecall(h)
		}
	}
}

func (b *holders) endRecall(h *holder) {
	if h.recalled {
		h.recalled = false
		b.recalls--
	}
}

// Close withdraws every share and forgets the holders, when the key has become
// another kind. What they hold means nothing under the new one.
func Close(book Book) {
	book.Withdraw()
	for _, h := range slices.Backward(book.Holders()) {
		book.Forget(0, h.Member.Link(), session.Expired, func(int64, time.Duration) {})
	}
}

func (b *holders) audit() error {
	var lent allocator.Share
	recalls := 0
	for _, h := range b.list {
		lent = lent.Plus(h.booked)
		if h.recalled {
			recalls++
		}
		if h.granted.AtMost(h.booked) != h.granted && !h.withdrawn {
			return fmt.Errorf("agent %d was granted %v, and only %v is booked", h.member.ID(), h.granted, h.booked)
		}
	}
	if lent != b.lent || recalls != b.recalls || b.pinned < 0 {
		return fmt.Errorf("%v is booked with %d recalls, but the totals say %v with %d, and %d pinned", lent, recalls, b.lent, b.recalls, b.pinned)
	}
	return nil
}

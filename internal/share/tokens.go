package share

import (
	"fmt"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Tokens is the Book of a limit whose tokens are spent. Each share is a small
// bucket, and so is the reserve, with the rate and the cap that are not lent.
type Tokens struct {
	holders
	reserve  tokens.Bucket
	scarcity scarcity
	// mayExceed is set while too much is booked for a reason that the invariant allows.
	mayExceed bool
}

// NewTokens returns a book with no limit and no tokens yet.
func NewTokens(now time.Duration, key protocol.Key) *Tokens {
	return &Tokens{holders: newHolders(key), reserve: tokens.NewBucket(now, 0)}
}

// Advance implements Book.
func (b *Tokens) Advance(now time.Duration) {
	b.giveUpRecalls(now)
	free := b.free()
	b.reserve.Advance(now, tokens.ShareRefill(free.Rate), max(free.Cap, 0))
}

// Reserve implements Owner.
func (b *Tokens) Reserve() int64 { return b.reserve.Level }

// Until implements Owner.
func (b *Tokens) Until(cost int64) time.Duration {
	free := b.free()
	if cost > free.Cap {
		return tokens.Forever
	}
	return b.reserve.Until(cost, tokens.ShareRefill(free.Rate))
}

// SetLimit implements Owner.
func (b *Tokens) SetLimit(limit allocator.Share, amount int64) int64 {
	b.limit = limit
	b.mayExceed = b.overbooked()
	return b.Credit(amount)
}

// Credit adds tokens to the reserve and returns those that did not fit.
func (b *Tokens) Credit(amount int64) (excess int64) {
	b.reserve.Level = max(b.reserve.Level+amount, -2*tokens.MaxCount)
	return b.fit()
}

// fit keeps the reserve within the cap that is not lent, and returns what was over.
func (b *Tokens) fit() (excess int64) {
	room := max(b.free().Cap, 0)
	excess = max(b.reserve.Level-room, 0)
	b.reserve.Lower(room)
	return excess
}

// Spend implements Owner.
func (b *Tokens) Spend(amount int64) { b.reserve.Level -= amount }

// Pin implements Owner.
func (b *Tokens) Pin(amount int64) {
	b.reserve.Level -= amount
	b.pinned += amount
}

// Unpin implements Owner.
func (b *Tokens) Unpin(pinned, unspent int64) int64 {
	b.pinned -= pinned
	return b.Credit(unspent)
}

// Describe implements Owner.
func (b *Tokens) Describe(now time.Duration, usage *protocol.Usage) {
	usage.Held = b.Held()
	usage.Held.Cap = min(usage.Held.Cap, rules.MaxTokens)
	usage.Stranded = min(b.Stranded().Cap, usage.Held.Cap)
	usage.Level = max(b.reserve.Ceiling(), 0) + b.pinned + min(b.Exposure(now), tokens.MaxCount/2)
}

// Restart sets the reserve to what a pool has left once the holders have
// spent all that they can have.
func (b *Tokens) Restart(now time.Duration, pool *tokens.Pool) {
	b.reserve = b.leftOf(now, pool)
	// No reserve ever had the tokens of a rate that was lent, so they make no debt.
	b.reserve.Raise(min(b.reserve.Level+b.beyondCaps(), 0))
	b.fit()
}

// TopUp is Restart where that raises the reserve. It brings back the refill that
// full shares had no room for, and whatever else the pool has gained.
func (b *Tokens) TopUp(now time.Duration, pool *tokens.Pool) {
	if left := b.leftOf(now, pool); b.reserve.Below(&left) {
		b.reserve = left
		b.fit()
	}
}

// Covered reports whether the limit has room and tokens for all that is held.
func (b *Tokens) Covered() bool { return !b.overbooked() && b.reserve.Level >= 0 }

// Note implements Lender.
func (b *Tokens) Note(r *session.Report, usage *protocol.Usage, adopt bool) (noted Noted) {
	b.NoteChange()
	h := b.index[r.Link.Member()]
	if h != nil {
		noted.Paid = h.spend(r.Now, usage.Total(protocol.FromShare))
	}
	if r.Replay {
		return noted
	}
	if h == nil {
		if usage.Held == none && !usage.Wanting() {
			return noted
		}
		h = b.meet(r, usage, adopt)
	}
	lent, recalling := b.lent, b.Recalling()
	moved := b.hear(h, r, usage)
	if r.Grants >= h.awaited {
		noted.Excess = b.acknowledge(r, h, usage)
	}
	b.dropIfIdle(h)
	noted.Urgent = moved || recalling || b.lent.Rate < lent.Rate
	return noted
}

// meet adds a holder. A share that it brings is an earlier server's.
func (b *Tokens) meet(r *session.Report, usage *protocol.Usage, adopt bool) *holder {
	h := b.add(r.Link)
	h.granted, h.level, h.levelAt = usage.Held, usage.Level, r.Now
	if adopt {
		b.book(h, usage.Held.AtMost(allocator.Share{Rate: tokens.MaxShareRate - b.lent.Rate, Cap: tokens.MaxCount - b.lent.Cap}))
		b.mayExceed = b.overbooked()
	} else {
		b.book(h, usage.Held.AtMost(b.room(h)))
	}
	h.withdrawn = usage.Held != none && !adopt || h.booked != usage.Held
	b.fit()
	return h
}

// acknowledge takes the word of a holder that has seen every grant, and frees
// what it no longer has.
func (b *Tokens) acknowledge(r *session.Report, h *holder, usage *protocol.Usage) (excess int64) {
	held := usage.Held
	if held.Rate == 0 {
		held.Cap = min(held.Cap, usage.Level) // Stock does not refill.
	}
	most := wholeTokens(h.exposure(r.Now))
	returned := min(usage.Returned, most)
	h.level, h.levelAt = min(usage.Level, tokens.Add(most, h.booked.Cap)), r.Clock
	h.behind = false
	h.awaited, h.granted = 0, h.granted.AtMost(held)
	if h.withdrawn {
		returned = 0
		h.withdrawn = held != none
	}
	// A daemon answers first, and again when its processes have.
	if held.Cap-usage.Stranded <= h.granted.Cap {
		b.endRecall(h)
	}
	b.book(h, h.booked.AtMost(held))
	if !h.withdrawn {
		h.granted = h.granted.AtMost(h.booked)
	}
	b.mayExceed = b.mayExceed && b.overbooked()
	return b.Credit(returned)
}

// grant raises a share towards next and moves tokens into it, as far as they are free.
func (b *Tokens) grant(h *holder, next allocator.Share, amount int64) {
	next = next.AtMost(b.room(h))
	amount = min(amount, max(b.reserve.Level, 0))
	b.reserve.Level -= amount
	h.level += amount
	// Tokens on the way may find the share full, and be spent on top of it.
	b.book(h, h.booked.Plus(allocator.Share{Cap: amount}).AtLeast(next))
	b.fit()
	b.send(h, next, amount)
}

// Withdraw implements Lender. A holder that cannot be told now is told by a later Split.
func (b *Tokens) Withdraw() {
	for _, h := range b.list {
		if h.booked != none {
			h.withdrawn = true
			b.cut(h, none)
		}
	}
}

// Forget implements Lender.
func (b *Tokens) Forget(now time.Duration, link *session.Link, why session.Reason, lost func(int64, time.Duration)) {
	h := b.over(link, why)
	if h == nil {
		return
	}
	if why == session.Expired {
		h.writeOff(min(now, h.member.Expires()), lost) // A server that was stalled notices late.
	}
	b.drop(h)
}

// Audit implements Book.
func (b *Tokens) Audit() error {
	if b.overbooked() && !b.mayExceed {
		return fmt.Errorf("%v is lent and %d pinned, of %v", b.lent, b.pinned, b.limit)
	}
	if free := b.free(); b.reserve.Level > max(free.Cap, 0) {
		return fmt.Errorf("the reserve holds %d, and has room for %d", b.reserve.Level, free.Cap)
	}
	return b.audit()
}

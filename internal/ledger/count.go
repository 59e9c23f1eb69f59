package ledger

import (
	"fmt"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// count owns one key's tokens. Nothing outside this file and evidence.go changes
// a pool or a reserve.
//
// The pool is the central count that the fleet imitates. It is charged when
// spending is reported, and depends on nothing else. While others hold parts of
// the key, a book says who, and its reserve is what the leader can spend at once.
//
// The invariant: the reserve and all that holders and subscribers have left are together no more
// than a central count would hold that saw every call as it happened. It is kept
// because a reserve gains tokens in only four ways:
//
//   - by the rate that is not lent, up to the cap that is not lent (see package share);
//   - from a holder that gives tokens back;
//   - by as much as an edit raises the burst;
//   - by rising to the pool less its holders' exposure, which is the most that
//     they can have spent unreported or still hold, and less what is set aside.
type count struct {
	pool tokens.Pool
	// shared is nil unless the key has holders.
	shared *shared
	// evidence is nil unless an earlier term may yet be heard of.
	evidence *evidence
	// aside is the most that subscribers can have of the key, unspent or unreported. A book has it pinned.
	aside int64
	// paid is how much of the rule's losses the pool allows for.
	paid int64
}

// shared is what a key with holders has besides its pool.
type shared struct {
	book share.Book
	// outdated is set while shares may be left from an earlier limit or term.
	outdated bool
	// reviewedLevel is the pool's at the last interval.
	reviewedLevel int64
	pressure      pressure
	latency       latencyControl
}

func (c *count) limit() *rules.Limit { return c.pool.Limit() }

func (c *count) lendsPermits() bool { return c.limit().Kind == rules.Concurrency }

// tokenBook returns the book, or nil if there is none or it is one of permits.
func (c *count) tokenBook() *share.Tokens {
	if c.shared == nil {
		return nil
	}
	book, _ := c.shared.book.(*share.Tokens)
	return book
}

func (c *count) advance(at tokens.Moment) {
	c.pool.Advance(at)
	if c.shared != nil {
		c.shared.book.Advance(at.Now)
	}
}

// advanceCountingWaste is advance, and returns the least refill that the key has surely had no room for.
func (c *count) advanceCountingWaste(at tokens.Moment) int64 {
	if c.shared == nil {
		return c.pool.AdvanceCountingWaste(at)
	}
	c.advance(at)
	return 0 // The pool may be full only because a holder has yet to report.
}

// setAside changes aside. What that frees reaches a reserve with the next topUp.
func (c *count) setAside(amount int64) {
	c.aside = amount
	book := c.tokenBook()
	if book == nil || book.Pinned() == amount {
		return
	}
	if more := amount - book.Pinned(); more > 0 {
		book.Pin(more)
	} else {
		book.Unpin(-more, 0)
	}
	book.SetLimit(book.Limit(), 0)
}

// available returns what can be spent without asking any holder.
func (c *count) available() int64 {
	if c.shared != nil {
		return c.shared.book.Reserve()
	}
	return c.pool.Level() - c.aside
}

// recallable returns the most that a recall could make available. It looks at every holder.
func (c *count) recallable(now time.Duration) int64 {
	if book := c.tokenBook(); book != nil {
		return c.pool.Level() - book.GoneExposure(now) - c.aside
	}
	return c.pool.Level()
}

// inUse returns the permits that are acquired.
func (c *count) inUse() int64 {
	if c.shared != nil {
		if book, ok := c.shared.book.(*share.Permits); ok {
			return book.InUse()
		}
	}
	return 0
}

// openBook lets the key have holders. The whole pool is the reserve at first.
func (c *count) openBook(now time.Duration, key protocol.Key) {
	c.shared = &shared{book: share.New(now, key, c.limit().Kind), pressure: newPressure(now)}
	c.shared.book.SetLimit(c.whole(), c.pool.Level())
	c.setAside(c.aside)
	c.pool.ExpectLateCharges()
}

// whole returns the limit as its book divides it.
func (c *count) whole() allocator.Share {
	if c.lendsPermits() {
		return allocator.Share{Cap: c.pool.Level()}
	}
	return allocator.Share{Rate: tokens.SteadyRate(c.limit()), Cap: c.limit().Burst}
}

// topUp gives the reserve what the pool has beyond its holders' exposure. It
// looks at every holder.
func (c *count) topUp(now time.Duration) {
	book := c.tokenBook()
	switch {
	case book == nil:
	case c.evidence.collecting() || book.Limit().Rate == 0:
		book.Restart(now, &c.pool) // The reserve knows nothing that the pool does not.
	default:
		book.TopUp(now, &c.pool)
	}
	if book != nil && book.Covered() && !c.evidence.collecting() {
		c.shared.outdated = false
	}
}

// restartBook makes the book follow a pool that has been replaced.
func (c *count) restartBook(now time.Duration) {
	if c.shared == nil {
		return
	}
	c.shared.book.SetLimit(c.whole(), 0)
	c.pool.ExpectLateCharges()
	if book := c.tokenBook(); book != nil {
		book.Restart(now, &c.pool)
	}
}

// spend pays for an ask, out of what is available.
func (c *count) spend(at tokens.Moment, cost int64) {
	c.chargePool(at, protocol.Charge{Tokens: cost, Source: protocol.Adjustment}, at.Now, false)
	if c.shared != nil {
		c.shared.book.Spend(cost)
	}
}

// settle takes late news: tokens that were spent or given back at a past time.
// A share's tokens left the reserve when they were lent. Any others leave it now,
// and a refund reaches it with the next topUp.
func (c *count) settle(at tokens.Moment, charge protocol.Charge, when time.Duration) {
	before := c.pool.Level()
	c.chargePool(at, charge, when, c.shared != nil && c.shared.outdated)
	if charge.Source != protocol.FromShare {
		c.followPoolDown(before)
	}
}

// settleAside is settle for tokens that were set aside. If they may be from under an
// earlier limit they make no debt, like those of an outdated share.
func (c *count) settleAside(at tokens.Moment, amount int64, when time.Duration, outdated bool) {
	c.chargePool(at, protocol.Charge{Tokens: amount, Source: protocol.FromShare}, when, outdated)
	if book := c.tokenBook(); book != nil {
		// The refill that has paid the pool may be a share's. The next topUp gives back what is not.
		book.Credit(-amount)
	}
}

// writeOff withholds tokens that a dead subscriber may have spent. They make no debt.
func (c *count) writeOff(at tokens.Moment, amount int64) {
	before := c.pool.Level()
	c.settleAside(at, amount, at.Now, true)
	c.withhold(at, amount, before)
	c.pool.ForgetWaste() // It has paid for the rest.
}

// expectWriteOff comes before a dead process's tokens are charged. They make no debt: its share
// was within the limit, but this term may not know of the refill that went to waste meanwhile.
func (c *count) expectWriteOff() {
	if c.shared != nil {
		c.shared.outdated = true
	}
}

// withhold marks some of what has been charged since the pool was at a level as a dead
// process's, and not as used. Wasted refill may have paid for part of it.
func (c *count) withhold(at tokens.Moment, amount, levelBefore int64) {
	switch {
	case amount == 0:
	case c.evidence.collecting():
		news := c.evidence.openNews(at, c.limit())
		news.withheld = tokens.Sum(news.withheld, amount)
		c.evidence.derive(at, &c.pool)
	default:
		c.pool.Withhold(at, min(amount, levelBefore-c.pool.Level()))
	}
}

// resolve takes that mark off tokens whose holder has come back and told of them.
func (c *count) resolve(amount int64) { c.pool.Resolve(amount) }

// lossyDivisor gives half of the 1% that the promise allows to be refused wrongly.
const lossyDivisor = 200

// lossy reports whether dead processes have cost a slow key much that is not back yet.
func (c *count) lossy() bool {
	return c.pool.Withheld() > c.limit().Burst/lossyDivisor && protocol.Slow(c.limit())
}

// followPoolDown takes from the reserve what the pool has lost since it was at a level.
func (c *count) followPoolDown(before int64) {
	if book := c.tokenBook(); book != nil {
		book.Credit(min(c.pool.Level()-before, 0))
	}
}

func (c *count) chargePool(at tokens.Moment, charge protocol.Charge, when time.Duration, outdated bool) {
	if c.evidence.collecting() {
		c.evidence.add(at, c.limit(), charge, when)
		c.evidence.derive(at, &c.pool)
		return
	}
	before := c.pool.Level()
	applyCharge(at, &c.pool, charge, when, outdated)
	if c.evidence != nil {
		c.evidence.count(max(charge.Tokens, before-c.pool.Level()))
	}
}

// applyCharge is the one way in which a charge reaches a pool. What an outdated
// share paid for may have been within an earlier limit, and so is no debt.
func applyCharge(at tokens.Moment, pool *tokens.Pool, charge protocol.Charge, when time.Duration, outdated bool) {
	switch {
	case charge.Tokens < 0:
		pool.Refund(at, -charge.Tokens, when)
	case charge.Source == protocol.FromShare && outdated:
		pool.ChargeToEmpty(at, charge.Tokens, when)
	default:
		pool.Charge(charge.Tokens, when)
	}
}

// inherit lowers the count to what a past implies. It cannot raise it, because
// this term may have spent from it already.
func (c *count) inherit(at tokens.Moment, past *tokens.Past) {
	before := c.pool.Level()
	c.pool.Inherit(at, past)
	c.followPoolDown(before)
	if c.shared != nil {
		c.shared.book.SetLimit(c.whole(), 0)
		c.pool.ExpectLateCharges()
	}
}

// edit moves the key to another limit. Shares stay, and the next split fits them to it.
func (c *count) edit(at tokens.Moment, to *rules.Limit) {
	from, hadFormer := c.limit(), c.pool.HasFormer()
	c.pool.Edit(at, to)
	c.evidence.edit(at, to)
	switch {
	case c.shared == nil || *from == *to:
	case !share.Suits(c.shared.book, to.Kind):
		share.Close(c.shared.book)
		c.shared = nil
	case hadFormer || from.Kind != to.Kind:
		c.shared.outdated = true
		c.restartBook(at.Now)
	default:
		// The pool has moved by the change in the burst, and so may the reserve.
		c.shared.outdated = true
		c.shared.book.SetLimit(c.whole(), to.Burst-from.Burst)
		c.topUp(at.Now)
	}
}

// refill makes the key as good as new.
func (c *count) refill(at tokens.Moment, term int64) {
	c.pool.Reset(at)
	c.evidence.supersede(term)
	if c.evidence.collecting() {
		c.evidence.openNews(at, c.limit()).pool.Reset(at)
	}
	c.restartBook(at.Now)
}

// setPermits changes the size of a concurrency limit.
func (c *count) setPermits(now time.Duration, permits int64) {
	c.pool.SetPermits(permits)
	c.restartBook(now)
}

// audit checks what the ledger can see of the invariant.
func (c *count) audit() error {
	level, burst := c.pool.Level(), c.limit().Burst
	switch {
	case level > burst:
		return fmt.Errorf("the pool holds %d, of a burst of %d", level, burst)
	case c.shared == nil:
		return nil
	case c.shared.book.Limit() != c.whole() && !c.evidence.collecting():
		return fmt.Errorf("the book divides %v, and the limit is %v", c.shared.book.Limit(), c.whole())
	}
	return c.shared.book.Audit()
}

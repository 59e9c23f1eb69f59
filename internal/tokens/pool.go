package tokens

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// A key's debt is at most debtBursts bursts plus debtSpan of refill, so that one
// absurd charge does not close it for ever.
const (
	debtBursts = 10
	debtSpan   = time.Hour
)

// Pool is the one central count of a key that the fleet imitates. It hears of
// charges and refunds late and in any order, each with its time. Its level is
// never above that of a count which had heard the same on time.
//
// Call Fill first, and Advance before anything else. A Pool must not be copied.
type Pool struct {
	limit  *rules.Limit
	kind   kind
	former *former
	// reset is nil unless one can still void a refund.
	reset    *reset
	withheld withheld
	// room spares the commonest kind an allocation.
	room steady
	// calendarRoom does the same for a quota that is unpacked.
	calendarRoom calendar
}

// Fill makes the pool a full one under limit.
func (p *Pool) Fill(at Moment, limit *rules.Limit) {
	p.limit, p.former, p.reset, p.withheld = limit, nil, nil, withheld{}
	p.kind = newKind(at, limit, &p.room)
}

// CopyFrom makes the pool the same as another, without its history.
func (p *Pool) CopyFrom(other *Pool) {
	p.limit, p.former, p.reset, p.withheld = other.limit, nil, other.reset, other.withheld
	p.kind = other.kind.clone(&p.room)
	if other.former != nil {
		p.former = new(*other.former)
	}
}

// Limit returns the pool's limit.
func (p *Pool) Limit() *rules.Limit { return p.limit }

// Level returns the tokens that are left, or a debt as a negative number.
func (p *Pool) Level() int64 { return p.kind.level() }

// Progress returns the accrued part of the next token, in 2^-32.
func (p *Pool) Progress() uint32 {
	if bucket, ok := p.kind.(*steady); ok {
		return bucket.count.Progress(p.limit.Rate)
	}
	return 0
}

func (p *Pool) spent() int64 { return p.limit.Burst - p.Level() }

// Advance gives back what time has given back.
func (p *Pool) Advance(at Moment) {
	p.kind.advance(at, p.limit)
	if p.former != nil {
		p.former.advance(at.Now)
		p.dropRefilledFormer()
	}
	if p.withheld.amount > 0 {
		p.fitWithheld(at.Now)
	}
	if p.reset != nil && p.reset.lasts(at.Now) <= 0 && p.spent() == 0 {
		p.reset = nil
	}
}

// AdvanceCountingWaste is Advance, and returns the least refill that a bucket had no room for.
func (p *Pool) AdvanceCountingWaste(at Moment) (wasted int64) {
	if bucket, ok := p.kind.(*steady); ok {
		filledAt := Add(bucket.count.at, bucket.count.Until(p.limit.Burst, p.limit.Rate))
		wasted = Refilled(p.limit.Rate, at.Now-min(filledAt, at.Now))
	}
	p.Advance(at)
	return wasted
}

func (p *Pool) dropRefilledFormer() {
	if p.former.spent() <= 0 {
		p.former = nil
	}
}

// ExpectLateCharges has the pool keep, from now on, the history that they need.
func (p *Pool) ExpectLateCharges() {
	if bucket, ok := p.kind.(*steady); ok {
		bucket.remember()
	}
}

// ForgetWaste has no refill from before now pay for a late charge.
func (p *Pool) ForgetWaste() {
	if bucket, ok := p.kind.(*steady); ok {
		bucket.remember().waste = nil
	}
}

// Charge takes tokens that were spent no later than when. It may leave a debt.
func (p *Pool) Charge(amount int64, when time.Duration) {
	level := p.Level()
	floor := int64(0)
	if amount > level {
		floor = min(level, -p.maxDebt())
	}
	p.charge(amount, when, floor)
}

// ChargeToEmpty is Charge for tokens that another limit may have admitted. They
// make no debt under this one; what it has no room for goes to the former bucket.
// A strict limit takes them all: what fills it now may come back before they do.
func (p *Pool) ChargeToEmpty(at Moment, amount int64, when time.Duration) {
	if p.limit.Kind == rules.Strict {
		p.Charge(amount, when)
		return
	}
	leftOut := p.charge(amount, when, min(p.Level(), 0))
	p.keepLeftOut(at, leftOut)
}

func (p *Pool) charge(amount int64, when time.Duration, floor int64) (leftOut int64) {
	if amount <= 0 {
		return 0
	}
	if p.former != nil {
		p.former.charge(amount)
	}
	return p.kind.charge(p.limit, amount, when, floor)
}

func (p *Pool) maxDebt() int64 {
	return min(debtBursts*p.limit.Burst+Accrued(SteadyRate(p.limit), debtSpan), MaxCount)
}

// keepLeftOut has the former bucket count what the pool shows, and some more.
func (p *Pool) keepLeftOut(at Moment, leftOut int64) {
	if leftOut > 0 {
		p.keepLarger(p.asFormer(at, Sum(p.spent(), leftOut)))
	}
}

// asFormer returns a former bucket that refills as the pool does.
func (p *Pool) asFormer(at Moment, spent int64) *former {
	bucket, ok := p.kind.(*steady)
	if !ok || p.limit.Rate.Tokens == 0 {
		return suddenFormer(at.Now, spent, p.kind.untilBack(at, p.limit))
	}
	f := steadyFormer(at.Now, spent, p.limit.Rate)
	f.count.part = bucket.count.part
	return f
}

func (p *Pool) keepLarger(other *former) {
	if other.spent() > 0 && (p.former == nil || other.below(p.former)) {
		p.former = other
	}
}

// Refund takes back tokens that were spent no earlier than when, except as far
// as time has given them back already.
func (p *Pool) Refund(at Moment, amount int64, when time.Duration) {
	if p.reset.voids(when) {
		return
	}
	if p.former == nil {
		p.kind.refund(at, p.limit, amount, when)
		return
	}
	// For a moment the pool shows all that the former bucket does, so that the refund
	// goes to that first.
	before := p.Level()
	p.kind.charge(p.limit, max(p.former.spent()-p.spent(), 0), at.Now, -2*MaxCount)
	lowered := p.Level()
	p.kind.refund(at, p.limit, amount, when)
	p.former.charge(lowered - p.Level())
	if p.Level() < before {
		p.kind.refund(at, p.limit, before-p.Level(), at.Now)
	}
	p.dropRefilledFormer()
}

// Until returns how long the pool needs to reach level, if nothing is spent.
func (p *Pool) Until(at Moment, level int64) time.Duration {
	if p.Level() >= level {
		return 0
	}
	return p.kind.until(at, p.limit, level)
}

// UntilFresh returns how long the pool needs to be the same as a new one.
func (p *Pool) UntilFresh(at Moment) time.Duration {
	return max(p.Until(at, p.limit.Burst), p.former.lasts(), p.reset.lasts(at.Now))
}

// HasFormer reports whether the pool still counts for an earlier limit.
func (p *Pool) HasFormer() bool { return p.former != nil }

// Edit moves the pool to another limit, keeping what was spent.
func (p *Pool) Edit(at Moment, to *rules.Limit) {
	from := p.limit
	switch {
	case *from == *to:
		p.limit = to
		return
	case from.Kind != to.Kind && (from.Kind == rules.Concurrency || to.Kind == rules.Concurrency):
		p.Fill(at, to) // Permits and tokens have nothing in common.
		return
	}
	level := p.Level()
	p.keepLarger(p.asFormer(at, from.Burst-max(level, 0)))
	p.limit = to
	if from.Kind == to.Kind {
		p.kind.edit(at, from, to)
	} else {
		p.kind = newKind(at, to, &p.room)
		p.kind.charge(to, to.Burst-AfterEdit(level, from.Burst, to.Burst), at.Now, -MaxCount)
		p.noteReset(at, at.Now) // This kind cannot tell what the last had given back.
	}
	p.showFormer(at)
}

// showFormer lowers the level by what only the former bucket counts, as far as
// there is room. Once the pool shows all of it, the former bucket has no more use.
func (p *Pool) showFormer(at Moment) {
	if p.former == nil {
		return
	}
	if missing := p.former.spent() - p.spent(); missing > 0 && p.Level() > 0 {
		p.kind.charge(p.limit, min(missing, p.Level()), at.Now, 0)
	}
	if bucket, ok := p.kind.(*steady); ok && p.former.spent() == p.spent() {
		bucket.count.SetProgress(min(p.former.progress(), bucket.count.Progress(p.limit.Rate)), p.limit.Rate)
	}
	if p.former.spent() <= p.spent() || p.limit.Kind == rules.Concurrency {
		p.former = nil
		return
	}
	p.former.keepUpWith(p.limit)
}

// Inherit lowers the pool to what a past implies, if that is less. The past may
// be from under another limit.
func (p *Pool) Inherit(at Moment, past *Past) {
	debt := max(-past.Level, min(max(-past.Level, 0)+past.Owed, p.maxDebt()))
	leftOut := p.kind.inherit(at, p.limit, past, min(p.Level(), -debt))
	p.keepLeftOut(at, leftOut)
	p.keepLarger(past.former(at.Now))
	if past.Burst != p.limit.Burst {
		p.showFormer(at)
	}
	p.inheritWithheld(at, past)
	if past.SinceReset > 0 {
		p.noteReset(at, at.Now-past.Age-past.SinceReset)
	}
}

// SetPermits changes the level of a concurrency limit, within its bounds.
func (p *Pool) SetPermits(count int64) {
	if kind, ok := p.kind.(*permits); ok {
		kind.count = min(max(count, 1), p.limit.Burst)
	}
}

// Snapshot fills in an empty snapshot.
func (p *Pool) Snapshot(now time.Duration, s *Snapshot) {
	s.Level, s.Burst, s.Withheld = p.Level(), p.limit.Burst, p.withheld.amount
	if p.reset != nil {
		s.SinceReset = max(now-p.reset.at, 1)
	}
	p.kind.describe(p.limit, s)
	if f := p.former; f != nil {
		s.Former, s.FormerFor, s.FormerSteady = f.spent(), f.lasts(), f.rate.Tokens > 0
	}
}

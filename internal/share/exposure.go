package share

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Exposure is counted in thousandths of a token, so that rounding up does not
// cost a token for each holder.
const (
	milliPerToken = 1000
	maxLevel      = int64(tokens.Forever) / milliPerToken
)

// tokenHolder is what only the holders of Tokens have.
type tokenHolder struct {
	// level is the most that the holder had left to report at levelAt.
	level   int64
	levelAt time.Duration
	// behind is set when it has mentioned the key since, before seeing a grant.
	behind bool
	// withdrawn is set while it has a share whose tokens have been written off.
	withdrawn bool
	// spendsAll is set if the last split found it held back in an overload that allows capping.
	spendsAll bool
	// lastStock is what the next stock doubles.
	lastStock int64
}

// Exposure returns the most that holders can have spent without reporting it,
// plus what they still hold.
func (b *Tokens) Exposure(now time.Duration) int64 { return wholeTokens(b.exposure(now)) }

func (b *Tokens) exposure(now time.Duration) (milli int64) {
	for _, h := range b.list {
		milli = tokens.Add(milli, h.exposure(now))
	}
	return milli
}

// DescribeHolder implements Lender.
func (b *Tokens) DescribeHolder(m *session.Member, usage *protocol.Usage) {
	if h := b.index[m]; h != nil {
		usage.Held = h.booked.AtMost(allocator.Share{Rate: tokens.MaxShareRate, Cap: rules.MaxTokens})
		usage.Level = min(wholeTokens(h.exposure(m.Expires())), tokens.MaxCount)
	}
}

// GoneExposure is the Exposure of holders whose streams have ended.
func (b *Tokens) GoneExposure(now time.Duration) int64 {
	var milli int64
	for _, h := range b.list {
		if h.gone() {
			milli = tokens.Add(milli, h.exposure(now))
		}
	}
	return milli / milliPerToken
}

// WriteOffGone returns what holders whose streams have ended can have spent by now beyond
// what they can still hold. That then counts as spent, and is no longer exposure.
func (b *Tokens) WriteOffGone(now time.Duration) (lost int64) {
	for _, h := range b.list {
		if h.gone() && h.booked.Rate > 0 {
			beyond := max(h.exposure(now)/milliPerToken-h.booked.Cap, 0)
			h.level -= beyond
			h.behind = h.behind || beyond > 0
			lost = tokens.Sum(lost, beyond)
		}
	}
	return lost
}

// beyondCaps returns what holders may have spent from their rates in a long silence.
func (b *Tokens) beyondCaps() (amount int64) {
	for _, h := range b.list {
		if h.booked.Rate > 0 {
			amount = tokens.Sum(amount, max(h.level-h.booked.Cap, 0))
		}
	}
	return amount
}

// leftOf returns a pool less the exposure and what is pinned, as a reserve. It keeps the
// parts of a token, which are much of what a small limit has.
func (b *Tokens) leftOf(now time.Duration, pool *tokens.Pool) tokens.Bucket {
	const whole = 1 << 32
	milli := b.exposure(now)
	level := pool.Level() - wholeTokens(milli) - b.pinned
	roundedUp := (milliPerToken - milli%milliPerToken) % milliPerToken
	progress := int64(pool.Progress()) + roundedUp*whole/milliPerToken
	left := tokens.NewBucket(b.reserve.At(), level+progress/whole)
	left.SetProgress(uint32(progress%whole), tokens.ShareRefill(0))
	return left
}

func wholeTokens(milli int64) int64 { return tokens.Add(milli, milliPerToken-1) / milliPerToken }

// exposure is in thousandths of a token.
func (h *holder) exposure(now time.Duration) int64 {
	milli := min(max(h.level, -maxLevel), maxLevel) * milliPerToken
	if h.booked.Rate == 0 || h.booked.Cap == 0 {
		return max(milli, 0)
	}
	since := h.levelAt
	if heard := h.member.Heard(); heard > since && !h.behind {
		// It has reported since without mentioning this key, so it spent nothing.
		full := max(min(h.booked.Cap, maxLevel)*milliPerToken, milli)
		milli = min(tokens.Add(milli, h.gain(heard-since)), full)
		since = heard
	}
	return max(tokens.Add(milli, h.gain(now-since)), 0)
}

// gain returns the most thousandths of a token that the share gains in span.
func (h *holder) gain(span time.Duration) int64 {
	const perMilli = tokens.PerSecond * int64(time.Second) / milliPerToken
	return tokens.Add(tokens.MulDiv(h.booked.Rate, int64(tokens.AtMost(max(span, 0))), perMilli), 1)
}

// spend takes reported tokens off the holder's level, and returns how many it can have had.
func (h *holder) spend(now time.Duration, amount int64) int64 {
	most := wholeTokens(h.exposure(now))
	amount = min(amount, most+most/tokens.DriftDivisor+1)
	h.level -= amount
	h.behind = true
	return amount
}

// writeOff calls lost with all that a silent holder can have spent. At worst it
// spent its rate all along, and what its share holds at the very end.
func (h *holder) writeOff(now time.Duration, lost func(amount int64, when time.Duration)) {
	left := wholeTokens(h.exposure(now))
	atEnd := min(left, h.booked.Cap)
	lost(atEnd, now)
	left -= atEnd
	each := max(wholeTokens(h.gain(protocol.DefaultInterval)), left/maxWriteOffs)
	for when := now; left > 0; when -= protocol.DefaultInterval {
		lost(min(each, left), when)
		left -= each
	}
}

// maxWriteOffs bounds writeOff's steps, well above the intervals in a lease.
const maxWriteOffs = 100

// left guesses how many tokens a holder has, if it has kept up its demand since
// it was last heard.
func (h *holder) left(now time.Duration) int64 {
	heard := max(h.levelAt, h.member.Heard())
	return max(h.exposure(now)/milliPerToken-tokens.Accrued(h.demand, now-heard), 0)
}

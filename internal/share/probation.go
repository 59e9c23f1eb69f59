package share

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/tokens"
)

// A dead holder's share stays booked for a lease. If each successor of a process
// that keeps crashing got a share too, their losses would pile up. So an agent
// that joined after a holder's stream ended is on probation: while that holder is in
// the book, it gets only what the key can spare, and otherwise asks.

// lossyProbation is how long agents are on probation with a key that has lost much
// already. Stock is less than 1% of what its holder spends in that time.
const lossyProbation = time.Minute

// One part in noiseDivisor of the rate is never spare, since demands are estimates and any dip in them would lend it.
const noiseDivisor = 8

// gone reports whether the holder's stream has ended, most likely with its process.
func (h *holder) gone() bool { return h.member.Link().Ended() }

// setProbation notes from when agents are on probation.
func (b *holders) setProbation(now time.Duration, lossy bool) {
	b.probationFrom = tokens.Forever
	if lossy {
		b.probationFrom = now - lossyProbation
	}
	for _, h := range b.list {
		if h.gone() {
			b.probationFrom = min(b.probationFrom, h.member.LastSeen())
		}
	}
}

// Stranded implements Lender.
func (b *holders) Stranded() (booked allocator.Share) {
	for _, h := range b.list {
		if h.gone() {
			booked = booked.Plus(h.booked)
		}
	}
	return booked
}

func (b *holders) onProbation(h *holder) bool { return h.member.JoinedAt() > b.probationFrom }

// claims appends each holder's claim on the split. It returns the demand of those who must ask instead.
func (b *Tokens) claims(claims []allocator.Claim, pressure *Pressure) (_ []allocator.Claim, asking int64) {
	demand, _ := b.Demand()
	spare := b.limit.Rate - b.limit.Rate/noiseDivisor - demand - pressure.Demand
	for _, h := range b.list {
		claim := allocator.Claim{Demand: h.demand, Cost: h.cost}
		// A share has up to half of its demand on top.
		atRisk := h.demand + h.demand/2
		switch {
		case h.gone():
			claim.Demand = 0
		case !b.onProbation(h):
		case atRisk <= spare:
			spare -= atRisk
		default:
			asking = min(asking+h.demand, tokens.MaxShareRate)
			claim.Demand = 0
		}
		claims = append(claims, claim)
	}
	return claims, asking
}

package protocol

import (
	"slices"

	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Valid reports whether every number in a report is within its bounds, on which
// a server's arithmetic relies.
func (r *Report) Valid() bool {
	items := len(r.Records) + len(r.Usages) + len(r.Cancels) + len(r.Tickets) + len(r.Inquiries) + len(r.Subscriptions)
	if slices.ContainsFunc(r.Tickets, Ticket.invalid) || slices.ContainsFunc(r.Subscriptions, Subscription.invalid) {
		return false
	}
	for i := range r.Asks {
		items += len(r.Asks[i].Parts)
		if !r.Asks[i].valid() {
			return false
		}
	}
	for i := range r.Draws {
		items += r.Draws[i].Items()
		if !r.Draws[i].valid() {
			return false
		}
	}
	for i := range r.Usages {
		if !r.Usages[i].valid() {
			return false
		}
	}
	for i := range r.Records {
		if !r.Records[i].Valid() {
			return false
		}
	}
	return items <= MaxItems && within(MaxAge, r.Delay) && within(MaxRoundTrip, r.RoundTrip)
}

func (k Key) valid() bool { return len(k.Name) <= rules.MaxKeyBytes }

func (a *Ask) valid() bool {
	invalid := func(p Part) bool { return !p.Key.valid() || !within(rules.MaxTokens, p.Cost) }
	return len(a.Parts) > 0 && len(a.Parts) <= MaxParts && a.Patience >= 0 && !slices.ContainsFunc(a.Parts, invalid)
}

func (c Charge) valid() bool {
	least := int64(0)
	if c.Source == Adjustment {
		least = -tokens.MaxCount
	}
	return c.Tokens >= least && c.Tokens <= tokens.MaxCount && c.Source <= Guessed && within(MaxAge, c.Age)
}

func (u *Usage) valid() bool {
	for _, charge := range u.Charges {
		if !charge.valid() {
			return false
		}
	}
	return u.Key.valid() && len(u.Charges) <= MaxCharges &&
		within(tokens.MaxCount, u.Refused, u.Withheld, u.Holds, u.Level, u.Returned) &&
		within(rules.MaxTokens, u.Held.Cap, u.InUse, u.Lent, u.Stranded, u.Cost, u.Standing) &&
		within(tokens.MaxShareRate, u.Held.Rate, u.Demand) &&
		within(MaxPause, u.Pause) && within(MaxTTL, u.Keep) && u.HoldTime >= 0
}

// Valid is Report.Valid for a record.
func (r *Record) Valid() bool {
	s := &r.State
	return r.Key.valid() && within(tokens.Forever/2, r.Age) &&
		within(rules.MaxTokens, s.Burst) && s.Level <= s.Burst && s.Level >= -tokens.MaxCount &&
		within(tokens.MaxCount, s.Former, s.Withheld, s.WrittenOff) && within(MaxPause, s.Pause) && within(MaxAge, s.SinceReset) &&
		s.Drains >= 0 && s.FormerFor >= 0 && s.TurnsAt >= 0
}

func within[T ~int64](most T, values ...T) bool {
	for _, v := range values {
		if v < 0 || v > most {
			return false
		}
	}
	return true
}

package main

import "github.com/ration-limiter/ration/internal/testkit/mutant"

const (
	targets   = "allocator/split.go"
	moves     = "internal/share/split.go"
	scarcity  = "internal/share/scarcity.go"
	lending   = "internal/share/lend.go"
	permits   = "internal/share/permits.go"
	probation = "internal/share/probation.go"
	count     = "internal/ledger/count.go"
	refusal   = "internal/ledger/refusal.go"
	review    = "internal/ledger/review.go"
	latency   = "internal/ledger/latency.go"
	meter     = "internal/agent/core/meter.go"
	charges   = "internal/agent/core/charges.go"
	waits     = "internal/agent/core/longest_wait.go"
	fallback  = "internal/agent/core/fallback.go"
)

func without(name, file, from, to string) mutant.Change {
	return mutant.Change{Name: name, File: file, From: from, To: to}
}

// tuning lists every constant and special case that shapes who gets which tokens.
var tuning = []mutant.Change{
	without("a cap of two intervals", targets, "capIntervals = 2", "capIntervals = 0"),
	without("a cap of twelve calls", targets, "capCalls     = 12", "capCalls     = 3"),
	without("a least cap", targets, "target.Share.Cap < s.leastCap(claim)", "target.Share.Cap < 1"),
	without("a smaller least cap when starving", targets, "(leastCalls - 1) * claim.Cost", "leastCalls * claim.Cost"),
	without("a large cap from plenty", targets, "plenty := s.plenty()", "plenty := int64(0)"),
	without("no rate below a call a second", targets, "rate < tokens.RateOf(claim.Cost, time.Second) &&", "rate < 1 &&"),
	without("headroom", targets, "s.total/2)", "0)"),
	without("a margin in an overload", targets, "claim.Demand += claim.Demand / 4", ""),
	without("more for a starving holder", targets, "drainSpan = 10 * time.Millisecond", "drainSpan = 0"),
	without("that only if a call may idle", targets, "mayIdle >= claim.Cost ||", "true ||"),
	without("that always below a capped daemon", targets, " || s.Final", ""),

	without("a tolerance for cuts", moves, "have-most > most/tolerance", "have > most"),
	without("no tolerance that starves a holder", moves, "starved && wanted.Cap", "starved && false && wanted.Cap"),
	without("a tolerance for growth", moves, "to.Rate-from.Rate > from.Rate/tolerance", "to.Rate > from.Rate"),
	without("repaying a debt by slowing shares", moves, "if room.Rate <= 0 {", "if true {"),
	without("a quarter kept in the reserve", moves, "max(b.limit.Cap/4, b.pinned)", "b.pinned"),
	without("room for a queued cost", moves, "b.limit.Cap-queued", "b.limit.Cap"),
	without("no growth during a recall", moves, "if !b.Recalling() &&", "if"),
	without("cutting a hoard", moves, "m.scarcity.scarce && h.left(m.now) > target.Cap", "false"),
	without("portions for those held back", moves, "case target.HeldBack:", "case false:"),
	without("topping up an empty share", moves, "case gap > next.Cap-next.Cap/3:", "case false:"),
	without("capping", moves, "capped := target.HeldBack &&", "capped := false &&"),
	without("capping only an empty reserve", moves, " && portion <= target.Share.Cap/2", ""),
	without("a daemon that caps only when capped", moves, "if m.Borrowed {", "if m.Capped {"),
	without("capping early where little idles", moves, "(littleIdles ||", "(littleIdles && false ||"),
	without("capping late otherwise", moves, "m.now-m.scarcity.beganAt >= calmSpan", "true"),

	without("a bound on idle tokens", scarcity, "if !b.scarcity.scarce {", "if true {"),
	without("foreseeing a small limit's overload", scarcity, "return b.limit.Rate > 0 &&", "return false &&"),
	without("keeping small bursts whole", "internal/share/book.go", "const minBurst = 16", "const minBurst = 1"),
	without("stock that doubles", lending, "2*h.lastStock, ", ""),
	without("stock that fills the share", lending, ", h.granted.Cap-has)", ")"),
	without("a bound on stock", lending, "min(wanted, b.mayLose(h)-has,", "min(wanted,"),
	without("stock for a span of demand", lending, "stockSpan  = time.Second / 3", "stockSpan  = 0"),
	without("stock for a few calls", lending, "stockCalls = 8", "stockCalls = 0"),
	without("fewer calls of a small slow limit", lending, "slowDivisor = 1000", "slowDivisor = 1"),
	without("no recall among those held back", lending, "asker != nil && asker.spendsAll", "asker != nil && false"),
	without("recalling parts of a token for a large cost", lending, "largeCostPerHolder = 4", "largeCostPerHolder = 1 << 20"),
	without("that only for a large cost", lending, "largeCostPerHolder = 4", "largeCostPerHolder = 0"),
	without("spare permits", permits, "min(target/2,", "min(0,"),
	without("spacing recalls of permits", permits, "b.recalledUntil = now + interval", ""),

	without("probation", probation, "return h.member.JoinedAt() > b.probationFrom", "return false"),
	without("what is spare for those on probation", probation, "case atRisk <= spare:", "case false:"),
	without("a margin on what is spare", probation, "b.limit.Rate/noiseDivisor", "0"),
	without("waiting for the reserve beside a dead holder", "internal/ledger/ask.go", "strandedHold = protocol.MaxHold / 3", "strandedHold = 0"),
	without("no claim for a holder that is gone", probation, "case h.gone():", "case false:"),
	without("no room where it is booked to one", moves, "m.room.Minus(b.Stranded())", "m.room"),
	without("the demand of those on probation", moves, "pressure.Demand + asking", "pressure.Demand + 0*asking"),
	without("no stock on probation", lending, "b.onProbation(h) && h.granted.Rate == 0", "false"),
	without("no idle permits on probation", permits, "target = 0 //", "//"),
	without("probation after many losses", count, "lossyDivisor = 200", "lossyDivisor = 1"),
	without("an end to that probation", probation, "lossyProbation = time.Minute", "lossyProbation = time.Hour"),

	without("a split at the first refusal", refusal, "if first {", "if first && false {"),
	without("asking again once a recall could pay", refusal, "min(wait, gained, l.Interval())", "min(wait, max(gained, wait), l.Interval())"),
	without("taking turns", refusal, "case steady && wait < protocol.MaxBlock:", "case false:"),
	without("free turns", refusal, "freeTurns = 3", "freeTurns = 0"),
	without("two tries for a token", refusal, "triesPerToken = 2", "triesPerToken = 1"),
	without("the demand of those who ask", review, "Demand: p.read(interval, short),", ""),
	without("that demand at once in an overload", review, "if short {", "if false {"),
	without("going half of the way to a latency", latency, "(limit + ideal) / 2", "ideal"),

	without("following a change in demand at once", meter, "surprised := recent.surprises(m.past)", "surprised := false"),
	without("three calls before a key is busy", meter, "all.calls < busyCalls ||", ""),
	without("asking for the longest wait", waits, "rechecksPerSecond = 16", "rechecksPerSecond = 0"),
	without("a bound on those asks", waits, "rechecksPerSecond = 16", "rechecksPerSecond = 1 << 20"),
	without("a small part of an unseen quota", fallback, "unseenDivisor = 10", "unseenDivisor = 1"),
	without("dating a share's charges", charges, "strictSlots, bucketSlots = 300, 30", "strictSlots, bucketSlots = 1, 1"),
}

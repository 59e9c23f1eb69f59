package core

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const (
	// A report tells apart strictSlots parts of a strict limit's period, and
	// bucketSlots of an interval for a bucket.
	strictSlots, bucketSlots = 300, 30
	// It does not matter when less than one part in trivialDivisor of a burst was spent.
	trivialDivisor = 1000
	// A batch's tokens count as spent when it is settled. So that this is soon, a
	// batch that is not trivial lasts a batchesPerSecond'th of a second at most.
	batchesPerSecond = 50
)

// spends says when a share's unreported tokens were spent. Those that are merged
// count as spent with the later ones, which is safe.
type spends []spend

type spend struct {
	at     time.Duration
	tokens int64
}

// noteSpend records tokens that a locked entry's share has paid for.
func (c *Core) noteSpend(at time.Duration, e *entry, tokens int64) {
	s, limit := &e.holding().spends, e.policy.limit
	last := len(*s) - 1
	slot := last
	switch limit.Kind {
	case rules.Strict:
		width := time.Duration(min(limit.Rate.Micros/strictSlots, 1e6)+1) * time.Microsecond
		slot = slices.IndexFunc(*s, func(s spend) bool { return s.at/width == at/width })
	case rules.Bucket:
		width := c.every() / bucketSlots
		if last >= 0 && !(*s)[last].trivial(limit) && (*s)[last].at/width != at/width {
			slot = -1
		}
	default:
		return
	}
	if slot < 0 && len(*s) < protocol.MaxSpends {
		*s = append(*s, spend{at, tokens})
		return
	}
	if slot < 0 {
		slot = last
	}
	(*s)[slot] = spend{max((*s)[slot].at, at), min((*s)[slot].tokens+tokens, protocol.MaxCount)}
}

func (s spend) trivial(limit *rules.Limit) bool {
	return limit.Kind == rules.Bucket && s.tokens < limit.Burst/trivialDivisor
}

// take empties the list into a report's form.
func (s *spends) take(now time.Duration, limit *rules.Limit) (report []protocol.Spend) {
	for _, spend := range *s {
		if !spend.trivial(limit) {
			report = append(slices.Grow(report, len(*s)-len(report)), protocol.Spend{Age: tokens.AtLeast(max(now-spend.at, 0)), Tokens: spend.tokens})
		}
	}
	*s = (*s)[:0]
	return report
}

// largestBatch returns the most that a batch may take from a share.
func (h *holding) largestBatch(limit *rules.Limit) int64 {
	return min(h.Reserve.Level/2, max(h.toldDemand/tokens.PerSecond/batchesPerSecond, limit.Burst/trivialDivisor))
}

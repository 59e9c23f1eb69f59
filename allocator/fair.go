package allocator

import (
	"cmp"
	"slices"

	"github.com/ration-limiter/ration/internal/tokens"
)

// Want is how much one claimant could use.
type Want struct {
	Amount int64
	// Weight is its part relative to the others'. Zero means 1.
	Weight int64
}

func (w Want) weight() int64 { return max(w.Weight, 1) }

// At returns what the claimant gets at a fair level.
func (w Want) At(level int64) int64 {
	if w.Weight > 1 {
		level = tokens.MulDiv(level, w.Weight, 1)
	}
	return min(w.Amount, level)
}

// fill is the lowest level at which the claimant gets all that it wants.
func (w Want) fill() int64 {
	if w.Weight <= 1 {
		return w.Amount
	}
	return w.Amount/w.Weight + min(w.Amount%w.Weight, 1)
}

// FairLevel returns the max-min fair level: the most that a claimant gets for each
// unit of its weight when capacity is divided so that smaller wants are met in
// full. If all can be met it returns capacity. It sorts wants.
func FairLevel(capacity int64, wants []Want) int64 {
	slices.SortFunc(wants, func(a, b Want) int { return cmp.Compare(a.fill(), b.fill()) })
	var total, weight int64
	for _, want := range wants {
		total = tokens.Add(total, want.Amount)
		weight += want.weight()
	}
	if total <= capacity {
		return capacity
	}
	left := capacity
	for _, want := range wants {
		if even := left / weight; want.fill() > even {
			return even
		}
		left -= want.Amount
		weight -= want.weight()
	}
	return capacity
}

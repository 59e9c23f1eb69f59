package tokens

import (
	"slices"
	"time"
)

// maxWaste bounds a key's memory. It is twice the charges that one report may date.
const maxWaste = 64

// waste lists when a bucket was full and so lost its refill, oldest first.
type waste []stretch

// stretch has a Bucket's resolution.
type stretch struct{ from, to time.Duration }

func (w *waste) add(from, to time.Duration) {
	from, to = from.Truncate(time.Microsecond), to.Truncate(time.Microsecond)
	last := len(*w) - 1
	switch {
	case from >= to:
	case last >= 0 && (*w)[last].to == from:
		(*w)[last].to = to
	default:
		*w = append(*w, stretch{from, to})
		w.bound()
	}
}

// end returns when refill was last lost.
func (w *waste) end() time.Duration {
	if len(*w) == 0 {
		return LongAgo
	}
	return (*w)[len(*w)-1].to
}

// take uses up the first waste after a time, up to most, and returns how much that was.
func (w *waste) take(after, most time.Duration) (taken time.Duration) {
	after = after.Truncate(time.Microsecond)
	first := len(*w)
	for first > 0 && (*w)[first-1].to > after {
		first--
	}
	if first == len(*w) {
		return 0
	}
	if earlier := (stretch{(*w)[first].from, after}); earlier.from < earlier.to {
		(*w)[first].from = after
		*w = slices.Insert(*w, first, earlier)
		first++
	}
	end := first
	for end < len(*w) && taken < most {
		s := &(*w)[end]
		part := min(most-taken, s.to-s.from)
		taken += part
		s.from += part
		if s.from == s.to {
			end++
		}
	}
	*w = slices.Delete(*w, first, end)
	w.bound()
	return taken
}

// bound joins stretches that are close together for their age. The later one
// moves back, where fewer charges can use it, so that joining errs low.
func (w *waste) bound() {
	if len(*w) <= maxWaste {
		return
	}
	latest := w.end()
	// Making room for many at once keeps the cost for each constant.
	for closeness := 8.0; len(*w) > maxWaste*3/4; closeness /= 2 {
		kept := (*w)[:1]
		for _, s := range (*w)[1:] {
			last := &kept[len(kept)-1]
			if float64(s.to-last.from)*closeness <= float64(latest-s.to) {
				last.to += s.to - s.from
			} else {
				kept = append(kept, s)
			}
		}
		*w = kept
	}
}

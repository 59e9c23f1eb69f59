package tokens

import (
	"slices"
	"time"
)

// maxPeaks bounds a key's memory.
const maxPeaks = 16

// peaks lists the moments at which a bucket was fuller than it has been since,
// oldest first. So the first peak after a time is the fullest since then.
type peaks []peak

type peak struct {
	at time.Duration
	// lacked is how far the bucket was from full.
	lacked int64
}

func (p *peaks) add(at time.Duration, lacked int64) {
	kept := len(*p)
	for kept > 0 && (*p)[kept-1].lacked >= lacked {
		kept--
	}
	*p = append((*p)[:kept], peak{at, lacked})
	if len(*p) > maxPeaks {
		p.joinClosest()
	}
}

// joinClosest lets the higher of two like peaks last until the later, which errs low.
func (p *peaks) joinClosest() {
	list := *p
	closest := 1
	for i := 2; i < len(list); i++ {
		if list[i].lacked-list[i-1].lacked < list[closest].lacked-list[closest-1].lacked {
			closest = i
		}
	}
	list[closest].lacked = list[closest-1].lacked
	*p = slices.Delete(list, closest-1, closest)
}

// raise makes the bucket fuller from a time on.
func (p *peaks) raise(from time.Duration, amount int64) {
	old := *p
	*p = old[:0]
	for _, peak := range old {
		if peak.at >= from {
			peak.lacked = max(peak.lacked-amount, 0)
		}
		p.add(peak.at, peak.lacked)
	}
}

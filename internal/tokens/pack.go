package tokens

import (
	"time"

	"github.com/ration-limiter/ration/internal/base/packing"
	"github.com/ration-limiter/ration/rules"
)

const (
	// itemBytes is the size of a slot, a stretch or a peak, with its list's slack.
	itemBytes   = 24
	coarseSlots = 2
)

// ListBytes returns about how much memory the pool's lists take.
func (p *Pool) ListBytes() int64 {
	switch kind := p.kind.(type) {
	case *window:
		return int64(len(kind.slots)) * itemBytes
	case *steady:
		if h := kind.history; h != nil {
			return int64(len(h.waste)+len(h.peaks)) * itemBytes
		}
	}
	return 0
}

// Coarsen shortens the pool's lists, at the price of erring low: a bucket loses its
// history, and a strict limit's tokens come back in coarseSlots lots a period.
func (p *Pool) Coarsen() {
	switch kind := p.kind.(type) {
	case *steady:
		if kind.history != nil {
			kind.history, kind.fullAt = nil, LongAgo
		}
	case *window:
		kind.joinSlots(max(Period(p.limit.Rate)/coarseSlots, 1))
	}
}

func (w *window) joinSlots(width time.Duration) {
	kept := w.slots[:0]
	for _, s := range w.slots {
		last := len(kept) - 1
		if last >= 0 && kept[last].backAt/width == s.backAt/width {
			kept[last] = slot{s.backAt, kept[last].amount + s.amount}
		} else {
			kept = append(kept, s)
		}
	}
	w.slots = kept
}

// Pack writes all of a pool but its limit, or reads it into a zero Pool.
// A field that is added to a pool or a kind must be added here.
func (p *Pool) Pack(packer *packing.Packer, limit *rules.Limit) {
	if packer.Reading() {
		p.limit = limit
		p.kind = p.emptyKind()
	}
	hasFormer, wasReset, withholds := p.former != nil, p.reset != nil, p.withheld.amount != 0
	packer.Flags(&hasFormer, &wasReset, &withholds)
	switch kind := p.kind.(type) {
	case *steady:
		kind.pack(packer, limit)
	case *calendar:
		packing.Near(packer, &kind.left, limit.Burst)
		packing.Int(packer, &kind.turnsAt)
	case *window:
		kind.pack(packer, limit)
	case *permits:
		packing.Near(packer, &kind.count, limit.Burst)
	}
	if hasFormer {
		packing.Need(&p.former).pack(packer)
	}
	if wasReset {
		reset := packing.Need(&p.reset)
		packing.Int(packer, &reset.at)
		packing.Near(packer, &reset.until, reset.at)
	}
	if withholds {
		packing.Int(packer, &p.withheld.amount)
		packing.Near(packer, &p.withheld.until, Forever)
	}
}

func (p *Pool) emptyKind() kind {
	switch p.limit.Kind {
	case rules.Bucket:
		return &p.room
	case rules.Quota:
		return &p.calendarRoom
	case rules.Strict:
		return &window{}
	default:
		return &permits{}
	}
}

// Pack is Pool.Pack for a bucket, which is shortest if its level is near most.
func (b *Bucket) Pack(p *packing.Packer, most int64) {
	packing.Near(p, &b.Level, most)
	packing.Int(p, &b.part)
	packing.Int(p, &b.at)
}

func (s *steady) pack(p *packing.Packer, limit *rules.Limit) {
	s.count.Pack(p, limit.Burst)
	neverFull, neverCharged, hasHistory := s.fullAt == LongAgo, s.chargedAt == LongAgo, s.history != nil
	p.Flags(&neverFull, &neverCharged, &hasHistory)
	packing.Near(p, &s.fullAt, longAgoOr(neverFull, s.count.at))
	packing.Near(p, &s.chargedAt, longAgoOr(neverCharged, s.count.at))
	if hasHistory {
		packing.Need(&s.history).pack(p, s.count.at)
	}
}

func longAgoOr(longAgo bool, other time.Duration) time.Duration {
	if longAgo {
		return LongAgo
	}
	return other
}

func (h *history) pack(p *packing.Packer, now time.Duration) {
	packing.Len(p, &h.waste)
	for i := range h.waste {
		packing.Near(p, &h.waste[i].to, now)
		packing.Near(p, &h.waste[i].from, h.waste[i].to)
	}
	packing.Len(p, &h.peaks)
	for i := range h.peaks {
		packing.Near(p, &h.peaks[i].at, now)
		packing.Int(p, &h.peaks[i].lacked)
	}
}

func (w *window) pack(p *packing.Packer, limit *rules.Limit) {
	packing.Near(p, &w.left, limit.Burst)
	packing.Int(p, &w.now)
	packing.Len(p, &w.slots)
	for i := range w.slots {
		packing.Near(p, &w.slots[i].backAt, w.now)
		packing.Int(p, &w.slots[i].amount)
	}
}

func (f *former) pack(p *packing.Packer) {
	f.count.Pack(p, 0)
	packing.Int(p, &f.rate.Tokens)
	packing.Int(p, &f.rate.Micros)
	packing.Near(p, &f.endsAt, f.count.at)
}

// Pack is Pool.Pack for a snapshot, which is shortest if it was taken under limit.
func (s *Snapshot) Pack(p *packing.Packer, limit *rules.Limit) {
	turns, drains, hasFormer := s.TurnsAt != 0, s.Drains != 0, s.Former != 0 || s.FormerFor != 0
	accrues, withholds, wasReset := s.Progress != 0, s.Withheld != 0, s.SinceReset != 0
	p.Flags(&accrues, &turns, &drains, &hasFormer, &s.FormerSteady, &withholds, &wasReset)
	packing.Near(p, &s.Burst, limit.Burst)
	packing.Near(p, &s.Level, s.Burst)
	if accrues {
		packing.Int(p, &s.Progress)
	}
	if turns {
		packing.Int(p, &s.TurnsAt)
	}
	if drains {
		packing.Int(p, &s.Drains)
	}
	if hasFormer {
		packing.Int(p, &s.Former)
		packing.Int(p, &s.FormerFor)
	}
	if withholds {
		packing.Int(p, &s.Withheld)
	}
	if wasReset {
		packing.Int(p, &s.SinceReset)
	}
}

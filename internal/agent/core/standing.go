package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/share"
)

// This file is a quota key's standing stock. An entry that has only that rests: it is
// off the active list, so that thousands of them cost nothing between their calls.

const (
	// keepStanding is how long standing stock outlasts its last call.
	keepStanding = 10 * time.Minute
	// restingLook is how often a resting entry is looked at, for that.
	restingLook = 10 * time.Second
)

// wishForStock has an ask bring standing stock, once this process has kept asking for the rule. It needs Core.mu.
func (e *entry) wishForStock(now time.Duration, cost int64) {
	stock, h := share.StandingStock(e.limit(), cost), e.host()
	if stock == 0 || h.inProcess || e.is(untracked) {
		return
	}
	asking := &e.table().quotaInterest
	if !asking.wanted {
		asking.noteAsk(now, e.Name(), cost)
	}
	if asking.wanted && h.memory.hasRoomForHints() {
		e.needParts().standing = stock
		e.note(now)
	}
}

// standing returns the standing stock that the host wishes for, and whether its processes' is quiet.
func (e *entry) standing() (stock int64, quiet bool) {
	p := e.parts.Load()
	if p == nil || !e.waitsForCalendar() || e.host().closing.Load() {
		return 0, false
	}
	stock, quiet = p.standing, true
	if p.holding.lends() {
		var theirs int64
		theirs, quiet = p.holding.book.(*share.Tokens).Standing()
		stock = max(stock, theirs)
	}
	return min(stock, share.MostStanding(e.limit())), quiet
}

// keepsShareFor returns how long a share outlasts its last use.
func (e *entry) keepsShareFor(usual time.Duration) time.Duration {
	if stock, _ := e.standing(); e.stands(stock) {
		return keepStanding
	}
	return usual
}

// stands reports whether the share is standing stock, and not what is left of a busy time's.
func (e *entry) stands(wished int64) bool {
	h := e.holding()
	return wished > 0 && h.hasShare() && !h.hasRate() && h.book.Limit().Cap <= share.MostStanding(e.limit())
}

// onlyStands reports whether the entry has standing stock, and nothing to do about it.
func (e *entry) onlyStands() bool {
	stock, quiet := e.standing()
	return e.stands(stock) && quiet && e.holding().toldDemand == 0 && e.waiters() == nil
}

// wake follows any change of a key that may rest.
func (e *entry) wake() {
	if h := e.holding(); h != nil && e.waitsForCalendar() {
		h.book.NoteChange()
	}
	if e.holding() != nil {
		e.enlist(active)
	}
}

// untilRestEnds returns when to look at a resting entry again.
func (e *entry) untilRestEnds(now time.Duration) time.Duration {
	if !e.onlyStands() || now-e.holding().usedAt > keepStanding {
		e.wake()
	}
	return restingLook
}

// wakeAll comes before work that must reach every holding. It needs Core.mu.
func (h *host) wakeAll(now time.Duration) {
	if !h.rested {
		return
	}
	h.rested = false
	for _, e := range h.agenda.everyEntry() {
		e.with(now, e.wake)
	}
}

package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Most draws are on a key that is full, and soon will be again. Such a key gets no
// account, no answer and no checkpoint: only a slot that says when it is full. A new
// leader knows nothing of it, and so takes any key to lack as much as a slot can.

const (
	// A slot's key lacks at most one part in briefDivisor of its burst, which is what
	// the promise allows to be refused wrongly, and is full within a lease.
	briefDivisor = 100
	// A shelf has from minSlots to maxSlots, and doubles them once a key has found
	// none more often than one time in missDivisor.
	minSlots, maxSlots, missDivisor = 64, 1 << 15, 64
	// A key may lie in any of slotWays neighbours, which are one cache line.
	slotWays  = 4
	slotBytes = 16
	// slotsRest is how long slots are kept after the last has refilled.
	slotsRest = 10 * time.Second
)

// briefLack returns the most that a key may lack in a slot.
func briefLack(limit *rules.Limit) int64 {
	if limit.Kind != rules.Bucket {
		return 0
	}
	return min(limit.Burst/briefDivisor, tokens.Refilled(limit.Rate, protocol.Lease))
}

// briefKeys is a shelf's slots. Its zero value has none.
type briefKeys struct {
	slots []briefSlot
	// The slots refill at rate. None matters after until.
	rate  rules.Rate
	until time.Duration
	// tries and misses count since the slots last grew.
	tries, misses int
}

type briefSlot struct {
	hash   uint64
	fullAt time.Duration
}

func (b *briefKeys) ways(hash uint64) []briefSlot {
	first := hash >> 32 & uint64(len(b.slots)-1) &^ (slotWays - 1)
	return b.slots[first : first+slotWays]
}

// lacks returns how far a key is from full, and whether it has been lately.
func (b *briefKeys) lacks(now time.Duration, hash uint64) (amount int64, lately bool) {
	if b.slots == nil || now > b.until {
		return 0, false
	}
	for _, slot := range b.ways(hash) {
		if slot.hash == hash && slot.fullAt+mostLate > now {
			return tokens.RefilledAtMost(b.rate, slot.fullAt-now), true
		}
	}
	return 0, false
}

// slotFor returns a key's slot or a free one, or nil. A slot is kept for mostLate after it
// is full, so that the refill which has paid for one late draw does not pay for another.
func (b *briefKeys) slotFor(now time.Duration, hash uint64) (found *briefSlot) {
	ways := b.ways(hash)
	for i := range ways {
		switch slot := &ways[i]; {
		case slot.hash == hash:
			return slot
		case slot.fullAt+mostLate <= now:
			found = slot
		}
	}
	return found
}

// briefTerms is what the draws of one report need in order to go into slots.
type briefTerms struct {
	rule *rules.Rule
	// most is briefLack, and longest the time in which that refills.
	most    int64
	longest time.Duration
	// late is the most that a draw is dated back.
	late time.Duration
}

// briefTerms reports false if the rule's draws all need accounts just now.
func (l *Ledger) briefTerms(now time.Duration, t *table) (briefTerms, bool) {
	al, rule := &t.allowances, t.rule.Load()
	terms := briefTerms{rule: rule, most: briefLack(&rule.Limit)}
	terms.longest = tokens.TimeFor(rule.Limit.Rate, terms.most)
	terms.late = lateness(&rule.Limit)
	full := al.losses.Load().lacks(now-mostLate) == 0 && l.forgotten(now-mostLate, t, &rule.Limit) == 0 && t.hashed.live.Load() == 0
	return terms, terms.most > 0 && full && al.stored.Load() && al.book.Ceiling() > 0
}

// drawBriefly counts a draw in a slot, if its key has no account and stays nearly full.
func (s *shard) drawBriefly(now time.Duration, t *table, terms *briefTerms, draw *protocol.Draw, hash uint64) bool {
	limit, f := &terms.rule.Limit, s.needShelf(t, false)
	b := &f.brief
	if draw.Tokens > terms.most || b.rate != limit.Rate && now <= b.until || s.has(f, draw.Name) || terms.rule.Match(draw.Name).Limit != limit {
		return false
	}
	if b.slots == nil || b.misses > minSlots/slotWays && b.misses > b.tries/missDivisor {
		s.growSlots(now, f)
	}
	b.tries++
	slot := b.slotFor(now, hash)
	if slot == nil {
		b.misses++
		return false
	}
	from := now - min(draw.Age, terms.late)
	if slot.hash == hash {
		from = max(from, slot.fullAt)
	}
	fullAt := from + tokens.TimeFor(limit.Rate, draw.Tokens)
	if fullAt-now > terms.longest {
		return false
	}
	*slot = briefSlot{hash: hash, fullAt: fullAt}
	b.rate, b.until = limit.Rate, max(b.until, fullAt+mostLate)
	t.parts[s.index].totals.add(now, Locality{Local: draw.Tokens}, 0)
	return true
}

// growSlots doubles a shelf's slots, if there is room.
func (s *shard) growSlots(now time.Duration, f *shelf) {
	b, old := &f.brief, f.brief.slots
	b.tries, b.misses = 0, 0
	more := max(len(old), minSlots)
	if old != nil && (len(old) >= maxSlots || !f.census.memory.HasRoom(int64(more)*slotBytes)) {
		return
	}
	f.census.memory.Add(int64(more) * slotBytes)
	b.slots = make([]briefSlot, len(old)+more)
	for i := range b.slots {
		b.slots[i].fullAt = tokens.LongAgo
	}
	for _, slot := range old {
		if slot.fullAt+mostLate > now {
			*b.slotFor(now, slot.hash) = slot // Neighbours only part, so there is room.
		}
	}
	f.idleAt = min(f.idleAt, now+slotsRest)
	s.sweepAt = min(s.sweepAt, f.sweepAt())
}

// dropIdleSlots is part of a sweep of the shelf.
func (f *shelf) dropIdleSlots(now time.Duration) {
	switch b := &f.brief; {
	case b.slots == nil:
	case now < b.until+slotsRest:
		f.idleAt = min(f.idleAt, b.until+slotsRest)
	default:
		f.dropSlots()
	}
}

func (f *shelf) dropSlots() {
	f.census.memory.Add(-int64(len(f.brief.slots)) * slotBytes)
	f.brief = briefKeys{}
}

// hasSlot reports whether a key must have an account of its own, to take over what its slot lacks.
func (s *shard) hasSlot(now time.Duration, t *table, name string) bool {
	f := t.parts[s.index].own
	if f == nil {
		return false
	}
	amount, _ := f.brief.lacks(now, protocol.Hash(name))
	return amount > 0
}

// startFromSlot has a new account lack what its key does in a slot.
func (a *account) startFromSlot(at tokens.Moment) {
	brief := &a.shelf.brief
	if brief.slots == nil {
		return
	}
	if amount, lately := brief.lacks(at.Now, protocol.Hash(a.Name())); lately {
		a.settleAside(at, amount, at.Now, true)
		a.pool.ForgetWaste()
	}
}

// forgotten returns how much a key may still lack of what the last leader had in its slot.
func (l *Ledger) forgotten(now time.Duration, t *table, limit *rules.Limit) int64 {
	if !t.allowances.inherited.Load() {
		return 0
	}
	since := now - time.Duration(l.recovery.endedAt.Load())
	return max(briefLack(limit)-tokens.Refilled(limit.Rate, since), 0)
}

// allowForSlots lowers an account that is new to this term, as far as a slot can have been.
func (l *Ledger) allowForSlots(at tokens.Moment, a *account) {
	amount := l.forgotten(at.Now, a.table, a.limit())
	if amount == 0 {
		return
	}
	// A key that lacks more than that, beyond this term's charges, had an account.
	lacked := a.limit().Burst - a.pool.Level()
	if a.evidence != nil {
		lacked -= a.evidence.since
	}
	if lacked < amount {
		a.writeOff(at, amount-max(lacked, 0))
	}
}

// allowForLargerSlots follows an edit, since the last leader's slots may have been of the new limit.
func (l *Ledger) allowForLargerSlots(at tokens.Moment, a *account, from *rules.Limit) {
	more := l.forgotten(at.Now, a.table, a.limit()) - l.forgotten(at.Now, a.table, from)
	if more > 0 && !a.evidence.collecting() {
		a.writeOff(at, more)
	}
}

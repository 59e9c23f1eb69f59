package ledger

import (
	"strings"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// minSharedBurst is the smallest burst that is split. A smaller limit lives
// wholly in the reserve, so that all of it can land on one host.
const minSharedBurst = 16

// account is one key's state. Most keys are quiet and need only the pool.
// A dropped account is used again, so nothing but an alarm may outlast it.
type account struct {
	keyed.Key
	block *block
	table *table
	limit *rules.Limit
	pool  pool
	// fullAt is when the pool was last seen full, and so wasting its refill.
	fullAt time.Duration
	// counted is all that this term has charged.
	counted int64
	recent  activity

	shared    *shared
	extra     *extra
	inherited inherited

	shard    uint16
	hashed   bool
	inherits bool
	unsaved  bool
	// Whether the account is in its shard's idle, changed and unsaved lists.
	scheduled, changed, listed bool
}

// shared is the state of a key that has holders.
type shared struct {
	Partition
	// asked is the cost asked for since askedAt by agents that are not holders,
	// and casual their smoothed demand.
	asked, casual        int64
	askedAt              time.Duration
	refusedAt, scannedAt time.Duration
	inUse                int64 // permits
	latency              latencyControl
	waste                waste
}

// extra is what few keys need.
type extra struct {
	queue       []*heldAsk
	queued      int64 // the queue's total cost
	alarm       time.Duration
	turn        time.Duration // when the next refused agent may ask again
	pausedUntil time.Duration
	// excused is the overdraft that refill wasted up to excusedTo has covered.
	excused   int64
	excusedTo time.Duration
	keepUntil time.Duration
	hidden    hidden
	// former is the key as an earlier leader left it, if its burst has since been lowered.
	former   struct{ burst, spent int64 }
	override string
}

func (a *account) more() *extra {
	if a.extra == nil {
		a.extra = &extra{}
	}
	return a.extra
}

// key returns a copy, since a short name lies within the account.
func (a *account) key() protocol.Key {
	return protocol.Key{Rule: a.table.rule.Load().Name, Name: strings.Clone(a.Name())}
}

func (a *account) advance(at moment) {
	if p := a.shared; p != nil && a.limit.Kind == rules.Bucket {
		p.waste.add(tokens.Add(a.pool.At(), a.pool.Until(a.limit.Burst, a.limit.Rate)), at.now)
	}
	a.pool.advance(at, a.limit)
	if a.pool.Level >= a.limit.Burst {
		a.fullAt = a.pool.At()
	}
	if a.shared != nil {
		a.shared.Advance(at.now)
	}
}

// shareable reports whether agents may hold parts of the key.
func (a *account) shareable() bool {
	return !a.hashed && Shareable(a.limit) && a.table.rule.Load().Mode == rules.Exact
}

// Shareable reports whether a limit is ever split into shares.
func Shareable(limit *rules.Limit) bool {
	return limit.Kind == rules.Concurrency || limit.Burst >= minSharedBurst
}

// share returns the key's partition, making it if need be.
func (a *account) share(now time.Duration) *shared {
	if a.shared == nil {
		a.shared = &shared{askedAt: now, refusedAt: now - time.Hour}
		a.shared.Key, a.shared.Reserve = a.key(), tokens.NewBucket(now, a.pool.Level)
		a.fitPartition()
	}
	return a.shared
}

// fitPartition gives the partition the account's limit.
func (a *account) fitPartition() {
	a.shared.waste = nil
	p := &a.shared.Partition
	p.Limit, p.Permits = allocator.Share{Cap: a.limit.Burst}, a.limit.Kind == rules.Concurrency
	switch {
	case p.Permits:
		p.Limit.Cap = a.pool.Level
	case a.limit.Kind == rules.Bucket:
		p.Limit.Rate = tokens.ShareRate(a.limit.Rate)
	}
	p.Credit(0)
}

// scanCost spaces the searches through a key's holders by their number.
const scanCost = time.Microsecond

func (p *shared) mayScan(now time.Duration) bool {
	if len(p.holders) > fewHolders && now-p.scannedAt < time.Duration(len(p.holders))*scanCost {
		return false
	}
	p.scannedAt = now
	return true
}

// available returns what can be spent without asking any holder.
func (a *account) available() int64 {
	if a.shared != nil {
		return a.shared.Reserve.Level
	}
	return a.pool.Level
}

// reconcile gives the reserve whatever the pool has beyond what holders could
// have: tokens that their full shares spilled, or that they gave up. Both
// counts are safe by themselves, so a bucket takes the better one, unless it is
// still learning what is held.
func (a *account) reconcile(now time.Duration, learning bool) {
	p := a.shared
	if p == nil || p.Permits {
		return
	}
	sure := a.pool.Level - min(p.Exposure(now), protocol.MaxCount)
	switch {
	case a.limit.Kind != rules.Bucket:
		p.Reserve.Level = max(sure, min(a.pool.Level, 0))
		if sure < 0 && a.pool.Level <= 0 {
			p.Reserve.Level = sure
		}
	case learning:
		p.Reserve, p.waste = tokens.NewBucket(now, max(sure, min(a.pool.Level, 0))), nil
	default:
		p.Reserve.Raise(sure)
	}
	p.Credit(0)
}

// charge spends tokens that no share paid for. It may leave a debt.
func (a *account) charge(amount int64) {
	before := a.pool.Level
	a.pool.spend(amount, a.limit)
	a.record(amount)
	if a.shared != nil {
		a.shared.Reserve.Level -= before - a.pool.Level
	}
}

// countSpent charges the pool for tokens that a share had paid for. A bucket is
// charged later than they were spent, so what its waste does not cover may seem
// to take it below the reserve, which is known to be there, once the leader has
// learnt what is held.
func (a *account) countSpent(amount int64, spends []protocol.Spend, learning bool) {
	if a.limit.Kind == rules.Strict {
		for _, spend := range spends {
			part := min(spend.Tokens, amount)
			if amount -= part; spend.Age < tokens.Micros(a.limit.Rate.Micros) {
				a.pool.spendFor(part, tokens.Micros(a.limit.Rate.Micros)-spend.Age, a.limit)
			}
		}
		a.pool.spend(amount, a.limit)
		return
	}
	a.record(amount)
	var floor int64
	if a.shared != nil && !learning {
		floor = a.shared.Reserve.Level
		for _, spend := range spends {
			amount -= a.shared.waste.absorb(a.pool.At()-min(spend.Age, protocol.Lease), min(spend.Tokens, amount), a.limit.Rate)
		}
	}
	if a.limit.Kind == rules.Bucket && amount > max(a.pool.Level-floor, 0) {
		a.pool.Lower(floor)
	} else {
		a.pool.spend(amount, a.limit)
	}
}

// record keeps the counts that outlast the pool's own.
func (a *account) record(amount int64) {
	a.counted = tokens.Add(a.counted, max(amount, 0))
	if a.extra != nil {
		a.extra.hidden.add(a.pool.At(), amount, a.limit.Burst)
	}
}

func (a *account) refund(amount int64) {
	before := a.pool.Level
	if a.limit.Kind != rules.Concurrency {
		a.pool.refund(amount, a.limit)
	}
	if a.shared != nil {
		a.shared.Credit(a.pool.Level - before)
	}
}

// giveBack refunds tokens that were taken up to span ago and never used, except
// as far as the pool may have got them back by itself.
func (a *account) giveBack(at moment, amount int64, span time.Duration) {
	switch limit := a.limit; {
	case limit.Kind == rules.Bucket:
		// The reserve gets its part when it is next reconciled.
		a.pool.Restore(amount, span, limit.Rate, limit.Burst)
		return
	case limit.Kind == rules.Strict && span >= tokens.Micros(limit.Rate.Micros),
		limit.Kind == rules.Quota && limit.Calendar.End(time.Unix(0, int64(at.wall-span))).Unix() != a.pool.turnsAt:
		return
	}
	a.refund(amount)
}

// overdraw charges tokens that were admitted during the last span without
// being held. Refill that the bucket wasted in that span covers them first, so
// that only what was beyond the limit becomes debt.
func (a *account) overdraw(now time.Duration, amount int64, span time.Duration) {
	amount -= a.excuse(now, amount, span)
	if a.table.rule.Load().OnOutage == rules.Allow && a.table.rule.Load().Mode == rules.Exact {
		amount = min(amount, a.available())
	}
	a.charge(amount)
}

func (a *account) excuse(now time.Duration, amount int64, span time.Duration) int64 {
	if a.limit.Kind != rules.Bucket {
		return 0
	}
	// Hosts report overlapping spans, so all that was excused within this one counts against it.
	from, used := now-min(span, tokens.Forever/4), int64(0)
	if e := a.extra; e != nil && e.excused > 0 && e.excusedTo > from {
		used = min(e.excused, tokens.Refilled(a.limit.Rate, e.excusedTo-from))
	}
	excused := min(amount, tokens.Refilled(a.limit.Rate, a.fullAt-from)-used)
	if excused <= 0 {
		return 0
	}
	if a.shared != nil {
		a.shared.waste.absorb(from, excused, a.limit.Rate) // That refill pays for nothing else.
	}
	e := a.more()
	if from-e.excusedTo > protocol.Lease {
		e.excused = 0 // That was another outage.
	}
	e.excused, e.excusedTo = min(e.excused+excused, protocol.MaxCount), a.fullAt
	e.keepUntil = max(e.keepUntil, now+min(span, protocol.Lease)) // Others may yet report the same span.
	return excused
}

func (a *account) paused(now time.Duration) time.Duration {
	if a.extra == nil || a.extra.pausedUntil == 0 {
		return 0
	}
	return max(a.extra.pausedUntil-now, 0)
}

// untilIdle returns how long the account must at least be kept. A full,
// unshared bucket is the same as no account.
func (a *account) untilIdle(at moment) time.Duration {
	wait := a.pool.until(at, a.limit.Burst, a.limit)
	if e := a.extra; e != nil {
		wait = max(wait, a.paused(at.now), e.keepUntil-at.now, e.hidden.left(at.now))
	}
	if a.shared != nil || a.unsaved || a.listed || a.changed || a.extra != nil && len(a.extra.queue) > 0 {
		wait = max(wait, time.Second)
	}
	return wait
}

// markSpent notes a change that a checkpoint must record, if it outlasts a lease.
func (a *account) markSpent(now time.Duration) {
	a.unsaved = a.unsaved || a.lasting(now)
}

func (a *account) lasting(now time.Duration) bool {
	return Slow(a.limit) || a.pool.Level < 0 || a.paused(now) > 0 || a.extra != nil && a.extra.hidden.left(now) > 0
}

// state returns the account's State. Until a new leader has heard from every
// agent, its states must not supersede the ones that they remember.
func (l *Ledger) state(at moment, s *shard, a *account) protocol.State {
	state := a.pool.state(a.limit)
	s.serial++
	if state.Serial = s.serial; !l.recovering.Load() {
		state.Term = l.term
	}
	if a.shared != nil {
		state.InUse = a.shared.inUse
	}
	if e := a.extra; e != nil {
		state.Pause = min(a.paused(at.now), protocol.MaxPause)
		state.Hidden, state.HiddenFor = e.hidden.at(at.now), e.hidden.left(at.now)
	}
	return state
}

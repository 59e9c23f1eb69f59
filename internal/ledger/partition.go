package ledger

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// Partition divides a limit into shares that others hold and a reserve. The
// rates sum to the limit's and so do the caps, so that together they can
// never admit more than the whole. A leader partitions a rule's limit; an
// agent keeps its own share in one, and a daemon lends parts of that.
//
// It is not safe for concurrent use. Call Advance before anything else.
type Partition struct {
	Key   protocol.Key
	Limit allocator.Share
	// Permits is set when tokens are lent and come back, and are not spent.
	Permits bool
	Reserve tokens.Bucket
	// Pinned is the cap that the owner keeps out of the reserve: tokens that it
	// has set aside, or permits in use.
	Pinned int64

	lent    allocator.Share // the sum of the holders' booked shares
	holders []*holder
	index   map[*Member]*holder

	recalling   int // holders whose answer to a recall is awaited
	recallAfter time.Duration
	splitAt     time.Duration
	scarcity
	// stirred is set when a demand has doubled or halved since the last split.
	stirred bool
}

// holder is a member's part in one key.
type holder struct {
	key     protocol.Key
	member  *Member
	holding int   // the place in member.holdings
	place   int   // the place in Partition.holders
	link    *Link // the stream that last mentioned the key

	// granted is what the holder was last told. booked is the most that it may
	// have: it grows when a grant is sent, and shrinks only on the holder's word.
	granted, booked allocator.Share
	serial          uint64 // the last grant, until it is acknowledged
	capped          bool
	recalled        bool
	recallAfter     time.Duration
	claims          bool // its last report showed a share
	// void is set when the share belongs to a limit that has been replaced.
	void bool

	// level is the most that the holder had left to report at asOf.
	level int64
	asOf  time.Duration
	// behind is set when it has mentioned the key since, before seeing a grant.
	behind bool
	told   time.Duration // when it was last sent the key's level

	demand, cost int64
	stock        int64 // the last stock, which the next doubles
	target       allocator.Share
}

// free returns what belongs to the reserve. It is negative while holders have
// more than a lowered limit allows.
func (p *Partition) free() allocator.Share {
	return p.Limit.Minus(p.lent).Minus(allocator.Share{Cap: p.Pinned})
}

// Advance refills the reserve up to now.
func (p *Partition) Advance(now time.Duration) {
	free := p.free()
	if p.Permits {
		p.Reserve.Level = free.Cap
	}
	p.Reserve.Advance(now, tokens.ShareRefill(free.Rate), max(free.Cap, 0))
}

// Credit adds tokens to the reserve and returns those that did not fit.
func (p *Partition) Credit(amount int64) (excess int64) {
	room := max(p.free().Cap, 0)
	if p.Permits {
		p.Reserve.Level = p.free().Cap
		return 0
	}
	p.Reserve.Level += amount
	excess = max(p.Reserve.Level-room, 0)
	p.Reserve.Lower(room)
	return excess
}

// Until returns how long the reserve needs to hold cost.
func (p *Partition) Until(cost int64) time.Duration {
	free := p.free()
	if cost > free.Cap {
		return tokens.Forever
	}
	return p.Reserve.Until(cost, tokens.ShareRefill(free.Rate))
}

// Held returns the limit, or more while a cut has not reached the holders or
// permits beyond it are in use.
func (p *Partition) Held() allocator.Share {
	return p.Limit.AtLeast(p.lent.Plus(allocator.Share{Cap: p.Pinned}))
}

// Lent returns the sum of the holders' shares.
func (p *Partition) Lent() allocator.Share { return p.lent }

// Shared reports whether anybody has a share or demand.
func (p *Partition) Shared() bool { return len(p.holders) > 0 }

// Demand returns the holders' total demand and their largest typical cost.
func (p *Partition) Demand() (demand, cost int64) {
	for _, h := range p.holders {
		demand, cost = min(demand+h.demand, tokens.MaxShareRate), max(cost, h.cost)
	}
	return demand, cost
}

// Exposure returns the most that holders can have spent without reporting it,
// plus what they still hold.
func (p *Partition) Exposure(now time.Duration) int64 {
	var milli int64
	for _, h := range p.holders {
		milli = tokens.Add(milli, h.exposure(now))
	}
	return wholeTokens(milli)
}

// Exposure is counted in thousandths of a token, so that rounding up does not
// cost a token for each holder.
const (
	milliPerToken = 1000
	maxLevel      = int64(tokens.Forever) / milliPerToken
)

func wholeTokens(milli int64) int64 { return tokens.Add(milli, milliPerToken-1) / milliPerToken }

func (h *holder) exposure(now time.Duration) int64 {
	milli := min(max(h.level, -maxLevel), maxLevel) * milliPerToken
	if h.booked.Rate == 0 || h.booked.Cap == 0 {
		return max(milli, 0)
	}
	gain := func(span time.Duration) int64 {
		return tokens.Add(tokens.MulDiv(h.booked.Rate, int64(tokens.AtMost(max(span, 0))), tokens.PerSecond*int64(time.Second)/milliPerToken), 1)
	}
	since := h.asOf
	if heard := time.Duration(h.member.heard.Load()); heard > since && !h.behind {
		// It has reported since without mentioning this key, so it spent nothing.
		milli, since = min(tokens.Add(milli, gain(heard-since)), max(h.booked.Cap*milliPerToken, milli)), heard
	}
	return max(tokens.Add(milli, gain(now-since)), 0)
}

// Note takes a holder's usage. It returns how much of Spent the holder can
// really have spent, and the returned tokens that the reserve had no room for.
// A share that the partition does not know of is taken over if adopt is set,
// and otherwise withdrawn.
func (p *Partition) Note(now time.Duration, link *Link, report *protocol.Report, usage *protocol.Usage, adopt bool) (spent, excess int64) {
	h := p.index[link.member]
	if h != nil && !p.Permits {
		// Clocks differ, so allow a little more than the count says.
		exposure := wholeTokens(h.exposure(now))
		spent = min(usage.Spent, exposure+exposure/tokens.DriftDivisor+1)
		h.level, h.behind = h.level-spent, true
	}
	if report.Replay {
		return spent, 0
	}
	if h == nil {
		if usage.Held == (allocator.Share{}) && usage.Demand == 0 {
			return 0, 0
		}
		h = p.admit(now, link)
		claim := usage.Held.AtMost(p.free().AtLeast(allocator.Share{}))
		// Permits that outlived their lease are in use all the same.
		if adopt = adopt || p.Permits; adopt {
			claim = usage.Held.AtMost(p.Limit)
		}
		p.book(h, claim)
		h.granted, h.void = usage.Held, !adopt && usage.Held != allocator.Share{} || claim != usage.Held
		h.level = usage.Level
	} else if h.link != link {
		// Grants that were on the way are gone with the old stream.
		h.link, h.serial, h.capped, h.granted = link, 0, false, usage.Held
	}
	p.stirred = p.stirred || usage.Demand/2 > h.demand || usage.Demand < h.demand/2
	h.demand, h.cost, h.told = usage.Demand, max(usage.Cost, 1), now
	if h.claims = usage.Held != (allocator.Share{}); report.Grants >= h.serial {
		excess = p.acknowledge(now, h, report, usage)
	}
	if h.booked == (allocator.Share{}) && h.demand == 0 && h.serial == 0 && !h.void {
		p.drop(h)
	}
	return spent, excess
}

// acknowledge takes the word of a holder that has seen every grant.
func (p *Partition) acknowledge(now time.Duration, h *holder, report *protocol.Report, usage *protocol.Usage) (excess int64) {
	held := usage.Held
	if held.Rate == 0 && !p.Permits {
		held.Cap = min(held.Cap, usage.Level) // Stock does not refill.
	}
	most := wholeTokens(h.exposure(now))
	returned := min(usage.Returned, most)
	h.level, h.asOf = min(usage.Level, tokens.Add(most, h.booked.Cap)), report.Clock
	h.behind = false
	h.serial, h.granted = 0, h.granted.AtMost(held)
	if h.void {
		returned, h.void = 0, held != allocator.Share{} && (!p.Permits || h.granted != allocator.Share{})
	}
	// A daemon answers first, and again when its processes have.
	if h.recalled && (p.Permits || held.Cap <= h.granted.Cap) {
		h.recalled = false
		p.recalling--
	}
	p.book(h, h.booked.AtMost(held))
	return p.Credit(returned)
}

// admit adds a holder, unless the member has expired, which it cannot while it reports.
func (p *Partition) admit(now time.Duration, link *Link) *holder {
	h := &holder{key: p.Key, member: link.member, link: link, place: len(p.holders), asOf: now, cost: 1}
	if !h.member.add(h) {
		return nil
	}
	if p.index == nil {
		p.index = map[*Member]*holder{}
	}
	p.index[h.member], p.holders = h, append(p.holders, h)
	return h
}

func (p *Partition) book(h *holder, share allocator.Share) {
	p.lent, h.booked = p.lent.Minus(h.booked).Plus(share), share
	p.Credit(0)
}

func (p *Partition) drop(h *holder) {
	p.book(h, allocator.Share{})
	if h.recalled {
		p.recalling--
	}
	last := len(p.holders) - 1
	p.holders[h.place] = p.holders[last]
	p.holders[h.place].place = h.place
	p.holders[last] = nil
	p.holders = p.holders[:last]
	delete(p.index, h.member)
	h.member.remove(h)
}

// Evict takes back the share of a member whose lease has ended. It returns the
// tokens that must be counted as spent.
func (p *Partition) Evict(now time.Duration, member *Member) (lost int64) {
	h := p.index[member]
	if h == nil {
		return 0
	}
	if !p.Permits {
		lost = wholeTokens(h.exposure(now))
	}
	p.drop(h)
	return lost
}

// Dismiss forgets a closing member that has returned its share, and so will use
// no grant that is still on the way. A daemon that could not get everything
// back from its processes stays until its lease ends.
func (p *Partition) Dismiss(link *Link) {
	if h := p.index[link.member]; h != nil && !h.claims {
		p.drop(h)
	}
}

// Sweep forgets a share that the member's opening did not mention, and so does
// not have.
func (p *Partition) Sweep(link *Link) {
	if h := p.index[link.member]; h != nil && h.link != link {
		p.drop(h)
	}
}

// Void withdraws every share, at the next Split at the latest, and takes none
// of their tokens back.
func (p *Partition) Void() {
	for _, h := range p.holders {
		if h.booked != (allocator.Share{}) {
			h.void = true
			p.cut(h, allocator.Share{})
		}
	}
}

// Tell sends the key's level to the holders that have not had it since the
// given time.
func (p *Partition) Tell(now, since time.Duration, state func() protocol.State) {
	for _, h := range p.holders {
		if h.told < since && h.reachable() && h.link.Backlog() < protocol.MaxItems {
			h.told = now
			h.link.Tell(protocol.Level{Key: p.Key, State: state()})
		}
	}
}

// reachable reports whether a grant would get to the holder in order.
func (h *holder) reachable() bool { return h.link.opened.Load() && !h.link.ended.Load() }

// send is the only way in which a share changes hands. What the holder may
// have is booked before it is told, and stays booked until it answers: shares
// shrink before others grow.
func (p *Partition) send(h *holder, share allocator.Share, amount int64) {
	p.Reserve.Level -= amount
	h.level += amount
	// Tokens on the way may find the share full, and be spent on top of it.
	p.book(h, h.booked.Plus(allocator.Share{Cap: amount}).AtLeast(share))
	h.granted = share
	h.serial = max(h.serial, h.link.grant(protocol.Grant{Key: p.Key, Share: share, Tokens: amount, Capped: h.capped}), 1)
}

// cut lowers a share to at most share.
func (p *Partition) cut(h *holder, share allocator.Share) bool {
	share = share.AtMost(h.granted)
	if share == h.granted || !h.reachable() {
		return false
	}
	h.capped = h.capped && share.Cap > 0
	p.send(h, share, 0)
	return true
}

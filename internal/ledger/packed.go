package ledger

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/base/packing"
	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// longestIdle is the longest that a packed account goes without a look.
const longestIdle = 48 * time.Hour

// label begins a packed account. It has what a pass over all of them needs in
// order to leave most packed.
type label struct {
	// listed is set while the shelf or a round of checkpoints has the account's hash.
	listed bool
	// outdated is set while the account is filed.
	outdated bool
	inDebt   bool
	restored bool
	unused   bool
	// unusual is set if idleAt does not tell how low the key is.
	unusual bool
	// idleAt is when it may be the same as none, in steps of the wheel.
	idleAt int64
	// limit is a place in the shelf's list.
	limit  int
	recent activity
}

func (l *label) pack(p *packing.Packer) {
	active := l.recent.admitted|l.recent.refused != 0
	p.Flags(&l.listed, &l.outdated, &l.inDebt, &l.restored, &l.unused, &l.unusual, &active)
	packing.Int(p, &l.idleAt)
	packing.Int(p, &l.limit)
	if active {
		packing.Int(p, &l.recent.admitted)
		packing.Int(p, &l.recent.refused)
		packing.Int(p, &l.recent.second)
	}
}

func (l *label) idleTime() time.Duration { return time.Duration(l.idleAt) * schedule.Step }

func readLabel(value []byte) (l label) {
	packer := packing.Reader(value)
	l.pack(&packer)
	return l
}

// relabel writes a label over one that differs only in its flags, and so is as long.
func relabel(value []byte, l label) {
	packer := packing.Writer(value)
	l.pack(&packer)
}

// packable reports whether the account is only numbers, to which nothing points.
func (a *account) packable() bool {
	return a.shared == nil && !a.hasQueue() && !a.closed() && !a.onChanged && !a.onUnsaved && !a.evidence.holdsRefunds()
}

// inDebt goes by a restored account's record, since it may have no pool yet.
func (a *account) inDebt() bool {
	if a.restored {
		return a.evidence.snapshot.Level < 0
	}
	return a.pool.Level() < 0
}

// holdsRefunds reports whether the end of recovery has tokens to give back, which
// cannot wait until the key is next used. It may be called on nil.
func (e *evidence) holdsRefunds() bool { return e != nil && e.news != nil && e.news.refunded > 0 }

// pack writes what the label leaves out, or reads it. A field that is added to an
// account must be added here, or keep it from being packable.
func (a *account) pack(p *packing.Packer, limit *rules.Limit) {
	hasEvidence, hasExtra := a.evidence != nil, a.extra != nil
	hasPart := hasExtra && a.extra.part != nil
	hasPaid, hinted := a.paid != 0, hasExtra && a.extra.closure.hint.fullAt != 0
	p.Flags(&hasEvidence, &hasExtra, &hasPart, &hasPaid, &hinted)
	if hasPaid {
		packing.Int(p, &a.paid)
	}
	if !a.restored {
		a.pool.Pack(p, limit)
	}
	if hasEvidence {
		packing.Need(&a.evidence).pack(p, limit)
	}
	if hasExtra {
		extra := a.needExtra()
		packing.Int(p, &extra.pausedUntil)
		packing.Int(p, &extra.keepUntil)
		packing.Int(p, &extra.turns.next)
	}
	if hinted {
		hint := &a.extra.closure.hint
		packing.Near(p, &hint.level, limit.Burst)
		packing.Int(p, &hint.at)
		packing.Near(p, &hint.fullAt, hint.at)
	}
	if hasPart {
		packing.Need(&a.extra.part).pack(p)
	}
}

func (e *evidence) pack(p *packing.Packer, limit *rules.Limit) {
	hasRecord, hasNews, charged := e.snapshot != tokens.Snapshot{}, e.news != nil, e.since != 0
	p.Flags(&e.closed, &hasRecord, &hasNews, &charged)
	packing.Int(p, &e.term)
	packing.Int(p, &e.serial)
	packing.Int(p, &e.takenAt)
	if hasRecord {
		e.snapshot.Pack(p, limit)
	}
	if charged {
		packing.Int(p, &e.since)
	}
	if hasNews {
		n := packing.Need(&e.news)
		n.pool.Pack(p, limit)
		packing.Int(p, &n.owed)
		packing.Int(p, &n.withheld)
		packing.Int(p, &n.refundedAt)
		packing.Int(p, &n.pausedUntil)
	}
}

// trim lets go of an extra whose times have all passed.
func (a *account) trim(now time.Duration) {
	if e := a.extra; e != nil && max(e.pausedUntil, e.keepUntil, e.turns.next, e.closure.hint.fullAt) <= now {
		a.extra = nil
	}
}

// unpack opens a packed account.
func (l *Ledger) unpack(s *shard, f *shelf, name string, value []byte) *account {
	var label label
	packer := packing.Reader(value)
	label.pack(&packer)
	a, limit := s.take(f, name), f.limits.get(label.limit)
	a.unsaved, a.restored, a.unused, a.recent = label.listed, label.restored, label.unused, label.recent
	a.pack(&packer, limit)
	if a.restored {
		at := l.moment(s.restoredAt)
		a.pool.Fill(at, limit)
		a.evidence.derive(at, &a.pool)
	}
	return a
}

// limitList numbers the limits of a shelf's packed accounts. Its zero value is empty.
type limitList struct {
	entries []listedLimit
	places  map[rules.Limit]int
	free    []int
	// last is the place last used, which spares nearly every look in the map.
	last int
}

type listedLimit struct {
	limit *rules.Limit
	users int
}

func (l *limitList) get(place int) *rules.Limit { return l.entries[place].limit }

func (l *limitList) hasFast() bool {
	return slices.ContainsFunc(l.entries, func(e listedLimit) bool { return e.users > 0 && !protocol.Slow(e.limit) })
}

// add returns the place of a limit, which has one user more.
func (l *limitList) add(limit *rules.Limit) int {
	if len(l.entries) == 0 || l.entries[l.last].users == 0 || *l.get(l.last) != *limit {
		l.last = l.placeOf(limit)
	}
	l.entries[l.last].users++
	return l.last
}

func (l *limitList) placeOf(limit *rules.Limit) int {
	place, known := l.places[*limit]
	if known {
		return place
	}
	if l.places == nil {
		l.places = map[rules.Limit]int{}
	}
	if len(l.free) == 0 {
		l.free = append(l.free, len(l.entries))
		l.entries = append(l.entries, listedLimit{})
	}
	place, l.free = l.free[len(l.free)-1], l.free[:len(l.free)-1]
	l.entries[place].limit = new(*limit) // The original would keep its whole rule in memory.
	l.places[*limit] = place
	return place
}

func (l *limitList) remove(place int) {
	entry := &l.entries[place]
	entry.users--
	if entry.users == 0 {
		delete(l.places, *entry.limit)
		l.free = append(l.free, place)
	}
}

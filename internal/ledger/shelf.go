package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/base/packing"
	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// shelf holds one shard's accounts of one rule: those of its keys, or those of
// its hashed buckets.
//
// An account has two forms. Most are packed into a few dozen bytes, and are whole
// only from open to touch. One that has holders or waiting asks, or is too large
// to pack, is filed: it stays whole, in the index and on the shard's wheel.
type shelf struct {
	table  *table
	census *census
	shard  uint16
	hashed bool
	// widths has a bit for each width of hashed bucket that it has held.
	widths uint32

	filed  keyed.Index[account]
	packed keyed.Store
	limits limitList
	brief  briefKeys

	// unsaved lists the packed accounts that wait for a checkpoint, and lasts is
	// the longest that one of them needs to refill.
	unsaved []keyed.Hash
	lasts   time.Duration
	// idleAt is when a packed account may first be the same as none. No sweep
	// looks for it before restUntil.
	idleAt, restUntil time.Duration
}

// needShelf returns a table's shelf in a shard, for keys or for hashed buckets.
func (s *shard) needShelf(t *table, hashed bool) *shelf {
	place, census := &t.parts[s.index].own, &t.own
	if hashed {
		place, census = &t.parts[s.index].hashed, &t.hashed
	}
	if *place == nil {
		*place = &shelf{table: t, census: census, shard: s.index, hashed: hashed, idleAt: tokens.Forever, restUntil: tokens.LongAgo}
		(*place).filed.Init(1)
		s.shelves = append(s.shelves, *place)
	}
	return *place
}

// count notes that an account has been made, or dropped.
func (f *shelf) count(name string, change int64) {
	f.census.add(change)
	f.census.memory.Add(change * nameSurcharge(name))
	if change > 0 {
		f.census.admitted.Store(f.census.memory.Used())
	}
}

// put packs an account in place of its old value, if any. Its label says that it will
// be fresh after wait. It reports false if that takes too many bytes.
func (s *shard) put(now, wait time.Duration, a *account, limit *rules.Limit, oldValue []byte) bool {
	f := a.shelf
	var old label
	if oldValue != nil {
		old = readLabel(oldValue)
	}
	label := label{
		listed: old.listed || a.unsaved, inDebt: a.inDebt(), restored: a.restored, unused: a.unused,
		unusual: wait > longestIdle || a.paused(now) > 0,
		idleAt:  int64((now + min(wait, longestIdle)) / schedule.Step),
		limit:   f.limits.add(limit), recent: a.recent,
	}
	packer := packing.Writer(s.room[:])
	label.pack(&packer)
	a.pack(&packer, limit)
	if len(packer.Bytes()) > s.maxPacked {
		f.limits.remove(label.limit)
		return false
	}
	if oldValue != nil {
		f.limits.remove(old.limit)
	}
	if label.listed && !old.listed {
		f.list(a.Name(), wait)
	}
	f.idleAt = min(f.idleAt, label.idleTime())
	s.sweepAt = min(s.sweepAt, f.sweepAt())
	if len(packer.Bytes()) <= len(oldValue) {
		copy(oldValue, packer.Bytes())
		return true
	}
	before := f.packed.Bytes()
	f.packed.Put(a.Name(), packer.Bytes())
	f.census.memory.Add(f.packed.Bytes() - before)
	return true
}

// list has the next checkpoint take a packed account.
func (f *shelf) list(name string, lasts time.Duration) {
	f.unsaved = append(f.unsaved, keyed.HashOf(name))
	f.lasts = max(f.lasts, lasts)
}

// listPacked is list for an account that is not open.
func (f *shelf) listPacked(now time.Duration, name string, label label) {
	label.listed = true
	relabel(f.packed.Find(name), label)
	f.list(name, label.idleTime()-now)
}

// file keeps an account whole. Its packed form stays, outdated, since a checkpoint may look for it.
func (f *shelf) file(a *account) {
	a.SetName(a.Name())
	f.filed.Obtain(a.Name(), func() *account { return a })
	a.filed, a.restored = true, false
	if value := f.packed.Find(a.Name()); value != nil {
		label := readLabel(value)
		label.outdated = true
		relabel(value, label)
	}
}

// unfile undoes file, for an account that has been packed or is dropped.
func (f *shelf) unfile(a *account) {
	if a.filed {
		f.filed.Remove(a)
		a.setPrice(0)
	}
}

// drop forgets an account.
func (f *shelf) drop(a *account) {
	f.count(a.Name(), -1)
	value := f.packed.Find(a.Name())
	if value == nil {
		return
	}
	f.limits.remove(readLabel(value).limit)
	before := f.packed.Bytes()
	f.packed.Delete(a.Name())
	f.census.memory.Add(f.packed.Bytes() - before)
}

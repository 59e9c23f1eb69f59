package compiled

import (
	"hash/maphash"
	"math/bits"
	"slices"
)

// keysPerPage is the most keys that a table has for each page. An edit copies
// one page and the list of pages; at the most overrides, they cost about the same.
const keysPerPage = 256

// seed is one for the process, so that a key has the same page in every table.
var seed = maphash.MakeSeed()

// table is an immutable hash table of overrides by key. Unlike a copy of a map,
// an edited table shares all pages that the edit left alone, so that making and
// finding a change take time by its size and not by the table's.
type table[L any] struct {
	pages []page[L] // none, or a power of two
	keys  int
	tally
}

// page holds the keys whose hashes lead to it, by linear probing.
type page[L any] struct {
	slots []slot[L] // a power of two, at least half of them free
	*totals
}

type totals struct {
	keys int
	tally
}

type slot[L any] struct {
	hash     uint64
	override *Override[L]
}

// pageOf takes other bits of the hash than choose the slot.
func (t *table[L]) pageOf(hash uint64) int { return int(hash>>33) & (len(t.pages) - 1) }

func (t *table[L]) get(key string) *Override[L] {
	if t.keys == 0 {
		return nil
	}
	hash := maphash.String(seed, key)
	slots := t.pages[t.pageOf(hash)].slots
	mask := uint64(len(slots) - 1)
	for i := hash & mask; slots[i].override != nil; i = (i + 1) & mask {
		if slots[i].hash == hash && slots[i].override.Key == key {
			return slots[i].override
		}
	}
	return nil
}

func (t *table[L]) all() []*Override[L] {
	all := make([]*Override[L], 0, t.keys)
	for i := range t.pages {
		all = t.pages[i].appendTo(all)
	}
	return all
}

func (t *table[L]) with(e edit[L]) table[L] {
	gone := make(map[string]bool)
	for _, key := range e.remove {
		gone[key] = true
	}
	for _, o := range e.put {
		if t.get(o.Key) != nil {
			gone[o.Key] = true
		}
	}
	isGone := func(o *Override[L]) bool { return gone[o.Key] }
	if t.keys+len(e.put) >= len(t.pages)*keysPerPage {
		return newTable(append(slices.DeleteFunc(t.all(), isGone), e.put...))
	}

	added := t.byPage(e.put)
	for key := range gone {
		n := t.pageOf(maphash.String(seed, key))
		added[n] = slices.Clip(added[n]) // the page is rebuilt, even if it gains nothing
	}
	pages := slices.Clone(t.pages)
	for n, overrides := range added {
		kept := slices.DeleteFunc(pages[n].appendTo(nil), isGone)
		pages[n] = newPage(append(kept, overrides...))
	}
	return tableOf(pages)
}

// newTable leaves room for a quarter more keys, so that growing is rare.
func newTable[L any](overrides []*Override[L]) table[L] {
	room := len(overrides) + len(overrides)/4
	t := table[L]{pages: make([]page[L], 1<<bits.Len(uint(room/keysPerPage)))}
	byPage := t.byPage(overrides)
	for n := range t.pages {
		t.pages[n] = newPage(byPage[n])
	}
	return tableOf(t.pages)
}

func tableOf[L any](pages []page[L]) table[L] {
	t := table[L]{pages: pages}
	for i := range pages {
		t.keys += pages[i].keys
		t.add(pages[i].tally)
	}
	return t
}

func (t *table[L]) byPage(overrides []*Override[L]) map[int][]*Override[L] {
	byPage := make(map[int][]*Override[L])
	for _, o := range overrides {
		n := t.pageOf(maphash.String(seed, o.Key))
		byPage[n] = append(byPage[n], o)
	}
	return byPage
}

// changedKeys skips the pages that the two tables share.
func (t *table[L]) changedKeys(before *table[L]) []string {
	shared := func(n int) bool {
		return len(t.pages) == len(before.pages) && t.pages[n].totals == before.pages[n].totals
	}
	var keys []string
	for n := range t.pages {
		if shared(n) {
			continue
		}
		for _, o := range t.pages[n].appendTo(nil) {
			if !o.Equal(before.get(o.Key)) {
				keys = append(keys, o.Key)
			}
		}
	}
	for n := range before.pages {
		if shared(n) {
			continue
		}
		for _, o := range before.pages[n].appendTo(nil) {
			if t.get(o.Key) == nil {
				keys = append(keys, o.Key)
			}
		}
	}
	slices.Sort(keys)
	return keys
}

func newPage[L any](overrides []*Override[L]) page[L] {
	p := page[L]{
		slots:  make([]slot[L], 2<<bits.Len(uint(len(overrides)))),
		totals: &totals{keys: len(overrides)},
	}
	mask := uint64(len(p.slots) - 1)
	for _, o := range overrides {
		hash := maphash.String(seed, o.Key)
		i := hash & mask
		for p.slots[i].override != nil {
			i = (i + 1) & mask
		}
		p.slots[i] = slot[L]{hash, o}
		p.add(o.tally())
	}
	return p
}

func (p *page[L]) appendTo(overrides []*Override[L]) []*Override[L] {
	for _, s := range p.slots {
		if s.override != nil {
			overrides = append(overrides, s.override)
		}
	}
	return overrides
}

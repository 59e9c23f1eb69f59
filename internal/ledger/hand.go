package ledger

import (
	"slices"

	"github.com/ration-limiter/ration/internal/tokens"
)

// This file is how an account is taken in hand, and put away again.

// whole returns an account that is filed or in hand, or nil.
func (s *shard) whole(f *shelf, name string) *account {
	for _, a := range s.inHand {
		if a.shelf == f && a.Name() == name {
			return a
		}
	}
	return f.filed.Find(name)
}

func (s *shard) has(f *shelf, name string) bool {
	return f != nil && (s.whole(f, name) != nil || f.packed.Find(name) != nil)
}

// find opens an account as it was left, or returns nil. The shelf may be nil.
func (l *Ledger) find(s *shard, f *shelf, name string) *account {
	if f == nil {
		return nil
	}
	if a := s.whole(f, name); a != nil {
		if !a.filed {
			a.opens++
		}
		return a
	}
	if value := f.packed.Find(name); value != nil {
		return l.unpack(s, f, name, value)
	}
	return nil
}

// peek shows an account to a visitor that changes nothing, if there is one.
func (l *Ledger) peek(at tokens.Moment, s *shard, f *shelf, name string, visit func(*account)) {
	a := l.find(s, f, name)
	if a == nil {
		return
	}
	l.update(at, a)
	visit(a)
	s.discard(a)
}

// discard ends a use of an account that has nothing to be put away.
func (s *shard) discard(a *account) {
	if !a.filed && s.letGo(a) {
		s.release(a)
	}
}

// take returns an empty account, in hand. It has only borrowed its name.
func (s *shard) take(f *shelf, name string) *account {
	a := s.spare
	if a == nil {
		a = s.slab.take()
	}
	s.spare = nil
	a.BorrowName(name)
	a.table, a.shelf, a.shard, a.hashed, a.opens = f.table, f, f.shard, f.hashed, 1
	s.inHand = append(s.inHand, a)
	return a
}

// letGo ends one use of an account in hand, and reports whether it was the last.
func (s *shard) letGo(a *account) bool {
	a.opens--
	if a.opens > 0 {
		return false
	}
	i := slices.Index(s.inHand, a)
	s.inHand = slices.Delete(s.inHand, i, i+1)
	return true
}

// release lets another key use an account's memory. The spare saves the slab from
// making and dropping a block for each call.
func (s *shard) release(a *account) {
	a.shelf.unfile(a)
	if s.spare != nil {
		s.slab.release(a)
		return
	}
	*a = account{filing: filing{block: a.block}}
	s.spare = a
}

// touch puts an account away, and lists the work that its change leaves behind.
func (s *shard) touch(at tokens.Moment, a *account) {
	a.guardAllowances(at)
	a.unsaved = a.unsaved && s.stores
	if a.overgrown() && a.shared == nil {
		a.pool.Coarsen()
	}
	if !a.filed {
		if !s.letGo(a) || s.pack(at, a) {
			return
		}
		a.shelf.file(a)
		s.idle.Add(at.Now, a.untilLook(at), a)
	}
	a.setPrice(a.wholeBytes())
	if a.shared != nil {
		s.listChanged(a)
	}
	s.listUnsaved(a)
}

func (s *shard) listChanged(a *account) {
	if !a.onChanged {
		a.onChanged = true
		s.changed = append(s.changed, a)
	}
}

// pack reports whether it could pack an account, and if so releases it.
func (s *shard) pack(at tokens.Moment, a *account) bool {
	if !a.packable() {
		return false
	}
	a.trim(at.Now)
	if !s.put(at.Now, a.untilFresh(at), a, a.limit(), a.shelf.packed.Find(a.Name())) {
		return false
	}
	s.release(a)
	return true
}

func (s *shard) listUnsaved(a *account) {
	a.unsaved = a.unsaved && s.stores
	if a.unsaved && !a.onUnsaved {
		a.onUnsaved = true
		s.unsaved = append(s.unsaved, a)
	}
}

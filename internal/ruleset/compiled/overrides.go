package compiled

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/rulespec"
)

// Overrides are those of one rule. The zero value has none, and none changes.
type Overrides[L any] struct {
	exact    table[L]
	patterns patternList[L]
}

// Match returns the override of this very key, else the first pattern that
// matches it, else nil.
func (s *Overrides[L]) Match(key string) (o *Override[L], exact bool) {
	if o := s.exact.get(key); o != nil {
		return o, true
	}
	if i, ok := s.patterns.index.first(key); ok {
		return s.patterns.ordered[i], false
	}
	return nil, false
}

// Get returns the override that is written with this key or pattern, or nil.
func (s *Overrides[L]) Get(key string) *Override[L] {
	if rulespec.IsPattern(key) {
		return s.patterns.byKey[key]
	}
	return s.exact.get(key)
}

// Count includes the overrides that wait for another to end.
func (s *Overrides[L]) Count() int { return s.exact.count + s.patterns.count }

// Exact returns the overrides that are no patterns, in no order.
func (s *Overrides[L]) Exact() []*Override[L] { return s.exact.all() }

// Patterns returns the patterns in the order in which they are tried, for reading only.
func (s *Overrides[L]) Patterns() []*Override[L] { return s.patterns.ordered }

// FirstEnd returns when the first override expires, or the zero time.
func (s *Overrides[L]) FirstEnd() time.Time {
	both := s.exact.tally
	both.add(s.patterns.tally)
	return both.firstEnd
}

// Ended returns the overrides that have expired by now.
func (s *Overrides[L]) Ended(now time.Time) []*Override[L] {
	if !rulespec.Ended(s.FirstEnd(), now) {
		return nil
	}
	var candidates []*Override[L]
	if rulespec.Ended(s.patterns.firstEnd, now) {
		candidates = slices.Clone(s.patterns.ordered)
	}
	for i := range s.exact.pages {
		if page := &s.exact.pages[i]; rulespec.Ended(page.firstEnd, now) {
			candidates = page.appendTo(candidates)
		}
	}
	return slices.DeleteFunc(candidates, func(o *Override[L]) bool { return !rulespec.Ended(o.Expires, now) })
}

// ChangedKeys returns the exact keys whose overrides are not as before, in order.
func (s *Overrides[L]) ChangedKeys(before *Overrides[L]) []string {
	return s.exact.changedKeys(&before.exact)
}

// With returns the overrides without the keys in remove, and then with those in
// put, which names no key twice. A pattern that is replaced keeps its place. New
// patterns go first, in the order given, so that they take effect.
func (s *Overrides[L]) With(put []*Override[L], remove []string) Overrides[L] {
	var exact, patterns edit[L]
	editOf := func(key string) *edit[L] {
		if rulespec.IsPattern(key) {
			return &patterns
		}
		return &exact
	}
	for _, key := range remove {
		e := editOf(key)
		e.remove = append(e.remove, key)
	}
	for _, o := range put {
		e := editOf(o.Key)
		e.put = append(e.put, o)
	}
	next := *s
	if !exact.empty() {
		next.exact = s.exact.with(exact)
	}
	if !patterns.empty() {
		next.patterns = s.patterns.with(patterns)
	}
	return next
}

type edit[L any] struct {
	put    []*Override[L]
	remove []string
}

func (e *edit[L]) empty() bool { return len(e.put)+len(e.remove) == 0 }

// patternList holds the overrides that are patterns.
type patternList[L any] struct {
	index   patternIndex
	ordered []*Override[L]
	byKey   map[string]*Override[L]
	hashes  []byte // in order, since the order of patterns matters
	tally
}

func (p *patternList[L]) with(e edit[L]) patternList[L] {
	next := patternList[L]{byKey: make(map[string]*Override[L], len(p.byKey)+len(e.put))}
	maps.Copy(next.byKey, p.byKey)
	for _, key := range e.remove {
		delete(next.byKey, key)
	}
	var added, kept []string
	for _, o := range p.ordered {
		if next.byKey[o.Key] != nil {
			kept = append(kept, o.Key)
		}
	}
	for _, o := range e.put {
		if next.byKey[o.Key] == nil {
			added = append(added, o.Key)
		}
		next.byKey[o.Key] = o
	}
	keys := slices.Concat(added, kept)
	for _, key := range keys {
		o := next.byKey[key]
		t := o.tally()
		next.add(t)
		next.ordered = append(next.ordered, o)
		next.hashes = binary.BigEndian.AppendUint64(next.hashes, t.hash)
	}
	next.index = indexPatterns(keys)
	return next
}

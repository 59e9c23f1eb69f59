package compiled

import (
	"slices"
	"strings"
)

// patternIndex finds the first of many patterns that a text matches. It tries
// only those whose part before the first * starts the text.
type patternIndex struct {
	byPrefix      map[string][]indexedPattern
	prefixLengths []int // ascending
}

type indexedPattern struct {
	position int
	middles  string // the texts between stars, each with the star that ends it
	suffix   string
}

func indexPatterns(patterns []string) patternIndex {
	if len(patterns) == 0 {
		return patternIndex{}
	}
	index := patternIndex{byPrefix: make(map[string][]indexedPattern)}
	for position, pattern := range patterns {
		first, last := strings.Index(pattern, "*"), strings.LastIndex(pattern, "*")
		prefix := pattern[:first]
		index.byPrefix[prefix] = append(index.byPrefix[prefix], indexedPattern{position, pattern[first+1 : last+1], pattern[last+1:]})
		index.prefixLengths = append(index.prefixLengths, len(prefix))
	}
	slices.Sort(index.prefixLengths)
	index.prefixLengths = slices.Compact(index.prefixLengths)
	return index
}

// first returns the position of the first pattern that text matches.
func (x *patternIndex) first(text string) (position int, found bool) {
	for _, length := range x.prefixLengths {
		if length > len(text) {
			break
		}
		candidates := x.byPrefix[text[:length]]
		for i := range candidates {
			if found && candidates[i].position > position {
				break
			}
			if candidates[i].matches(text[length:]) {
				position, found = candidates[i].position, true
				break
			}
		}
	}
	return position, found
}

func (p *indexedPattern) matches(afterPrefix string) bool {
	rest, ok := strings.CutSuffix(afterPrefix, p.suffix)
	for middles := p.middles; ok && middles != ""; {
		var middle string
		middle, middles, _ = strings.Cut(middles, "*")
		_, rest, ok = strings.Cut(rest, middle)
	}
	return ok
}

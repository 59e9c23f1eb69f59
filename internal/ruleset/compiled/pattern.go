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
	middles  []string // the texts between stars
	suffix   string
}

func indexPatterns(patterns []string) patternIndex {
	if len(patterns) == 0 {
		return patternIndex{}
	}
	index := patternIndex{byPrefix: make(map[string][]indexedPattern)}
	for position, pattern := range patterns {
		parts := strings.Split(pattern, "*")
		prefix, last := parts[0], len(parts)-1
		index.byPrefix[prefix] = append(index.byPrefix[prefix], indexedPattern{position, parts[1:last], parts[last]})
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
	for i := 0; ok && i < len(p.middles); i++ {
		_, rest, ok = strings.Cut(rest, p.middles[i])
	}
	return ok
}

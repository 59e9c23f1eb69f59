// Package draw has the generators that property tests share.
package draw

import "pgregory.net/rapid"

// UpTo draws from every order of magnitude, and from the ends.
func UpTo(least, most int64) *rapid.Generator[int64] {
	return rapid.Custom(func(t *rapid.T) int64 {
		return max(least, rapid.Int64Range(0, most).Draw(t, "n"), most>>rapid.IntRange(0, 100).Draw(t, "shift"))
	})
}

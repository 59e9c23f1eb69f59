package rules_test

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkMatch asks for 1,024 keys in turn, which have an override or none.
func BenchmarkMatch(b *testing.B) {
	for _, overrides := range []int{0, 4, 1000, 240_000} {
		var text strings.Builder
		text.WriteString("rules:\n- name: a\n  limit: 1/s\n  overrides:\n")
		for i := range overrides {
			fmt.Fprintf(&text, "  - {key: tenant-%d, limit: 2/s}\n", i)
		}
		rule := parse(b, text.String()).Get("a")
		for _, prefix := range []string{"tenant", "other"} {
			var keys [1024]string
			for i := range keys {
				keys[i] = fmt.Sprint(prefix, "-", i*233%max(overrides, 1))
			}
			b.Run(fmt.Sprint(overrides, "/", prefix), func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					rule.Match(keys[i%len(keys)])
				}
			})
		}
	}
}

package yamltree

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"
)

func countNodes(node *yaml.Node) int {
	count := 1
	for _, child := range node.Content {
		count += countNodes(child)
	}
	return count
}

func TestNoTextHasMoreNodesThanWereCounted(t *testing.T) {
	piece := rapid.SampledFrom([]string{
		"a", `"a"`, "'", " ", "  ", "\t", "\n", "\r", "\u0085", "\u2028", ",", ":", ": ", "?", "? ", "-", "- ",
		"[", "]", "{", "}", "[]", "{}", "&a ", "*a", "!a ", "|", "#",
	})
	wrappings := [][2]string{{"", ""}, {"[", "]"}, {"{", "}"}, {"- ", ""}, {"a:\n", ""}}
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			unit := strings.Join(rapid.SliceOfN(piece, 1, 6).Draw(t, "unit"), "")
			for _, around := range wrappings {
				text := []byte(around[0] + strings.Repeat(unit, 8) + around[1])
				if root, _ := onlyDocument(text); root != nil {
					require.LessOrEqual(t, countNodes(root), mostNodes(text), "%q", text)
				}
			}
		}
	})
}

package report

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPublishReplacesOnlyItsOwnTable(t *testing.T) {
	out := Output{Docs: t.TempDir()}
	path := filepath.Join(out.Docs, "page.md")
	require.NoError(t, os.WriteFile(path, []byte("a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\nkept\n<!-- end -->\n"), 0o600))

	require.NoError(t, out.Publish("page.md", "one", Table{{"Cost"}, {"$1"}}))
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "a\n<!-- one -->\n| Cost |\n|---|\n| $1 |\n<!-- end -->\nb\n<!-- two -->\nkept\n<!-- end -->\n", string(text))

	require.ErrorContains(t, out.Publish("page.md", "three", Table{{"a"}, {"b"}}), "no place")
}

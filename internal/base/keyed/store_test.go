package keyed_test

import (
	"bytes"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/internal/base/keyed"
)

func TestAStoreIsAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var store keyed.Store
		model := map[string][]byte{}
		put := func(name string, length int) {
			model[name] = bytes.Repeat([]byte{byte(length)}, length)
			store.Put(name, model[name])
		}
		remove := func(name string) {
			delete(model, name)
			store.Delete(name)
		}
		padding := strings.Repeat("x", rapid.SampledFrom([]int{0, 12, 1000}).Draw(t, "padding"))
		for range 8 {
			from, length := rapid.IntRange(0, 100).Draw(t, "from"), rapid.IntRange(0, keyed.MaxValue).Draw(t, "length")
			for i := range rapid.IntRange(0, 100).Draw(t, "count") {
				put(padding+strconv.Itoa(from+i), length)
			}
			put("", length)
			remove(padding + strconv.Itoa(from))

			every, expected, visited := rapid.IntRange(1, 4).Draw(t, "every"), len(model), 0
			store.Each(func(name string, value []byte) {
				require.True(t, bytes.HasPrefix(value, model[name]))
				visited++
				switch visited % (every + 2) {
				case 0:
					remove(name)
				case 1:
					put(name, min(len(model[name])+30, keyed.MaxValue))
				}
			})
			require.Equal(t, expected, visited)
			require.Equal(t, len(model), store.Len())
		}
		for name, value := range model {
			require.True(t, bytes.HasPrefix(store.Find(name), value))
			var found []string
			store.WithHash(keyed.HashOf(name), func(name string, _ []byte) { found = append(found, name) })
			require.Contains(t, found, name)
			remove(name)
			require.Nil(t, store.Find(name))
		}
		require.Zero(t, store.Bytes())
	})
}

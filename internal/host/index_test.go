package host

import (
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// lookalikes returns keys of every short length that differ in one byte.
func lookalikes() (keys []string) {
	for length := range 26 {
		same := strings.Repeat("\x00", length)
		keys = append(keys, same)
		for i := range length {
			keys = append(keys, same[:i]+"x"+same[i+1:])
		}
	}
	return keys
}

func TestTheIndexBehavesAsAMap(t *testing.T) {
	keys := lookalikes()
	rapid.Check(t, func(t *rapid.T) {
		var x index
		x.init()
		x.salt = [2]uint64{rapid.Uint64().Draw(t, "salt"), rapid.Uint64().Draw(t, "salt")} // Small ones collide.
		model := map[string]*entry{}
		some := func(t *rapid.T) []string {
			from := rapid.IntRange(0, len(keys)).Draw(t, "from")
			return keys[from:rapid.IntRange(from, len(keys)).Draw(t, "to")]
		}
		for range 6 {
			for _, key := range some(t) {
				fresh := &entry{key: key}
				if model[key] == nil {
					require.Nil(t, x.obtain(key, func() *entry { return nil }))
					model[key] = fresh
				}
				require.Same(t, model[key], x.obtain(key, func() *entry { return fresh }))
			}
			for _, key := range some(t) {
				if model[key] != nil {
					x.remove(model[key])
					delete(model, key)
				}
			}
			for _, key := range keys {
				found, _, _ := x.find(key)
				require.Same(t, model[key], found, "key %q", key)
			}
		}
	})
}

func TestTheIndexKeepsAnEntryThroughChurnAndShrinksAfterIt(t *testing.T) {
	var x index
	x.init()
	add := func(key string) *entry { return x.obtain(key, func() *entry { return &entry{key: key} }) }
	kept := add("kept")
	var churners sync.WaitGroup
	for churner := range 4 {
		churners.Go(func() {
			var mine []*entry
			for i := range 2000 {
				mine = append(mine, add(strconv.Itoa(4*i+churner)))
				found, _, _ := x.find("kept")
				assert.True(t, found == nil || found == kept)
			}
			for _, e := range mine {
				x.remove(e)
				assert.Same(t, kept, add("kept"))
			}
		})
	}
	churners.Wait()
	for i := range x.shards {
		require.Len(t, *x.shards[i].slots.Load(), minSlots)
	}
}

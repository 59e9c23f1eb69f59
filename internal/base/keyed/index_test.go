package keyed

import (
	"encoding/binary"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type item struct{ Key }

func newItem(name string) *item {
	it := &item{}
	it.SetName(name)
	return it
}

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
		var x Index[item]
		x.Init(4)
		x.salt = [2]uint64{rapid.Uint64().Draw(t, "salt"), rapid.Uint64().Draw(t, "salt")} // Small ones collide.
		model := map[string]*item{}
		some := func(t *rapid.T) []string {
			from := rapid.IntRange(0, len(keys)).Draw(t, "from")
			return keys[from:rapid.IntRange(from, len(keys)).Draw(t, "to")]
		}
		for range 6 {
			for _, key := range some(t) {
				fresh := newItem(key)
				if model[key] == nil {
					require.Nil(t, x.Obtain(key, func() *item { return nil }))
					model[key] = fresh
				}
				require.Same(t, model[key], x.Obtain(key, func() *item { return fresh }))
			}
			for _, key := range some(t) {
				if model[key] != nil {
					x.Remove(model[key])
					delete(model, key)
				}
			}
			for _, key := range keys {
				require.Same(t, model[key], x.Find(key), "key %q", key)
			}
		}
	})
}

func TestTheIndexKeepsAnEntryThroughChurnAndShrinksAfterIt(t *testing.T) {
	var x Index[item]
	x.Init(4)
	add := func(key string) *item { return x.Obtain(key, func() *item { return newItem(key) }) }
	kept := add("kept")
	var churners sync.WaitGroup
	for churner := range 4 {
		churners.Go(func() {
			var mine []*item
			for i := range 2000 {
				mine = append(mine, add(strconv.Itoa(4*i+churner)))
				assert.Same(t, kept, x.Find("kept"))
			}
			for _, e := range mine {
				x.Remove(e)
				assert.Same(t, kept, add("kept"))
			}
		})
	}
	churners.Wait()
	for i := range x.parts {
		require.Len(t, *x.parts[i].buckets.Load(), 1)
	}
}

func TestKeysThatAllCollideAreStillFound(t *testing.T) {
	var x Index[item]
	x.Init(4)
	x.salt[0] = binary.LittleEndian.Uint64([]byte("the same")) // The hash is then that of the length.
	items := make([]*item, 1000)
	for i := range items {
		name := "the same" + strconv.Itoa(1000+i)
		items[i] = x.Obtain(name, func() *item { return newItem(name) })
	}
	for _, it := range items {
		require.Same(t, it, x.Find(it.Name()))
		x.Remove(it)
		require.Nil(t, x.Find(it.Name()))
	}
}

package rules_test

import (
	"fmt"
	"runtime/metrics"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/ration-limiter/ration/internal/yamltree"
	"github.com/ration-limiter/ration/rules"
)

// The caps on one Parse. Memory counts all that is allocated, also what is
// soon freed. The time is there to end a run that would take many minutes.
const (
	spareBytes   = 16 << 20
	bytesPerByte = 130
	// A text that is not YAML is parsed again to find the line at fault.
	mostParses   = 4
	longestParse = time.Minute
	longestTail  = 2 << 20
	seedBytes    = 128 << 10
)

// FuzzParseCost parses a head and then a unit many times over, each with its
// number in place of any N. A short input so stands for a large file.
func FuzzParseCost(f *testing.F) {
	f.Add("rules:\n", "- "+strings.Repeat("? ", 200)+"\n", uint32(5000))
	f.Add("rules:\r", "- "+strings.Repeat("? ", 50)+"\r", uint32(20_000))
	padded := "rules:\n- {name: a, limit: &padded '1/s" + strings.Repeat(" ", 4_000_000) + "'}\n"
	f.Add(padded, "- {name: rN, limit: *padded}\n", uint32(40_000))
	f.Add("", "%TAG !aN! a\n", uint32(150_000))
	longTag := "%TAG ! tag:" + strings.Repeat("a", 200_000) + "\n---\n"
	for _, seed := range [][2]string{
		{"rules:\n", "-\t" + strings.Repeat("-\t", 50) + "\n"},
		{"rules: [", "?,"},
		{"rules: {", "a,"},
		{"rules: [", "{a: b},        "},
		{"rules: [", "["},
		{"rules:\n", "#\n #\n\n"},
		{`{"rules": [`, `{"name": "rN", "limit": "1/s"},`},
		{"rules: [[", "[a, b],          "},
		{longTag, "- !a a\n"},
		{"rules:\n- {name: a, limit: 1/s, overrides: &list [" + strings.Repeat("{key: k},", 1000) + "]}\n", "- {name: rN, overrides: *list}\n"},
		{"rules:\n- name: a\n  limit: 1/s\n  overrides:\n", "  - {key: 'N" + strings.Repeat("*", 1000) + "', limit: 1/s}\n"},
		{"rules:\n- name: a\n  concurrency: 1\n  overrides:\n", "  - {key: kN, concurrency: N}\n"},
		{"rules:\n", "- {name: rN, limit: unlimited, envoy: {domain: dN, descriptor: [{key: a, value: 'a*'}, {key: b}]}}\n"},
	} {
		f.Add(seed[0], seed[1], uint32(seedBytes/len(seed[1])))
	}
	f.Fuzz(func(t *testing.T, head, unit string, times uint32) {
		text := []byte(head)
		for i := 0; i < int(times) && unit != "" && len(text)-len(head) < longestTail; i++ {
			text = append(text, strings.ReplaceAll(unit, "N", strconv.Itoa(i))...)
		}
		var root *yaml.Node
		underCaps(t, mostParses*len(text), func() { root, _ = yamltree.Read(text, rules.MaxBytes) })
		var err error
		size := max(len(text), expandedSize(root))
		used := underCaps(t, mostParses*size, func() { _, err = rules.Parse(text) })
		if err == nil || !strings.Contains(err.Error(), "not valid YAML") {
			require.LessOrEqual(t, used, memoryFor(size), "bytes allocated for a text of %d", size)
		}
	})
}

// expandedSize is about the length of a tree's text with its aliases written out.
func expandedSize(node *yaml.Node) int {
	if node == nil {
		return 0
	}
	node = yamltree.Resolve(node)
	size := len(node.Value) + len(": ")
	for _, child := range node.Content {
		size += expandedSize(child)
	}
	return size
}

func memoryFor(size int) uint64 { return uint64(spareBytes + bytesPerByte*size) }

// underCaps returns the bytes that work allocates. It ends the process if work
// goes far past a cap, since nothing else can stop it.
func underCaps(t *testing.T, size int, work func()) uint64 {
	most := memoryFor(size)
	before, start := allocated(), time.Now()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		select {
		case <-done:
			require.LessOrEqual(t, allocated()-before, most, "bytes allocated for a text of %d", size)
			return allocated() - before
		case <-time.After(10 * time.Millisecond):
		}
		if allocated()-before > 2*most || time.Since(start) > longestParse {
			panic(fmt.Sprintf("a text of %d bytes has taken %d bytes and %s", size, allocated()-before, time.Since(start)))
		}
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

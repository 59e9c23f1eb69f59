package main

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/sim"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

func TestSummaryFailsWhenThePromiseIsBroken(t *testing.T) {
	admitted := []offer.Call{{Arrival: sim.Arrival{Cost: 1}, Allowed: true}}
	assert.NoError(t, summarize(io.Discard, slices.Repeat(admitted, burst)))
	assert.ErrorContains(t, summarize(io.Discard, slices.Repeat(admitted, burst+1)), "the limit was broken")
	assert.ErrorContains(t, summarize(io.Discard, []offer.Call{{Err: errors.New("gone")}}), "a call failed")
}

func TestScreens(t *testing.T) {
	for _, s := range scenes() {
		f := frame{at: time.Second, title: s.title, leader: "being elected (replica-1 was killed)"}
		f.count([]offer.Call{{Allowed: true}, {}, {Returned: 2 * time.Second}})
		f.hosts[1].demand = 10 * limit

		var plain, drawn strings.Builder
		require.NoError(t, (&lines{out: &plain}).draw(f))
		assert.Contains(t, plain.String(), "host-1    2/   ?/   1")
		assert.NotContains(t, plain.String(), "\x1b")

		require.NoError(t, (&panel{out: &drawn}).draw(f))
		for line := range strings.SplitSeq(drawn.String(), "\x1b[K\n") {
			assert.Less(t, utf8.RuneCountInString(line), panelWidth, "a line that wraps breaks the redrawing")
		}
	}
}

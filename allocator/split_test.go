package allocator_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/testkit/draw"
	"github.com/ration-limiter/ration/internal/tokens"
)

func ExampleSplit() {
	const perSecond = allocator.PerSecond
	limit := allocator.Share{Rate: 1000 * perSecond, Cap: 1000}
	claims := []allocator.Claim{{Demand: 100 * perSecond, Cost: 1}, {Demand: 800 * perSecond, Cost: 1}, {Demand: 5000 * perSecond, Cost: 1}}
	targets := make([]allocator.Target, len(claims))
	allocator.Split(allocator.Supply{Limit: limit, Room: limit, Interval: 100 * time.Millisecond, MayIdle: 1000}, claims, targets)
	for _, target := range targets {
		fmt.Printf("%d/s, held back: %v\n", target.Share.Rate/perSecond, target.HeldBack)
	}
	// Output:
	// 100/s, held back: false
	// 450/s, held back: true
	// 450/s, held back: true
}

func TestTargetsFitTheRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rates := draw.UpTo(0, tokens.MaxShareRate)
		room := allocator.Share{Rate: rates.Draw(t, "rate"), Cap: draw.UpTo(0, 1e15).Draw(t, "cap")}
		supply := allocator.Supply{
			Limit: room, Room: room, Interval: 100 * time.Millisecond, Others: rates.Draw(t, "others"),
			MayIdle: draw.UpTo(0, tokens.MaxCount).Draw(t, "may idle"), Short: rapid.Bool().Draw(t, "short"),
		}
		claims := rapid.SliceOf(rapid.Custom(func(t *rapid.T) allocator.Claim {
			return allocator.Claim{Demand: rates.Draw(t, "demand"), Cost: draw.UpTo(1, 1e6).Draw(t, "cost"), Weight: rapid.Int64Range(0, 5).Draw(t, "weight")}
		})).Draw(t, "claims")
		targets := make([]allocator.Target, len(claims))
		total := allocator.Share{Rate: allocator.Split(supply, claims, targets)}
		for _, target := range targets {
			total = total.Plus(target.Share)
		}
		require.Equal(t, total, total.AtMost(room))
	})
}

package agent_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
)

const benchRules = `rules:
  - {name: fast, limit: 1000000000/s}
  - {name: other, limit: 1000000000/s}
  - {name: tight, limit: 1000/s}
  - {name: optimistic, limit: 1000/s, mode: optimistic}
  - {name: pool, concurrency: 1000}
`

func benchAgent(b *testing.B) *agent.Agent {
	b.Helper()
	a, err := agent.Local(benchRules)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, a.Close()) })
	b.ReportAllocs()
	return a
}

// BenchmarkVerbs times the local path of each verb on a busy key. A verb that
// needs another to undo it is timed as the pair.
func BenchmarkVerbs(b *testing.B) {
	ctx := context.Background()
	type fixture struct {
		a                 *agent.Agent
		fast, tight, pool *agent.Limiter
	}
	for _, verb := range []struct {
		name string
		call func(*fixture) error
	}{
		{"Allow", func(f *fixture) error { _, err := f.fast.Allow(ctx, "key"); return err }},
		{"AllowWithoutKeptLimiter", func(f *fixture) error { _, err := f.a.Limiter("fast").Allow(ctx, "key"); return err }},
		{"AllowRefused", func(f *fixture) error { _, err := f.tight.Allow(ctx, "key"); return err }},
		{"Wait", func(f *fixture) error { return f.fast.Wait(ctx, "key") }},
		{"Peek", func(f *fixture) error { _, err := f.fast.Peek(ctx, "key"); return err }},
		{"Charge", func(f *fixture) error { return f.fast.Charge(ctx, "key", 1) }},
		{"Pause", func(f *fixture) error { return f.fast.Pause(ctx, "key", 0) }},
		{"AllowAllOfTwo", func(f *fixture) error {
			_, err := f.a.AllowAll(ctx, agent.Check{Rule: "fast", Key: "key", Cost: 1}, agent.Check{Rule: "other", Key: "key", Cost: 1})
			return err
		}},
		{"AllowAndRefund", func(f *fixture) error {
			if _, err := f.fast.AllowN(ctx, "key", 2); err != nil {
				return err
			}
			return f.fast.Refund(ctx, "key", 1)
		}},
		{"ReserveAndSettle", func(f *fixture) error {
			r, err := f.fast.Reserve(ctx, "key", 10)
			if err != nil {
				return err
			}
			return r.Settle(7)
		}},
		{"AcquireAndRelease", func(f *fixture) error {
			p, err := f.pool.Acquire(ctx, "key")
			p.Release()
			return err
		}},
	} {
		b.Run(verb.name, func(b *testing.B) {
			a := benchAgent(b)
			f := &fixture{a, a.Limiter("fast"), a.Limiter("tight"), a.Limiter("pool")}
			for range 10_000 {
				require.NoError(b, f.fast.Wait(ctx, "key"))
			}
			for b.Loop() {
				if err := verb.call(f); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkAllowFromEveryCore(b *testing.B) {
	fast := benchAgent(b).Limiter("fast")
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := fast.Allow(context.Background(), "key"); err != nil {
				b.Error(err)
			}
		}
	})
}

func BenchmarkManyKeys(b *testing.B) {
	for rule, count := range map[string]int{"fast": 10_000, "optimistic": 1_000_000} {
		b.Run(rule, func(b *testing.B) {
			limiter, keys := benchAgent(b).Limiter(rule), make([]string, count)
			for i := range keys {
				keys[i] = "tenant-" + strconv.Itoa(i)
			}
			const stride = 7919 // a prime, so that every key is visited out of order
			i := 0
			call := func() {
				if _, err := limiter.Allow(context.Background(), keys[i]); err != nil {
					b.Fatal(err)
				}
				i = (i + stride) % count
			}
			for range 2_000_000 {
				call()
			}
			for b.Loop() {
				call()
			}
		})
	}
}

package agent_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/ration-limiter/ration/agent"
)

// local stands in for Connect, so that the examples need no leader.
func local(rules string) *agent.Agent {
	a, err := agent.Local("rules: [" + rules + "]")
	check(err)
	return a
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleConnect() {
	ctx := context.Background()
	a, err := agent.Connect(ctx, "127.0.0.1:7400")
	check(err)
	defer a.Close()

	d, err := a.Limiter("api").Allow(ctx, "acme")
	if err == nil && !d.Allowed {
		fmt.Println("try again in", d.RetryAfter)
	}
}

func ExampleLimiter_Allow() {
	a := local("{name: api, limit: 2/hour}")
	defer a.Close()
	for range 3 {
		d, err := a.Limiter("api").Allow(context.Background(), "acme")
		check(err)
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 30m0s
}

func ExampleLimiter_Wait() {
	a := local("{name: vendor, limit: 1/hour}")
	defer a.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println(a.Limiter("vendor").Wait(ctx, ""))
	// The next token comes after the deadline, so this returns at once.
	fmt.Println(errors.Is(a.Limiter("vendor").Wait(ctx, ""), agent.ErrShed))
	// Output:
	// <nil>
	// true
}

func ExampleAgent_AllowAll() {
	a := local("{name: org, limit: 10/hour}, {name: user, limit: 1/hour}")
	defer a.Close()
	for range 2 {
		d, err := a.AllowAll(context.Background(),
			agent.Check{Rule: "org", Key: "acme", Cost: 1},
			agent.Check{Rule: "user", Key: "acme/7", Cost: 1})
		check(err)
		fmt.Println(d.Allowed, d.Rule)
	}
	// Output:
	// true user
	// false user
}

func ExampleLimiter_Reserve() {
	a := local("{name: tokens, quota: 1000/month}")
	defer a.Close()
	ctx, tokens := context.Background(), a.Limiter("tokens")
	r, err := tokens.Reserve(ctx, "acme", 800)
	check(err)
	check(r.Settle(150))
	d, err := tokens.Peek(ctx, "acme")
	check(err)
	fmt.Println(r.Allowed, d.Remaining)
	// Output: true 850
}

func ExampleLimiter_Refund() {
	a := local("{name: api, limit: 10/day}")
	defer a.Close()
	ctx, api := context.Background(), a.Limiter("api")
	_, err := api.AllowN(ctx, "acme", 10)
	check(err)
	check(api.Refund(ctx, "acme", 1))
	d, err := api.Peek(ctx, "acme")
	check(err)
	fmt.Println(d.Remaining)
	// Output: 1
}

func ExampleLimiter_Charge() {
	a := local("{name: bytes, limit: 100/hour}")
	defer a.Close()
	ctx, bytes := context.Background(), a.Limiter("bytes")
	check(bytes.Charge(ctx, "acme", 199))
	d, err := bytes.Allow(ctx, "acme")
	check(err)
	fmt.Println(d.Allowed, d.RetryAfter.Round(time.Minute))
	// Output: false 1h0m0s
}

func ExampleLimiter_Peek() {
	a := local("{name: api, limit: 10/day}")
	defer a.Close()
	d, err := a.Limiter("api").Peek(context.Background(), "acme")
	check(err)
	fmt.Println(d.Allowed, d.Remaining)
	// Output: true 10
}

func ExampleLimiter_Pause() {
	a := local("{name: vendor, limit: 100/s}")
	defer a.Close()
	ctx, vendor := context.Background(), a.Limiter("vendor")
	check(vendor.Pause(ctx, "", 10*time.Minute))
	d, err := vendor.Allow(ctx, "")
	check(err)
	fmt.Println(d.Allowed, d.RetryAfter.Round(time.Minute))
	// Output: false 10m0s
}

func ExampleLimiter_Acquire() {
	a := local("{name: database, concurrency: 1}")
	defer a.Close()
	ctx, database := context.Background(), a.Limiter("database")
	first, err := database.Acquire(ctx, "main")
	check(err)
	second, err := database.TryAcquire(ctx, "main")
	check(err)
	first.Release()
	third, err := database.TryAcquire(ctx, "main")
	check(err)
	defer third.Release()
	fmt.Println(first.Allowed, second.Allowed, third.Allowed)
	// Output: true false true
}

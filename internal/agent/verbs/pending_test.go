package verbs_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
)

const testRules = `rules:
  - {name: api, limit: 10/day}
  - {name: trial, limit: 1/day, shadow: true}
  - {name: pool, concurrency: 1}
`

func start(t *testing.T) *verbs.Agent {
	t.Helper()
	return verbs.Behind(agenttest.Local(t, testRules))
}

func beginQuiet(t *testing.T, a *verbs.Agent, key string, cost int64) *verbs.Pending {
	t.Helper()
	pending, err := a.Limiter("api").BeginAllow(key, cost, &ration.Decision{})
	require.NoError(t, err)
	require.NotNil(t, pending)
	return pending
}

func TestOneGoroutineBeginsManyCallsAndAwaitsThemInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t)
		var pipeline []*verbs.Pending
		for cost := range int64(10) {
			pipeline = append(pipeline, beginQuiet(t, a, strconv.FormatInt(cost, 10), cost))
		}
		for cost, pending := range pipeline {
			decision, err := pending.Await(t.Context())
			require.NoError(t, err)
			assert.Equal(t, ration.Decision{Allowed: true, Remaining: int64(10 - cost), Rule: "api"}, decision)
		}
	})
}

func TestAnAnswerThatNobodyAwaitsYetDelaysNoOtherAsk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t)
		first := beginQuiet(t, a, "first", 1)
		synctest.Wait()
		began := a.Now()
		second, err := beginQuiet(t, a, "second", 1).Await(t.Context())
		require.NoError(t, err)
		assert.False(t, second.Outage)
		assert.Equal(t, began, a.Now())

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		decision, err := first.Await(ended)
		require.NoError(t, err, "its token is spent, so the decision is owed")
		assert.True(t, decision.Allowed)
	})
}

func TestAPendingCallChargesItsShadowRulesToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t)
		checks := []ration.Check{{Rule: "trial", Key: "a", Cost: 1}, {Rule: "api", Cost: 1}, {Rule: "trial", Key: "b", Cost: 2}}
		pending, err := a.BeginAllowAll(checks, &ration.Decision{})
		require.NoError(t, err)
		require.NotNil(t, pending)
		decision, err := pending.Await(t.Context())
		require.NoError(t, err)
		assert.Equal(t, ration.Decision{Allowed: true, Shadowed: true, Remaining: 9, Rule: "api"}, decision)

		level, err := a.Limiter("trial").Peek(t.Context(), "a")
		require.NoError(t, err)
		assert.Zero(t, level.Remaining)
	})
}

func TestBeginningACallDoesNotWaitForRules(t *testing.T) {
	a := verbs.Behind(agenttest.NotReady(t))
	_, err := a.Limiter("api").BeginAllow("", 1, &ration.Decision{})
	require.ErrorIs(t, err, ration.ErrNotReady)
	_, err = a.Limiter("pool").BeginAcquire("", &ration.Decision{})
	require.ErrorIs(t, err, ration.ErrNotReady)
	_, err = a.BeginAllowAll([]ration.Check{{Rule: "api"}}, &ration.Decision{})
	require.ErrorIs(t, err, ration.ErrNotReady)
	assert.Zero(t, a.NotReady(), "no call has waited and given up")
}

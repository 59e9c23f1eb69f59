package main

import (
	_ "embed"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/testkit/agenttest"
)

//go:embed rules.yaml
var rulesYAML string

// vendor records its calls, and throttles the twentieth for a minute.
type vendor struct {
	mu    sync.Mutex
	calls []time.Time
}

func (v *vendor) RoundTrip(*http.Request) (*http.Response, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.calls = append(v.calls, time.Now()); len(v.calls) == 20 {
		return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"60"}}, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestWorkersKeepToTheLimitAndPauseTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := &vendor{}
		require.NoError(t, work(t.Context(), agenttest.Local(t, rulesYAML), seen, "http://vendor.test/", 50))
		require.Len(t, seen.calls, 51)
		for i := 10; i < len(seen.calls); i++ {
			assert.GreaterOrEqual(t, seen.calls[i].Sub(seen.calls[i-10]), time.Second)
		}
		assert.GreaterOrEqual(t, seen.calls[20].Sub(seen.calls[19]), time.Minute)
	})
}

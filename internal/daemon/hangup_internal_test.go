package daemon

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

// lastWords is a stream whose client hangs up as its one batch arrives.
type lastWords struct {
	daemonv1.DaemonService_BatchServer
	ctx     context.Context //nolint:containedctx // A stream has one.
	hangUp  context.CancelFunc
	request *daemonv1.BatchRequest
}

func (s lastWords) Context() context.Context         { return s.ctx }
func (lastWords) Send(*daemonv1.BatchResponse) error { return nil }

func (s lastWords) Recv() (*daemonv1.BatchRequest, error) {
	if s.ctx.Err() != nil {
		return nil, io.ErrUnexpectedEOF
	}
	s.hangUp()
	return s.request, nil
}

func TestAChargeOrRefundCountsThoughItsCallerHasHungUp(t *testing.T) {
	host := agenttest.Local(t, "rules: [{name: api, limit: 100/day}]")
	s := &service{agent: verbs.Behind(host), guard: access.Open(), stopping: t.Context()}
	ctx, hangUp := context.WithCancel(access.With(t.Context(), access.Identity{Role: access.Use}))
	defer hangUp()
	requireLeft := func(want int64, door string) {
		t.Helper()
		level, err := host.Limiter("api").Peek(t.Context(), "")
		require.NoError(t, err)
		require.Equal(t, want, level.Remaining, door)
	}
	charge := &daemonv1.AmountRequest{Rule: "api", Cost: new(int64(10))}
	refund := &daemonv1.AmountRequest{Rule: "api", Cost: new(int64(3))}

	calls := []*daemonv1.Call{{Verb: &daemonv1.Call_Charge{Charge: charge}}, {Verb: &daemonv1.Call_Refund{Refund: refund}}}
	require.Error(t, s.Batch(lastWords{ctx: ctx, hangUp: hangUp, request: &daemonv1.BatchRequest{Calls: calls}}))
	requireLeft(93, "batch")

	_, err := s.Charge(ctx, charge)
	require.NoError(t, err)
	_, err = s.Refund(ctx, refund)
	require.NoError(t, err)
	requireLeft(86, "gRPC")

	post := func(path, body string) {
		answer := httptest.NewRecorder()
		s.verbHandlers()[path].ServeHTTP(answer, httptest.NewRequestWithContext(ctx, http.MethodPost, path, strings.NewReader(body)))
		assert.Equal(t, http.StatusOK, answer.Code)
	}
	post("/v1/charge", `{"rule": "api", "cost": 10}`)
	post("/v1/refund", `{"rule": "api", "cost": 3}`)
	requireLeft(79, "HTTP")
}

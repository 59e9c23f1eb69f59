package daemon_test

import (
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

func TestGRPCAndHTTPShareOneBucket(t *testing.T) {
	d := start(t, daemon.Config{})
	verbs := daemonv1.NewDaemonServiceClient(d.Dial(t))
	reserved, err := verbs.Reserve(t.Context(), &daemonv1.ReserveRequest{Rule: "api", Cost: new(int64(1))})
	require.NoError(t, err)
	d.expect(200, "settle", withID(reserved.GetId(), `, "cost": 10`))

	refusal, err := verbs.Check(t.Context(), &daemonv1.CheckRequest{Rule: "api"})
	require.NoError(t, err, "a refusal is not an error")
	assert.False(t, refusal.GetAllowed())
	assert.Positive(t, refusal.GetRetryAfterMs())

	_, err = verbs.Check(t.Context(), &daemonv1.CheckRequest{Rule: "typo"})
	assert.Equal(t, codes.NotFound, status.Code(err))
	require.Len(t, status.Convert(err).Details(), 1)
	assert.Equal(t, daemonv1.Reason_REASON_UNKNOWN_RULE, status.Convert(err).Details()[0].(*daemonv1.Failure).GetReason())
}

func listServices() *reflectionv1.ServerReflectionRequest {
	return &reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_ListServices{}}
}

func TestReflectionListsTheServices(t *testing.T) {
	stream, err := reflectionv1.NewServerReflectionClient(start(t, daemon.Config{}).Dial(t)).ServerReflectionInfo(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(listServices()))
	listed, err := stream.Recv()
	require.NoError(t, err)
	assert.Contains(t, listed.String(), "ration.daemon.v1.DaemonService")
	assert.Contains(t, listed.String(), "envoy.service.ratelimit.v3.RateLimitService")
}

func checkCall(tag uint64, rule string) *daemonv1.Call {
	return &daemonv1.Call{Tag: tag, Verb: &daemonv1.Call_Check{Check: &daemonv1.CheckRequest{Rule: rule}}}
}

func runBatch(t *testing.T, d door, calls ...*daemonv1.Call) ([]*daemonv1.Answer, error) {
	t.Helper()
	return runRequest(t, d, &daemonv1.BatchRequest{Calls: calls})
}

// runRequest sends one batch, closes the stream, and returns every answer in order.
func runRequest(t *testing.T, d door, request *daemonv1.BatchRequest) ([]*daemonv1.Answer, error) {
	t.Helper()
	stream, err := daemonv1.NewDaemonServiceClient(d.Dial(t)).Batch(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(request))
	require.NoError(t, stream.CloseSend())
	var answers []*daemonv1.Answer
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return answers, nil
		} else if err != nil {
			return answers, err
		}
		answers = append(answers, response.GetAnswers()...)
	}
}

func TestABadCallSpoilsNoOtherInItsBatch(t *testing.T) {
	waits := &daemonv1.Call{Tag: 2, Verb: &daemonv1.Call_Acquire{Acquire: &daemonv1.AcquireRequest{Rule: "pool", TimeoutMs: 1}}}
	answers, err := runBatch(t, start(t, daemon.Config{}), &daemonv1.Call{Tag: 1}, waits, checkCall(3, "api"))
	require.NoError(t, err)
	require.Len(t, answers, 3)
	for _, answer := range answers {
		assert.Equal(t, answer.GetTag() == 3, answer.GetDecision().GetAllowed())
		assert.Equal(t, answer.GetTag() != 3, answer.GetFailure().GetReason() == daemonv1.Reason_REASON_INVALID)
	}
}

func TestACallThatBlocksDoesNotHoldUpItsBatch(t *testing.T) {
	// Without rules the first call blocks, while the second is simply invalid.
	answers, err := runBatch(t, start(t, daemon.Config{Agent: agenttest.NotReady(t)}), checkCall(1, "api"), checkCall(2, ""))
	require.NoError(t, err)
	require.Len(t, answers, 2)
	assert.EqualValues(t, 2, answers[0].GetTag())
	assert.Equal(t, daemonv1.Reason_REASON_NOT_READY, answers[1].GetFailure().GetReason())
}

func TestRaggedColumnsAreRejected(t *testing.T) {
	_, err := runRequest(t, start(t, daemon.Config{}), &daemonv1.BatchRequest{Checks: &daemonv1.Checks{Tags: []uint64{1}, Rules: []string{"api"}}})
	assert.Equal(t, codes.InvalidArgument, status.Code(err))
}

func TestALoneRuleOrCostAppliesToEveryRow(t *testing.T) {
	stream, err := daemonv1.NewDaemonServiceClient(start(t, daemon.Config{}).Dial(t)).Batch(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&daemonv1.BatchRequest{Checks: &daemonv1.Checks{
		Tags: []uint64{1, 2, 3}, Keys: []string{"a", "b", "c"}, Rules: []string{"api"}, Costs: []int64{2},
	}}))
	var remaining []int64
	for len(remaining) < 3 {
		response, err := stream.Recv()
		require.NoError(t, err)
		remaining = append(remaining, response.GetDecisions().GetRemaining()...)
	}
	assert.Equal(t, []int64{8, 8, 8}, remaining)
}

func TestBatchesAreBounded(t *testing.T) {
	calls := make([]*daemonv1.Call, daemonapi.MaxBatch+1)
	for i := range calls {
		calls[i] = checkCall(uint64(i), "huge")
	}
	d := start(t, daemon.Config{})
	answers, err := runBatch(t, d, calls[1:]...)
	require.NoError(t, err)
	assert.Len(t, answers, daemonapi.MaxBatch)
	_, err = runBatch(t, d, calls...)
	assert.Equal(t, codes.InvalidArgument, status.Code(err))
}

package middleware

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/backoff"
	"github.com/ration-limiter/ration/internal/edge"
)

const (
	// A gRPC client retries after exactly the pushback, so refused callers are
	// spread over a further fifth of the wait, within these bounds.
	minPushbackJitter = 50 * time.Millisecond
	maxPushbackJitter = time.Minute
)

// Call is what the Key and Cost functions know of a gRPC call.
type Call struct {
	// Method is the full name, "/package.Service/Method".
	Method string
	// Request is a unary call's message, and nil for a stream.
	Request any
}

// GRPC guards a gRPC server. Its Unary and Stream methods are the interceptors.
// A stream is charged once, when it opens.
type GRPC struct {
	Limiter Limiter
	// Key names a call's bucket; see [Metadata] and [PeerAddress]. If nil, all
	// calls share one.
	Key func(context.Context, Call) string
	// Cost prices a call. If nil, each costs 1.
	Cost func(context.Context, Call) int64

	gate      gate
	unchecked atomic.Uint64
}

// Unary is a [grpc.UnaryServerInterceptor].
func (g *GRPC) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	admitted, err := g.admit(ctx, Call{Method: info.FullMethod, Request: request})
	if err != nil {
		return nil, err
	}
	defer admitted.release()
	return next(ctx, request)
}

// Stream is a [grpc.StreamServerInterceptor].
func (g *GRPC) Stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	admitted, err := g.admit(stream.Context(), Call{Method: info.FullMethod})
	if err != nil {
		return err
	}
	defer admitted.release()
	return next(server, stream)
}

// Unchecked counts the calls admitted because the limiter was not ready.
func (g *GRPC) Unchecked() uint64 { return g.unchecked.Load() }

func (g *GRPC) admit(ctx context.Context, call Call) (admission, error) {
	key, cost := describeCall(ctx, call, g.Key, g.Cost)
	admitted, err := g.gate.try(ctx, g.Limiter, key, cost)
	switch {
	case err == nil && admitted.Allowed:
	case err == nil && admitted.RetryAfter == edge.Never:
		const doNotRetry = -1
		err = g.refuse(ctx, doNotRetry)
	case err == nil:
		wait := withJitter(admitted.RetryAfter)
		err = g.refuse(ctx, edge.RoundUp(wait, time.Millisecond), &errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
	case errors.Is(err, ration.ErrNotReady):
		g.unchecked.Add(1)
		err = nil
	default:
		err = statusOf(err)
	}
	return admitted, err
}

// refuse leaves the key out of its answer, since a key may be a secret.
func (g *GRPC) refuse(ctx context.Context, pushbackMillis int64, details ...protoadapt.MessageV1) error {
	// This fails only for a call that has ended, which nobody will retry.
	_ = grpc.SetTrailer(ctx, metadata.Pairs(backoff.PushbackTrailer, strconv.FormatInt(pushbackMillis, 10)))
	rule := g.Limiter.Name()
	refusal, err := status.Newf(codes.ResourceExhausted, "over the limit of rule %q", rule).WithDetails(append(details,
		&errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{{Subject: "rule:" + rule, Description: "over the limit"}}})...)
	if err != nil {
		return statusOf(err)
	}
	return refusal.Err()
}

func withJitter(wait time.Duration) time.Duration {
	wait = min(wait, math.MaxInt64-maxPushbackJitter)
	return wait + rand.N(min(max(wait/5, minPushbackJitter), maxPushbackJitter))
}

// limiterError is a limiter's error with a gRPC status, so that both errors.Is
// and status.Code work on it.
type limiterError struct {
	error
	code codes.Code
}

func (e limiterError) Unwrap() error { return e.error }

func (e limiterError) GRPCStatus() *status.Status {
	return status.New(e.code, "rate limiter: "+e.Error())
}

func statusOf(err error) error {
	code := codes.Internal
	switch {
	case errors.Is(err, ration.ErrShed), errors.Is(err, ration.ErrNeverFits):
		code = codes.ResourceExhausted
	case errors.Is(err, ration.ErrInvalid):
		code = codes.InvalidArgument
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		code = status.FromContextError(err).Code()
	case errors.Is(err, ration.ErrClosed), errors.Is(err, ration.ErrNotReady):
		code = codes.Unavailable
	}
	return limiterError{error: err, code: code}
}

func describeCall(ctx context.Context, call Call, keyOf func(context.Context, Call) string, costOf func(context.Context, Call) int64) (key string, cost int64) {
	cost = 1
	if keyOf != nil {
		key = keyOf(ctx, call)
	}
	if costOf != nil {
		cost = costOf(ctx, call)
	}
	return key, cost
}

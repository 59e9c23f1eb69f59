package middleware

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ration-limiter/ration/backoff"
)

// GRPCCaller makes a gRPC client wait for a rule before each try. Its Unary and
// Stream methods are the interceptors.
type GRPCCaller struct {
	Limiter Limiter
	// Key names a call's bucket. If nil, all calls share one.
	Key func(context.Context, Call) string
	// Cost prices a call. If nil, each costs 1.
	Cost func(context.Context, Call) int64
	// Retry paces retries. Unless it says otherwise, a call has four attempts
	// and the GRPCCaller has a budget of its own.
	Retry backoff.Policy
	// PauseFleet pauses the key on every host for as long as the server's
	// pushback asks, up to Retry.Max.
	PauseFleet bool

	caller caller
}

// Unary is a [grpc.UnaryClientInterceptor]. It retries RESOURCE_EXHAUSTED and
// UNAVAILABLE only when the server says when to: without that, the call may
// have had an effect, or may only be too large.
func (c *GRPCCaller) Unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	key, cost := describeCall(ctx, Call{Method: method, Request: request}, c.Key, c.Cost)
	retries := c.caller.start(c.Retry)
	var trailer metadata.MD
	options = append(slices.Clip(options), grpc.Trailer(&trailer))
	for {
		admitted, err := c.caller.gate.wait(ctx, c.Limiter, key, cost)
		if err != nil {
			return statusOf(err)
		}
		trailer = nil
		err = invoke(ctx, method, request, reply, conn, options...)
		admitted.release()
		if code := status.Code(err); code != codes.ResourceExhausted && code != codes.Unavailable {
			return err
		}
		asked, invited := backoff.Pushback(err, trailer)
		if !invited {
			return err
		}
		if c.PauseFleet {
			pauseFleet(ctx, c.Limiter, key, asked, c.Retry)
		}
		if waitErr := retries.WaitExactly(ctx, asked); errors.Is(waitErr, backoff.ErrGaveUp) {
			return err
		} else if waitErr != nil {
			return statusOf(waitErr)
		}
	}
}

// Stream is a [grpc.StreamClientInterceptor]. It waits once, before the stream
// opens, holds a permit until the stream ends, and never retries.
func (c *GRPCCaller) Stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	key, cost := describeCall(ctx, Call{Method: method}, c.Key, c.Cost)
	admitted, err := c.caller.gate.wait(ctx, c.Limiter, key, cost)
	if err != nil {
		return nil, statusOf(err)
	}
	options = append(slices.Clip(options), grpc.OnFinish(func(error) { admitted.release() }))
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		admitted.release()
	}
	return stream, err
}

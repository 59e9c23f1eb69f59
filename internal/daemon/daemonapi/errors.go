// Package daemonapi translates between the agent library's values and the
// daemon's messages, in both directions, for the daemon and its client.
package daemonapi

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ration-limiter/ration"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

// The errors that the daemon adds to the library's.
var (
	ErrExpired    = errors.New("no such reservation or permit")
	ErrOverloaded = errors.New("overloaded")
)

// kind is one class of error, as each protocol names it.
type kind struct {
	err    error
	reason daemonv1.Reason
	code   codes.Code
	status int
}

// kinds avoids 429 and RESOURCE_EXHAUSTED, which would read as a refusal.
var kinds = []kind{
	{ration.ErrUnknownRule, daemonv1.Reason_REASON_UNKNOWN_RULE, codes.NotFound, http.StatusNotFound},
	{ration.ErrNeverFits, daemonv1.Reason_REASON_NEVER_FITS, codes.OutOfRange, http.StatusUnprocessableEntity},
	{ration.ErrInvalid, daemonv1.Reason_REASON_INVALID, codes.InvalidArgument, http.StatusBadRequest},
	{ration.ErrSettled, daemonv1.Reason_REASON_SETTLED, codes.FailedPrecondition, http.StatusConflict},
	{ration.ErrNotReady, daemonv1.Reason_REASON_NOT_READY, codes.Unavailable, http.StatusServiceUnavailable},
	{ration.ErrClosed, daemonv1.Reason_REASON_NOT_READY, codes.Unavailable, http.StatusServiceUnavailable},
	{context.Canceled, daemonv1.Reason_REASON_NOT_READY, codes.Canceled, http.StatusServiceUnavailable},
	{context.DeadlineExceeded, daemonv1.Reason_REASON_NOT_READY, codes.DeadlineExceeded, http.StatusServiceUnavailable},
	{ErrExpired, daemonv1.Reason_REASON_EXPIRED, codes.NotFound, http.StatusGone},
	{ErrOverloaded, daemonv1.Reason_REASON_OVERLOADED, codes.Unavailable, http.StatusServiceUnavailable},
	{ration.ErrForbidden, daemonv1.Reason_REASON_FORBIDDEN, codes.PermissionDenied, http.StatusForbidden},
}

func kindOf(err error) kind {
	for _, k := range kinds {
		if errors.Is(err, k.err) {
			return k
		}
	}
	return kind{code: codes.Internal, status: http.StatusInternalServerError}
}

// HTTPStatus is the status that reports err.
func HTTPStatus(err error) int { return kindOf(err).status }

// Failure is the message that reports err.
func Failure(err error) *daemonv1.Failure {
	return &daemonv1.Failure{Reason: kindOf(err).reason, Message: strings.ToValidUTF8(err.Error(), "?")}
}

// WithStatus gives err a gRPC status, with a Failure in its details. It keeps
// nil as nil.
func WithStatus(err error) error {
	if err == nil {
		return nil
	}
	return statusError{err}
}

type statusError struct{ error }

func (e statusError) Unwrap() error { return e.error }

func (e statusError) GRPCStatus() *status.Status {
	failure := Failure(e.error)
	plain := status.New(kindOf(e.error).code, failure.GetMessage())
	detailed, err := plain.WithDetails(failure)
	if err != nil {
		return plain
	}
	return detailed
}

// FromFailure returns an error with the daemon's words, for which errors.Is
// finds the same cause as it did in the daemon.
func FromFailure(failure *daemonv1.Failure) error {
	for _, k := range kinds {
		if k.reason == failure.GetReason() {
			return remoteError{message: failure.GetMessage(), cause: k.err}
		}
	}
	return remoteError{message: failure.GetMessage()}
}

// FromStatus is FromFailure for a gRPC error. It returns nil for one that says
// nothing about the call itself, such as a lost connection.
func FromStatus(err error) error {
	answer := status.Convert(err)
	for _, detail := range answer.Details() {
		if failure, ok := detail.(*daemonv1.Failure); ok {
			return FromFailure(failure)
		}
	}
	if code := answer.Code(); code == codes.Unauthenticated || code == codes.PermissionDenied {
		return remoteError{message: ration.ErrForbidden.Error() + ": " + answer.Message(), cause: ration.ErrForbidden}
	}
	return nil
}

type remoteError struct {
	message string
	cause   error
}

func (e remoteError) Error() string { return e.message }
func (e remoteError) Unwrap() error { return e.cause }

package credential

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ration-limiter/ration"
)

// tlsRejections are what crypto/tls says when the two ends do not trust each
// other. gRPC passes on only the text of a handshake's error.
var tlsRejections = []string{
	"tls: failed to verify certificate",
	"tls: first record does not look like a TLS handshake",
	"remote error: tls: bad certificate",
	"remote error: tls: certificate required",
	"remote error: tls: expired certificate",
	"remote error: tls: unknown certificate authority",
}

// Standing remembers that a client's credentials were rejected, until they are
// accepted. A server that is merely down changes nothing. The zero value is ready.
type Standing struct {
	mu       sync.Mutex
	accepted context.Context //nolint:containedctx // It lasts until a rejection.
	reject   context.CancelCauseFunc
}

// UntilRejected returns a context that ends when the credentials are rejected.
// Its cause is a ration.ErrForbidden that says why.
func (s *Standing) UntilRejected() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begin()
	return s.accepted
}

func (s *Standing) begin() {
	if s.accepted == nil {
		s.accepted, s.reject = context.WithCancelCause(context.Background())
	}
}

// Rejection returns the cause of the rejection that stands, or nil.
func (s *Standing) Rejection() error { return context.Cause(s.UntilRejected()) }

// Failed is told why each connection failed or ended.
func (s *Standing) Failed(err error) {
	if !isRejection(err) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begin()
	s.reject(fmt.Errorf("%w: %s", ration.ErrForbidden, err.Error()))
}

// Accepted is told of each connection that a server serves.
func (s *Standing) Accepted() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accepted != nil && s.accepted.Err() != nil {
		s.accepted = nil
	}
}

func isRejection(err error) bool {
	switch status.Code(err) {
	case codes.Unauthenticated, codes.PermissionDenied:
		return true
	case codes.Unavailable:
		return slices.ContainsFunc(tlsRejections, func(text string) bool { return strings.Contains(err.Error(), text) })
	default:
		return false
	}
}

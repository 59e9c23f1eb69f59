package middleware

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/edge"
)

// HTTP guards net/http handlers.
type HTTP struct {
	Limiter Limiter
	// Key names a request's bucket; see [Header] and [ClientAddress]. If nil,
	// all requests share one.
	Key func(*http.Request) string
	// Cost prices a request. If nil, each costs 1.
	Cost func(*http.Request) int64
	// AlwaysSetHeaders sends the RateLimit headers with admitted requests too.
	AlwaysSetHeaders bool
	// OnRefusal, if set, writes a refusal in place of the plain 429. The
	// headers are set already.
	OnRefusal func(http.ResponseWriter, *http.Request, ration.Decision)
	// OnError, if set, answers a request that met a mistake, such as an unknown
	// rule or a key that is too long.
	OnError func(http.ResponseWriter, *http.Request, error)

	gate      gate
	unchecked atomic.Uint64
}

// Wrap returns a handler that passes admitted requests to next.
func (g *HTTP) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, cost := describeRequest(r, g.Key, g.Cost)
		admitted, err := g.gate.try(r.Context(), g.Limiter, key, cost)
		defer admitted.release()
		switch {
		case err == nil && admitted.Allowed:
			if g.AlwaysSetHeaders {
				g.setHeaders(w.Header(), key, admitted.Decision)
			}
			next.ServeHTTP(w, r)
		case err == nil:
			g.setHeaders(w.Header(), key, admitted.Decision)
			g.refuse(w, r, admitted.Decision)
		case errors.Is(err, ration.ErrNotReady):
			g.unchecked.Add(1)
			next.ServeHTTP(w, r)
		case g.OnError != nil:
			g.OnError(w, r, err)
		default:
			http.Error(w, "rate limiter: "+err.Error(), mistakeStatus(err))
		}
	})
}

// Unchecked counts the requests admitted because the limiter was not ready.
func (g *HTTP) Unchecked() uint64 { return g.unchecked.Load() }

func (g *HTTP) setHeaders(header http.Header, key string, decision ration.Decision) {
	edge.SetHeaders(header, g.Limiter.Name(), decision)
	if limit, err := g.Limiter.Limit(key); err == nil {
		edge.SetPolicy(header, g.Limiter.Name(), limit)
	}
}

func (g *HTTP) refuse(w http.ResponseWriter, r *http.Request, decision ration.Decision) {
	if g.OnRefusal != nil {
		g.OnRefusal(w, r, decision)
		return
	}
	http.Error(w, http.StatusText(http.StatusTooManyRequests), http.StatusTooManyRequests)
}

func mistakeStatus(err error) int {
	switch {
	case errors.Is(err, ration.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, ration.ErrClosed), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

func describeRequest(r *http.Request, keyOf func(*http.Request) string, costOf func(*http.Request) int64) (key string, cost int64) {
	cost = 1
	if keyOf != nil {
		key = keyOf(r)
	}
	if costOf != nil {
		cost = costOf(r)
	}
	return key, cost
}

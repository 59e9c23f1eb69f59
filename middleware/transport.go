package middleware

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/ration-limiter/ration/backoff"
)

// maxHeldBody bounds how much of a throttled response is read ahead of a retry.
const maxHeldBody = 64 << 10

// Transport is an [http.RoundTripper] that waits for a rule before each try,
// and retries a request that is answered 429, or 503 with Retry-After. When it
// gives up, the caller gets the last response. A permit is held until the
// response's body is read to its end or closed.
type Transport struct {
	Limiter Limiter
	// Base sends the requests. If nil, [http.DefaultTransport] does.
	Base http.RoundTripper
	// Key names a request's bucket. If nil, all requests share one.
	Key func(*http.Request) string
	// Cost prices a request. If nil, each costs 1.
	Cost func(*http.Request) int64
	// Retry paces retries. Unless it says otherwise, a request has four
	// attempts and the Transport has a budget of its own.
	Retry backoff.Policy
	// RetryAnyMethod also retries a POST or PATCH that has no Idempotency-Key.
	// Set it for a server that does nothing with a request it throttles.
	RetryAnyMethod bool
	// PauseFleet pauses the key on every host for as long as Retry-After asks,
	// up to Retry.Max.
	PauseFleet bool

	caller caller
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	key, cost := describeRequest(request, t.Key, t.Cost)
	retries := t.caller.start(t.Retry)
	for {
		response, err := t.send(request, key, cost)
		if err != nil {
			return nil, err
		}
		asked, throttled := throttledFor(response)
		if throttled && t.PauseFleet {
			pauseFleet(ctx, t.Limiter, key, asked, t.Retry)
		}
		if !throttled || !t.safeToRepeat(request) {
			return response, nil
		}
		readAhead(response)
		err = retries.WaitAtLeast(ctx, asked)
		if errors.Is(err, backoff.ErrGaveUp) {
			return response, nil
		}
		_ = response.Body.Close()
		if err != nil {
			return nil, err
		}
		if request, err = rewound(request); err != nil {
			return nil, err
		}
	}
}

func (t *Transport) send(request *http.Request, key string, cost int64) (*http.Response, error) {
	admitted, err := t.caller.gate.wait(request.Context(), t.Limiter, key, cost)
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close() // a RoundTripper's duty, even when it fails
		}
		return nil, fmt.Errorf("waiting for rule %q: %w", t.Limiter.Name(), err)
	}
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	response, err := base.RoundTrip(request)
	if err != nil || response.Body == nil || response.Body == http.NoBody {
		admitted.release()
	} else if admitted.permit != nil {
		response.Body = holdPermit(response.Body, admitted)
	}
	if err == nil && response.Body == nil {
		response.Body = http.NoBody
	}
	return response, err
}

func throttledFor(response *http.Response) (asked time.Duration, throttled bool) {
	if response.StatusCode != http.StatusTooManyRequests && response.StatusCode != http.StatusServiceUnavailable {
		return 0, false
	}
	asked, named := backoff.RetryAfter(response.Header)
	return asked, named || response.StatusCode == http.StatusTooManyRequests
}

func (t *Transport) safeToRepeat(request *http.Request) bool {
	if hasBody(request) && request.GetBody == nil {
		return false
	}
	switch request.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return t.RetryAnyMethod || request.Header.Get("Idempotency-Key") != ""
}

func hasBody(request *http.Request) bool {
	return request.Body != nil && request.Body != http.NoBody
}

func rewound(request *http.Request) (*http.Request, error) {
	if !hasBody(request) {
		return request, nil
	}
	body, err := request.GetBody()
	if err != nil {
		return nil, fmt.Errorf("reading the request's body for a retry: %w", err)
	}
	again := *request
	again.Body = body
	return &again, nil
}

// readAhead frees the connection and the permit for the time of a wait, and
// keeps the body for the caller in case there is no retry.
func readAhead(response *http.Response) {
	// A read error comes again when the caller reaches the rest.
	start, _ := io.ReadAll(io.LimitReader(response.Body, maxHeldBody))
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), response.Body), response.Body}
}

// permitBody releases a permit when a response ends.
type permitBody struct {
	io.ReadCloser
	admitted admission
}

func holdPermit(body io.ReadCloser, admitted admission) io.ReadCloser {
	held := permitBody{ReadCloser: body, admitted: admitted}
	if writer, upgraded := body.(io.Writer); upgraded {
		// After 101 Switching Protocols the body is the connection.
		return struct {
			permitBody
			io.Writer
		}{held, writer}
	}
	return held
}

func (b permitBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.admitted.release()
	}
	return n, err
}

func (b permitBody) Close() error {
	defer b.admitted.release()
	return b.ReadCloser.Close()
}

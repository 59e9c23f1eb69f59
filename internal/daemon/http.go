package daemon

import (
	"bytes"
	"context"
	_ "embed" // for the OpenAPI description
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	"github.com/ration-limiter/ration/internal/edge"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

// writeTimeout bounds sending the answer that ends a wait.
const writeTimeout = 10 * time.Second

//go:embed openapi.yaml
var openAPI []byte

// verbHandlers maps each verb's path to its handler.
func (s *service) verbHandlers() map[string]http.Handler {
	return map[string]http.Handler{
		"/v1/check":    overHTTP(s.Check, writeDecision),
		"/v1/wait":     patient(overHTTP(s.Wait, writeDecision)),
		"/v1/reserve":  overHTTP(s.Reserve, writeDecision),
		"/v1/settle":   overHTTP(s.Settle, writeDone),
		"/v1/refund":   overHTTP(s.Refund, writeDone),
		"/v1/charge":   overHTTP(s.Charge, writeDone),
		"/v1/pause":    overHTTP(s.Pause, writeDone),
		"/v1/acquire":  patient(overHTTP(s.Acquire, writeDecision)),
		"/v1/renew":    overHTTP(s.Renew, writeDone),
		"/v1/release":  overHTTP(s.Release, writeDone),
		"/v1/describe": overHTTP(s.Describe, writeLimit),
	}
}

func (s *service) route(mux *http.ServeMux) {
	for path, handler := range s.verbHandlers() {
		mux.Handle("POST "+path, s.guard.HTTP(access.Use, handler))
	}
	mux.Handle("/v1/forward-auth", proxyToken(s.guard.HTTP(access.Use, http.HandlerFunc(s.forwardAuth))))
	mux.HandleFunc("GET /openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(openAPI) // the caller may have gone
	})
}

// overHTTP serves a verb with its gRPC request as a JSON body.
func overHTTP[Request, Answer any](verb func(context.Context, *Request) (*Answer, error), write func(http.ResponseWriter, *Answer)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "" {
			writeError(w, invalid("fields go in the JSON body, not in the query"))
			return
		}
		var request Request
		if err := readJSON(w, r, &request); err != nil {
			writeError(w, err)
			return
		}
		answer, err := verb(r.Context(), &request)
		if err != nil {
			writeError(w, err)
			return
		}
		write(w, answer)
	}
}

// patient lets a verb wait past the server's write timeout.
func patient(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// These fail only on a connection that has closed.
		connection := http.NewResponseController(w)
		_ = connection.SetWriteDeadline(time.Now().Add(daemonapi.MaxDuration + writeTimeout))
		next.ServeHTTP(w, r)
		_ = connection.SetWriteDeadline(time.Now().Add(writeTimeout))
	}
}

func writeDecision(w http.ResponseWriter, d *daemonv1.Decision) {
	status := http.StatusOK
	if !d.GetAllowed() {
		status = http.StatusTooManyRequests
		edge.SetHeaders(w.Header(), d.GetRule(), daemonapi.FromDecision(d))
	}
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	writeBody(w, status, appendDecision(buffer.AvailableBuffer(), d))
}

func writeDone(w http.ResponseWriter, _ *daemonv1.Done) { writeBody(w, http.StatusOK, []byte("{}")) }

func writeLimit(w http.ResponseWriter, limit *daemonv1.Limit) {
	body, err := json.Marshal(limit, json.OmitZeroStructFields(true))
	if err != nil {
		writeError(w, err)
		return
	}
	writeBody(w, http.StatusOK, body)
}

func writeError(w http.ResponseWriter, err error) {
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		access.Refuse(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is larger than %d bytes", maxBodyBytes))
		return
	}
	access.Refuse(w, daemonapi.HTTPStatus(err), err.Error())
}

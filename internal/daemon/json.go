package daemon

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ration-limiter/ration"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

// maxBodyBytes fits the longest "all" with every byte of its keys escaped.
const maxBodyBytes = 128 << 10

var (
	buffers         = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	jsonContentType = []string{"application/json"}
	strictJSON      = json.RejectUnknownMembers(true)
	byteOrderMark   = []byte("\uFEFF")
)

// readJSON ignores the content type, since curl's default is a form's.
func readJSON[Request any](w http.ResponseWriter, r *http.Request, request *Request) error {
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	if _, err := buffer.ReadFrom(http.MaxBytesReader(w, r.Body, maxBodyBytes)); err != nil {
		return fmt.Errorf("%w: reading the body: %w", ration.ErrInvalid, err)
	}
	if err := json.Unmarshal(bytes.TrimPrefix(buffer.Bytes(), byteOrderMark), request, strictJSON); err != nil {
		return invalid(explainJSON(err))
	}
	return nil
}

// explainJSON names the mistake in the caller's terms and not in Go's.
func explainJSON(err error) string {
	mistake, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return "the body is not valid JSON: " + err.Error()
	}
	field := mistake.JSONPointer.LastToken()
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Sprintf("unknown field %.80q", field)
	case field == "" || mistake.GoType == nil:
		return "the body must be a JSON object"
	}
	wanted := map[reflect.Kind]string{reflect.String: "a string", reflect.Int64: "a whole number", reflect.Slice: "a list"}[mistake.GoType.Kind()]
	if wanted == "" {
		return "each check must be a JSON object"
	}
	return fmt.Sprintf("%q must be %s", field, wanted)
}

// appendDecision states the first four fields even when they are zero. It is
// written out because it is on the path of every check.
func appendDecision(body []byte, d *daemonv1.Decision) []byte {
	body = strconv.AppendBool(append(body, `{"allowed":`...), d.GetAllowed())
	body = appendString(append(body, `,"rule":`...), d.GetRule())
	body = strconv.AppendInt(append(body, `,"remaining":`...), d.GetRemaining(), 10)
	body = strconv.AppendInt(append(body, `,"retry_after_ms":`...), d.GetRetryAfterMs(), 10)
	if d.GetOutage() {
		body = append(body, `,"outage":true`...)
	}
	if d.GetShadowed() {
		body = append(body, `,"shadowed":true`...)
	}
	if d.GetId() != "" {
		body = appendString(append(body, `,"id":`...), d.GetId())
		body = strconv.AppendInt(append(body, `,"ttl_ms":`...), d.GetTtlMs(), 10)
	}
	return append(body, '}')
}

func appendString(body []byte, text string) []byte {
	body, _ = jsontext.AppendQuote(body, text) // it replaces the invalid UTF-8 that it reports
	return body
}

func writeBody(w http.ResponseWriter, status int, body []byte) {
	w.Header()["Content-Type"] = jsonContentType
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n')) // the caller may have gone
}

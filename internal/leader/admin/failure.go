package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/rules"
)

// Failure is the body of every refusal.
type Failure struct {
	Error string `json:"error"`
	// Mistakes details an Error that is about the text of rules.
	Mistakes []Mistake `json:"mistakes,omitempty"`
}

// Mistake is one mistake in a rule.
type Mistake struct {
	Line    int    `json:"line,omitempty"`
	Rule    string `json:"rule,omitempty"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

func fail(status int, format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), status}
}

func (a *api) refuse(c *call, err error) {
	failure := Failure{Error: err.Error(), Mistakes: mistakesOf(err)}
	status := http.StatusInternalServerError
	explicit, isExplicit := errors.AsType[statusError](err)
	switch tooLarge, _ := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge != nil:
		status, failure.Error = http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is larger than %d bytes", tooLarge.Limit)
	case isExplicit:
		status = explicit.status
	case len(failure.Mistakes) > 0:
		status = http.StatusBadRequest
	case errors.Is(err, rulestore.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, rulestore.ErrConflict):
		status = http.StatusPreconditionFailed
	case errors.Is(err, rulestore.ErrOwnedByFile):
		status = http.StatusConflict
	case errors.Is(err, rulestore.ErrUnavailable), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		status = http.StatusServiceUnavailable
	default:
		a.Log.Error("an admin request failed", zap.String("endpoint", c.r.Pattern), zap.Error(err))
	}
	if status == http.StatusServiceUnavailable {
		c.w.Header().Set("Retry-After", "1")
	}
	_ = c.replyWith(status, failure) // a Failure always encodes
}

func mistakesOf(err error) []Mistake {
	causes := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		causes = joined.Unwrap()
	}
	var mistakes []Mistake
	for _, cause := range causes {
		if e, ok := errors.AsType[*rules.Error](cause); ok {
			mistakes = append(mistakes, Mistake{e.Line, e.Rule, e.Field, e.Error()})
		}
	}
	return mistakes
}

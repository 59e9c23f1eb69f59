package offer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/leader/admin"
)

// idleConnections covers the calls that wait together for a lost leader.
const idleConnections = 256

// HTTP is the door of a daemon's JSON API.
type HTTP struct {
	url string
	web http.Client
}

// NewHTTP returns the door of the daemon at url.
func NewHTTP(url string) *HTTP {
	return &HTTP{url, http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: idleConnections}}}
}

// Request has the fields of the daemon's verbs.
type Request struct {
	Rule      string               `json:"rule,omitempty"`
	Key       string               `json:"key,omitempty"`
	Cost      int64                `json:"cost,omitempty"`
	All       []admin.CheckRequest `json:"all,omitempty"`
	ID        string               `json:"id,omitempty"`
	TTLMillis int64                `json:"ttl_ms,omitempty"`
}

// Answer is a decision, with the id of the permit or reservation that it granted.
type Answer struct {
	admin.Decision
	ID string `json:"id"`
}

// AllowAll implements Door.
func (h *HTTP) AllowAll(ctx context.Context, checks ...agent.Check) (agent.Decision, error) {
	all := make([]admin.CheckRequest, len(checks))
	for i, check := range checks {
		all[i] = admin.CheckRequest{KeyRequest: admin.KeyRequest{Rule: check.Rule, Key: check.Key}, Cost: check.Cost}
	}
	answer, err := h.Post(ctx, "check", Request{All: all})
	return agent.Decision{Allowed: answer.Allowed, Outage: answer.Outage, Remaining: answer.Remaining, Rule: answer.Rule}, err
}

// Post calls a verb. A refusal is an answer, and any other status but 200 an error.
func (h *HTTP) Post(ctx context.Context, verb string, fields Request) (answer Answer, err error) {
	body, err := json.Marshal(fields)
	if err != nil {
		return answer, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url+"/v1/"+verb, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	response, err := h.web.Do(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return answer, err
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusTooManyRequests {
		return answer, fmt.Errorf("%s: %s: %s", verb, response.Status, bytes.TrimSpace(body))
	}
	err = json.Unmarshal(body, &answer)
	return answer, err
}

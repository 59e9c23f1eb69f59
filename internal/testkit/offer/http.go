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

// HTTP is the door of a daemon's POST /v1/check.
type HTTP struct {
	url string
	web http.Client
}

// NewHTTP returns the door of the daemon at url.
func NewHTTP(url string) *HTTP {
	return &HTTP{url + "/v1/check", http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: idleConnections}}}
}

// AllowAll implements Door.
func (h *HTTP) AllowAll(ctx context.Context, checks ...agent.Check) (agent.Decision, error) {
	all := make([]admin.CheckRequest, len(checks))
	for i, check := range checks {
		all[i] = admin.CheckRequest{KeyRequest: admin.KeyRequest{Rule: check.Rule, Key: check.Key}, Cost: check.Cost}
	}
	body, err := json.Marshal(map[string][]admin.CheckRequest{"all": all})
	if err != nil {
		return agent.Decision{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url, bytes.NewReader(body))
	if err != nil {
		return agent.Decision{}, err
	}
	response, err := h.web.Do(request)
	if err != nil {
		return agent.Decision{}, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return agent.Decision{}, err
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusTooManyRequests {
		return agent.Decision{}, fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(body))
	}
	var answer admin.Decision
	err = json.Unmarshal(body, &answer)
	return agent.Decision{Allowed: answer.Allowed, Outage: answer.Outage, Remaining: answer.Remaining, Rule: answer.Rule}, err
}

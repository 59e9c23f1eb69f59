package daemon

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/edge"
)

// tokenHeader carries a proxy's token, since Authorization is its user's.
const tokenHeader = "Ration-Token"

// proxyCheck is what a proxy asks. All of it but the key's value comes from the
// URL, which the proxy's configuration fixes, and none from a header, which an
// end user could send.
type proxyCheck struct {
	ration.Check
	refusalStatus int
}

func proxyToken(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if token := r.Header.Get(tokenHeader); token != "" {
			r.Header.Set("Authorization", "Bearer "+token)
		}
		next.ServeHTTP(w, r)
	}
}

// forwardAuth answers a reverse proxy that asks whether to pass a request on.
// A refusal is worded for the end user, to whom the proxy hands it.
func (s *service) forwardAuth(w http.ResponseWriter, r *http.Request) {
	check, err := parseProxyCheck(r)
	if err != nil {
		writeError(w, err)
		return
	}
	decision, err := s.beginAllow(r.Context(), check.Check).await(r.Context())
	switch {
	case err == nil && decision.Allowed:
		return
	case errors.Is(err, ration.ErrNotReady):
		s.unchecked.Add(1)
		return
	case err == nil:
		edge.SetHeaders(w.Header(), check.Rule, decision)
	case !errors.Is(err, ration.ErrNeverFits):
		writeError(w, err)
		return
	}
	if limit, err := s.agent.Limiter(check.Rule).Limit(check.Key); err == nil {
		edge.SetPolicy(w.Header(), check.Rule, limit)
	}
	http.Error(w, http.StatusText(http.StatusTooManyRequests), check.refusalStatus)
}

func parseProxyCheck(r *http.Request) (proxyCheck, error) {
	check := proxyCheck{Check: ration.Check{Cost: 1}, refusalStatus: http.StatusTooManyRequests}
	// A page in a browser can send a GET here, but not with this header.
	forwardedFor := r.Header["X-Forwarded-For"]
	if len(forwardedFor) == 0 {
		return check, invalid("the proxy must set X-Forwarded-For")
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return check, invalid("the query is malformed: " + err.Error())
	}
	for name, values := range query {
		if len(values) > 1 {
			return check, invalid(fmt.Sprintf("parameter %.80q is repeated", name))
		}
		if err := check.set(name, values[0], r.Header); err != nil {
			return check, err
		}
	}
	switch fixed, fromHeader := query.Has("key"), query.Has("key_header"); {
	case fixed && fromHeader:
		return check, invalid(`give "key" or "key_header", not both`)
	case !fixed && !fromHeader:
		// Only the last entry is the proxy's own word.
		_, client := edge.CutLastHop(forwardedFor[len(forwardedFor)-1])
		check.Key = edge.AddressKey(client)
	}
	return check, nil
}

func (c *proxyCheck) set(name, value string, header http.Header) (err error) {
	switch name {
	case "rule":
		c.Rule = value
	case "key":
		c.Key = value
	case "key_header":
		values := header.Values(value)
		if value == "" || len(values) > 1 {
			// With two values, the application might read the other one.
			return invalid(fmt.Sprintf(`"key_header" must name one header, but %.80q has %d values`, value, len(values)))
		}
		c.Key = header.Get(value)
	case "cost":
		if c.Cost, err = strconv.ParseInt(value, 10, 64); err != nil {
			return invalid(`"cost" must be a whole number`)
		}
	case "refusal_status":
		if c.refusalStatus, err = strconv.Atoi(value); err != nil || c.refusalStatus < 400 || c.refusalStatus > 599 {
			return invalid(`"refusal_status" must be from 400 to 599`)
		}
	default:
		return invalid(fmt.Sprintf("unknown parameter %.80q", name))
	}
	return nil
}

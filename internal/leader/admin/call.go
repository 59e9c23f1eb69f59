package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
)

// smallBody bounds a body that names one key.
const smallBody = 64 << 10

// call is one request.
type call struct {
	w     http.ResponseWriter
	r     *http.Request
	id    access.Identity
	query url.Values
	// reserved is the memory that it has taken from api.spare.
	reserved int64
}

func (c *call) author() string { return cmp.Or(c.id.Name, "anonymous") }

// parseQuery refuses what it does not know: a misspelt dry_run must not commit.
func (c *call) parseQuery(known []string) (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return fail(http.StatusBadRequest, "the query is malformed: %v", err)
	}
	for name, values := range c.query {
		if !slices.Contains(known, name) {
			return fail(http.StatusBadRequest, "unknown parameter %q; this endpoint takes %s", name, cmp.Or(strings.Join(known, ", "), "none"))
		}
		if len(values) > 1 {
			return fail(http.StatusBadRequest, "parameter %s is given twice", name)
		}
	}
	return nil
}

func (c *call) flag(name string) (bool, error) {
	if !c.query.Has(name) {
		return false, nil
	}
	value, err := strconv.ParseBool(cmp.Or(c.query.Get(name), "true"))
	if err != nil {
		return false, fail(http.StatusBadRequest, "parameter %s must be true or false", name)
	}
	return value, nil
}

func (c *call) number(name string, fallback, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(cmp.Or(c.query.Get(name), strconv.FormatInt(fallback, 10)), 10, 64)
	if err != nil || n < least || n > most {
		return 0, fail(http.StatusBadRequest, "parameter %s must be a whole number from %d to %d", name, least, most)
	}
	return n, nil
}

// expected returns the version in If-Match, or the fallback without one.
func (c *call) expected(fallback rulestore.Version) rulestore.Version {
	// A compressing proxy weakens the ETag, which still names the same content.
	tag := strings.Trim(strings.TrimPrefix(c.r.Header.Get("If-Match"), "W/"), `"`)
	return cmp.Or(rulestore.Version(tag), fallback)
}

func (c *call) setVersion(version rulestore.Version) {
	if version != rulestore.Absent {
		c.w.Header().Set("ETag", `"`+string(version)+`"`)
	}
}

// reach refuses a name outside the caller's prefixes, whether or not it exists.
func (c *call) reach(rule string) error {
	switch {
	case rule == "":
		return fail(http.StatusBadRequest, "the rule's name is missing")
	case !c.id.Sees(rule):
		return fail(http.StatusForbidden, "%q is outside this token's prefixes, %q", rule, c.id.Prefixes)
	}
	return nil
}

// prefixes narrows the caller's prefixes to the query's. None means every rule.
func (c *call) prefixes() ([]string, error) {
	asked := c.query.Get("prefix")
	switch {
	case asked == "":
		return c.id.Prefixes, nil
	case c.id.Sees(asked):
		return []string{asked}, nil
	}
	within := slices.DeleteFunc(slices.Clone(c.id.Prefixes), func(own string) bool { return !strings.HasPrefix(own, asked) })
	if len(within) == 0 {
		return nil, c.reach(asked)
	}
	return within, nil
}

func (c *call) body(most int64) ([]byte, error) {
	data, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, most))
	if err != nil {
		return nil, fail(http.StatusBadRequest, "read the body: %w", err)
	}
	return data, nil
}

func (c *call) decode(into any) error {
	data, err := c.body(smallBody)
	if err != nil {
		return err
	}
	return decodeJSON(data, into)
}

func decodeJSON(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fail(http.StatusBadRequest, "the body is not the JSON object that this endpoint takes: %v", err)
	}
	if len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return fail(http.StatusBadRequest, "the body goes on after its JSON object")
	}
	return nil
}

func (c *call) reply(body any) error { return c.replyWith(http.StatusOK, body) }

func (c *call) replyWith(status int, body any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	c.send(status, "application/json", append(text, '\n'))
	return nil
}

func (c *call) send(status int, contentType string, body []byte) {
	c.w.Header().Set("Content-Type", contentType)
	c.w.WriteHeader(status)
	_, _ = c.w.Write(body) // the caller may have gone
}

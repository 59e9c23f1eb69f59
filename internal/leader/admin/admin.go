// Package admin is the HTTP/JSON API with which operators read and change rules
// and look at live usage. Every replica serves it; a standby forwards the live
// views to the leader.
package admin

import (
	"context"
	"net/http"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/base/budget"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/rules"
)

const (
	maxInFlight = 64
	// requestTimeout ends a request before the server's write deadline would.
	requestTimeout = 50 * time.Second
)

// Config is what the API works on.
type Config struct {
	Store *rulestore.Store
	Guard *access.Guard
	Live  Live
	// Transport carries a standby's requests, with the caller's token, to the
	// leader's URL. With TLS it must verify the leader. Nil is Go's default.
	Transport http.RoundTripper
	Log       *zap.Logger
}

type api struct {
	Config
	inFlight *semaphore.Weighted
	surveys  *semaphore.Weighted
	// bodies counts the bytes of the large bodies that are being read.
	bodies *semaphore.Weighted
	// parsing admits one rules text at a time, since each byte of it takes dozens in memory.
	parsing *semaphore.Weighted
	spare   budget.Spare
}

type route struct {
	pattern string
	role    access.Role
	// parameters are the names that the query may hold.
	parameters []string
	answer     func(*call) error
}

func (a *api) routes() []route {
	type names = []string
	return []route{
		{"GET /v1/whoami", access.Read, nil, a.whoami},
		{"GET /v1/rules", access.Read, names{"prefix"}, a.listRules},
		{"GET /v1/rules/{name}", access.Read, nil, a.getRule},
		{"PUT /v1/rules/{name}", access.Admin, names{"dry_run"}, a.putRule},
		{"DELETE /v1/rules/{name}", access.Admin, names{"dry_run"}, a.deleteRule},
		{"GET /v1/rules/{name}/override", access.Read, names{"key"}, a.getOverride},
		{"PUT /v1/rules/{name}/override", access.Admin, names{"key", "dry_run"}, a.putOverride},
		{"DELETE /v1/rules/{name}/override", access.Admin, names{"key", "dry_run"}, a.deleteOverride},
		{"POST /v1/apply", access.Admin, names{"prefix", "prune", "dry_run"}, a.apply},
		{"POST /v1/validate", access.Read, nil, a.validate},
		{"GET /v1/export", access.Read, names{"prefix", "rule"}, a.export},
		{"GET /v1/history", access.Read, names{"prefix"}, a.history},
		{"POST /v1/rollback", access.Admin, names{"revision", "prefix", "dry_run"}, a.rollback},
		{"GET /v1/status", access.Read, nil, a.onLeader(a.status)},
		{"GET /v1/totals", access.Read, names{"rule"}, a.onLeader(a.totals)},
		{"GET /v1/top", access.Read, names{"rule", "n"}, a.onLeader(a.top)},
		{"GET /v1/explain", access.Read, names{"rule", "key"}, a.onLeader(a.explain)},
		{"POST /v1/reset", access.Admin, nil, a.onLeader(a.reset)},
		{"POST /v1/check", access.Use, nil, a.onLeader(a.check)},
	}
}

// New returns the handler of every path under /v1/. It checks tokens itself.
func New(config Config) http.Handler {
	a := &api{
		Config: config, inFlight: semaphore.NewWeighted(maxInFlight),
		surveys: semaphore.NewWeighted(1), bodies: semaphore.NewWeighted(rules.MaxBytes), parsing: semaphore.NewWeighted(1),
	}
	mux := http.NewServeMux()
	for _, route := range a.routes() {
		mux.Handle(route.pattern, config.Guard.HTTP(route.role, a.handler(route)))
	}
	return mux
}

func (a *api) handler(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		c := &call{w: w, r: r.WithContext(ctx), id: access.From(ctx)}
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if err := a.serve(c, route); err != nil {
			a.refuse(c, err)
		}
	}
}

func (a *api) serve(c *call, route route) error {
	if !a.inFlight.TryAcquire(1) {
		return fail(http.StatusServiceUnavailable, "%d requests are already in flight: try again", maxInFlight)
	}
	defer a.inFlight.Release(1)
	defer func() { a.spare.Give(c.reserved) }()
	size := c.r.ContentLength
	switch {
	case size > rules.MaxBytes:
		return &http.MaxBytesError{Limit: rules.MaxBytes}
	case size < 0:
		size = rules.MaxBytes
	}
	if size > smallBody && route.role != access.Use {
		if !a.bodies.TryAcquire(size) {
			return fail(http.StatusServiceUnavailable, "another large request is being read: try again")
		}
		defer a.bodies.Release(size)
	}
	if err := c.parseQuery(route.parameters); err != nil {
		return err
	}
	return route.answer(c)
}

// Caller is who a token belongs to.
type Caller struct {
	Name     string   `json:"name"`
	Role     string   `json:"role"`
	Prefixes []string `json:"prefixes"`
}

func (a *api) whoami(c *call) error {
	return c.reply(Caller{c.author(), c.id.Role.String(), append([]string{}, c.id.Prefixes...)})
}

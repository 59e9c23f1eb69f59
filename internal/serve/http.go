package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/base/version"
)

const (
	headerTimeout = 10 * time.Second
	// transferTimeout bounds reading a request and answering it. A handler
	// that takes longer moves its deadline with an http.ResponseController.
	transferTimeout = time.Minute
	idleTimeout     = 2 * time.Minute
	maxHeaderBytes  = 64 << 10
	// drainTimeout is how long requests in flight may delay a stop.
	drainTimeout = 2 * time.Second
)

// NewRegistry returns a registry with the process's own metrics. The global
// one is not used because an embedded etcd fills it.
func NewRegistry() *prometheus.Registry {
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "ration_build_info", Help: "Always 1; the label is the version.",
		ConstLabels: prometheus.Labels{"version": version.String()},
	})
	build.Set(1)
	registry := prometheus.NewRegistry()
	registry.MustRegister(build, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// Mux returns a mux with /healthz and /readyz, open to all, and /metrics, for
// readers of every rule. ready returns why the server is not ready, or nil.
func Mux(guard *access.Guard, metrics prometheus.Gatherer, ready func() error) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(func() error { return nil }))
	mux.Handle("GET /readyz", probe(ready))
	scrape := promhttp.HandlerFor(metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
	mux.Handle("GET /metrics", guard.HTTP(access.Read, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if access.From(r.Context()).Confined() {
			access.Refuse(w, http.StatusForbidden, "metrics name every rule, so they need a token without prefixes")
			return
		}
		scrape.ServeHTTP(w, r)
	})))
	return mux
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

// HTTP serves handler, behind the guard's TLS and its same-site check, until
// ctx ends. It closes listener.
func HTTP(ctx context.Context, listener net.Listener, handler http.Handler, guard *access.Guard, log *zap.Logger) error {
	server := &http.Server{
		Handler:           guard.SameSite(handler),
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       transferTimeout,
		WriteTimeout:      transferTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          zap.NewStdLog(log.Named("http")),
	}
	if config := guard.TLS(); config != nil {
		listener = tls.NewListener(listener, config)
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return fmt.Errorf("serve HTTP: %w", err)
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if server.Shutdown(drain) != nil {
		_ = server.Close()
	}
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP: %w", err)
	}
	return nil
}

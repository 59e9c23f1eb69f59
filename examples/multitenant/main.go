// Command multitenant is an API that holds each tenant to its own limit,
// however many copies of it run. It finds Ration through RATION_ADDRESS and the
// other RATION_ variables.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/middleware"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "address to serve on")
	flag.Parse()
	if err := run(*listen); err != nil {
		log.Fatal(err)
	}
}

func run(listen string) error {
	limits, err := agent.Connect(context.Background(), "")
	if err != nil {
		return err
	}
	defer limits.Close()

	stopping, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	server := &http.Server{Addr: listen, Handler: routes(limits), ReadHeaderTimeout: 10 * time.Second}
	drained := make(chan error, 1)
	context.AfterFunc(stopping, func() { drained <- server.Shutdown(context.Background()) })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return <-drained
}

func routes(limits *agent.Agent) http.Handler {
	// A real service would take the tenant from a credential that it has checked.
	tenant := middleware.Header("X-Tenant")
	api := &middleware.HTTP{Limiter: limits.Limiter("api"), Key: tenant}
	exports := &middleware.HTTP{Limiter: limits.Limiter("exports"), Key: tenant, AlwaysSetHeaders: true}

	mux := http.NewServeMux()
	mux.Handle("GET /", api.Wrap(say("hello")))
	mux.Handle("POST /exports", api.Wrap(exports.Wrap(say("export started"))))
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if limits.Rules() == nil {
			http.Error(w, "no rules yet", http.StatusServiceUnavailable)
		}
	})
	return mux
}

func say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, text) }
}

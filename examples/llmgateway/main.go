// Command llmgateway limits each user's model tokens, a cost that is known only
// afterwards: it reserves the most that a call could use, then settles.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/middleware"
)

const (
	maxPromptBytes  = 64 << 10
	maxAnswerTokens = 200
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "address to serve on")
	flag.Parse()
	limits, err := agent.Connect(context.Background(), "")
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: *listen, Handler: gateway(limits), ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(errors.Join(server.ListenAndServe(), limits.Close()))
}

func gateway(limits *agent.Agent) http.Handler {
	user := middleware.Header("X-User")
	tokens := limits.Limiter("llm-tokens")
	inFlight := &middleware.HTTP{Limiter: limits.Limiter("llm-calls"), Key: user}

	return inFlight.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxPromptBytes))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		prompt := strings.Fields(string(body))

		reserved, err := tokens.Reserve(r.Context(), user(r), int64(len(prompt)+maxAnswerTokens))
		switch {
		case errors.Is(err, agent.ErrNeverFits):
			http.Error(w, "the prompt is larger than your limit", http.StatusRequestEntityTooLarge)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		case !reserved.Allowed:
			w.Header().Set("Retry-After", strconv.Itoa(int(reserved.RetryAfter/time.Second)+1))
			http.Error(w, "out of tokens", http.StatusTooManyRequests)
		default:
			answer := complete(prompt)
			if err := reserved.Settle(int64(len(prompt) + len(answer))); err != nil {
				log.Print("the estimate stands: ", err)
			}
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			fmt.Fprintln(w, strings.Join(answer, " "))
		}
	}))
}

// complete stands in for a model whose tokens are words.
func complete(prompt []string) []string {
	answer := slices.Clone(prompt[:min(len(prompt), maxAnswerTokens)])
	slices.Reverse(answer)
	return answer
}

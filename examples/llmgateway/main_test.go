package main

import (
	_ "embed"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/ration-limiter/ration/internal/testkit/agenttest"
)

//go:embed rules.yaml
var rulesYAML string

func TestUsersPayForWhatTheyUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := gateway(agenttest.Local(t, rulesYAML))
		ask := func(user string, words int) int {
			request, response := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(strings.Repeat("word ", words))), httptest.NewRecorder()
			request.Header.Set("X-User", user)
			handler.ServeHTTP(response, request)
			return response.Code
		}
		// Each call reserves 250 and uses 100. Unsettled, only four would fit.
		for range 8 {
			assert.Equal(t, http.StatusOK, ask("first", 50))
		}
		assert.Equal(t, http.StatusTooManyRequests, ask("first", 50))
		assert.Equal(t, http.StatusOK, ask("second", 50))
		assert.Equal(t, http.StatusRequestEntityTooLarge, ask("second", 900))
	})
}

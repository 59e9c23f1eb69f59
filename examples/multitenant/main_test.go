package main

import (
	_ "embed"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/ration-limiter/ration/internal/testkit/agenttest"
)

//go:embed rules.yaml
var rulesYAML string

func TestEachTenantGetsItsOwnLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := routes(agenttest.Local(t, rulesYAML))
		admitted := func(method, path, tenant string) (count int) {
			for range 1200 {
				request, response := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
				request.Header.Set("X-Tenant", tenant)
				if handler.ServeHTTP(response, request); response.Code == http.StatusOK {
					count++
				}
			}
			return count
		}
		assert.Equal(t, 5, admitted("GET", "/", "trial-7"))
		assert.Equal(t, 100, admitted("GET", "/", "globex"))
		assert.Equal(t, 1000, admitted("POST", "/exports", "acme"))
		assert.Equal(t, 1200, admitted("GET", "/readyz", "trial-7"))
	})
}

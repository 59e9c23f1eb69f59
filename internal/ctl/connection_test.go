package ctl

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Requests are only built here, never sent.
func TestTheTokenLeavesTheHostOnlyUnderTLS(t *testing.T) {
	for server, sent := range map[string]bool{
		"https://ration.invalid": true, "localhost:1": true, "http://[::1]:1": true,
		"ration.invalid:1": false, "http://localhost.invalid": false,
	} {
		for _, insecure := range []bool{false, true} {
			c := connection{Token: "secret", Insecure: insecure}
			require.NoError(t, c.prepare())
			_, err := c.build(t.Context(), server, get("/v1/status", nil))
			assert.Equal(t, sent || insecure, err == nil, "%s: %v", server, err)
		}
	}
}

func TestADeadReplicaGivesWayAndARedirectIsNotFollowed(t *testing.T) {
	live := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/here", http.StatusTemporaryRedirect)
			return
		}
		fmt.Fprint(w, "here")
	}))
	defer live.Close()
	dead := httptest.NewServer(nil)
	dead.Close()

	s := session{ctx: t.Context(), api: &connection{Server: []string{dead.URL, live.URL}}}
	body, err := s.fetch(get("/here", nil))
	require.NoError(t, err)
	assert.Equal(t, "here", string(body))
	_, err = s.fetch(get("/moved", nil))
	assert.ErrorContains(t, err, "Temporary Redirect")
}

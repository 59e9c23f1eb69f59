package web_test

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/leader/web"
)

func fetch(method, target string) *httptest.ResponseRecorder {
	mux, response := http.NewServeMux(), httptest.NewRecorder()
	web.Mount(mux)
	mux.ServeHTTP(response, httptest.NewRequest(method, target, nil))
	return response
}

func TestEveryFileIsServedUnderThePolicyAndNamesNoOtherSite(t *testing.T) {
	types := map[string]string{".html": "text/html", ".js": "javascript", ".css": "text/css", ".svg": "image/svg+xml"}
	require.NoError(t, fs.WalkDir(os.DirFS("static"), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		response := fetch(http.MethodGet, "/"+strings.TrimSuffix(name, "index.html"))
		assert.Equal(t, http.StatusOK, response.Code, name)
		assert.Contains(t, response.Header().Get("Content-Type"), types[path.Ext(name)], name)
		policy := response.Header().Get("Content-Security-Policy")
		assert.Contains(t, policy, "default-src 'none'", name)
		assert.NotContains(t, policy, "unsafe", name)
		assert.NotContains(t, strings.ReplaceAll(response.Body.String(), "http://www.w3.org/2000/svg", ""), "://", name)
		return nil
	}))
}

func TestNothingElseIsServed(t *testing.T) {
	for _, target := range []string{"/web.go", "/assets/", "/assets/js/", "/assets/none.js", "/assets/%2e%2e/%2e%2e/web.go"} {
		assert.Contains(t, []int{http.StatusBadRequest, http.StatusNotFound}, fetch(http.MethodGet, target).Code, target)
	}
	assert.Equal(t, http.StatusMethodNotAllowed, fetch(http.MethodPost, "/").Code)
}

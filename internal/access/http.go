package access

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// HTTP lets through callers who may act in role. next finds them with From.
func (g *Guard) HTTP(role Role, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, err := g.identify(r.Header.Get("Authorization"), r.TLS, role)
		switch {
		case errors.Is(err, errWrongRole):
			Refuse(w, http.StatusForbidden, err.Error())
		case err != nil:
			w.Header().Set("WWW-Authenticate", `Bearer realm="ration"`)
			Refuse(w, http.StatusUnauthorized, err.Error())
		default:
			next.ServeHTTP(w, r.WithContext(With(r.Context(), id)))
		}
	})
}

// SameSite keeps other sites' pages from driving a server through a browser.
// It refuses cross-origin requests that can change anything, and, where
// neither a certificate nor a token would stop it, DNS rebinding.
func (g *Guard) SameSite(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	checkHost := g.pair == nil && g.tokens == nil && !g.insecure
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case checkHost && rebindable(r):
			Refuse(w, http.StatusForbidden, "the Host header must be localhost or an IP address")
		case origins.Check(r) != nil:
			Refuse(w, http.StatusForbidden, "cross-site requests are refused")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// rebindable reports whether the request came over TCP under a name that
// somebody else's DNS could point here.
func rebindable(r *http.Request) bool {
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix {
		return false
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	return host != "" && !strings.EqualFold(host, "localhost") && net.ParseIP(host) == nil
}

// Refuse answers with status and {"error": message}.
func Refuse(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": message}) // the caller may have gone
}

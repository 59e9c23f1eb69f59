// Package web serves the operators' page from embedded files. The page is a
// client of the admin API and holds no data itself, so it needs no token.
package web

import (
	"embed"
	"net/http"
	"path"
)

//go:embed static
var files embed.FS

// policy lets the page load its own files and call its own server. Trusted
// Types with no policy make the browser refuse to parse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Mount adds the page at / and its files under /assets/.
func Mount(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", serveFile)
	mux.HandleFunc("GET /assets/", serveFile)
}

func serveFile(w http.ResponseWriter, r *http.Request) {
	name := path.Join("static", r.URL.Path)
	if r.URL.Path == "/" {
		name = "static/index.html"
	}
	if path.Ext(name) == "" {
		http.NotFound(w, r) // a directory
		return
	}
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	// The files are small, and an upgrade must not mix old modules with new.
	header.Set("Cache-Control", "no-store")
	http.ServeFileFS(w, r, files, name)
}

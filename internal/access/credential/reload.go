// Package credential is the client's half of access control: TLS settings and
// a bearer token, read from files that may be rotated at any time.
package credential

import (
	"bytes"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// recheckEvery bounds both how long a rotation goes unseen and how often the
// files are read.
const recheckEvery = time.Second

// Reloading is a value parsed from files. It reads them again on use, so it
// needs no goroutine and follows renames and symlink swaps alike.
type Reloading[T any] struct {
	paths  []string
	parse  func(contents [][]byte) (*T, error)
	failed func(error)

	value   atomic.Pointer[T]
	started time.Time
	due     atomic.Int64 // nanoseconds after started

	mu       sync.Mutex
	contents [][]byte
	problem  string
}

// Load parses the files at paths. When a later version is bad, the last good
// value stays and failed, if not nil, is told once.
func Load[T any](parse func(contents [][]byte) (*T, error), failed func(error), paths ...string) (*Reloading[T], error) {
	r := &Reloading[T]{paths: paths, parse: parse, failed: failed, started: time.Now()}
	r.due.Store(int64(recheckEvery))
	if err := r.read(); err != nil {
		return nil, err
	}
	return r, nil
}

// Get returns the newest good value.
func (r *Reloading[T]) Get() *T {
	if now := time.Since(r.started); int64(now) >= r.due.Load() && r.mu.TryLock() {
		defer r.mu.Unlock()
		r.due.Store(int64(now + recheckEvery))
		r.note(r.read())
	}
	return r.value.Load()
}

func (r *Reloading[T]) note(err error) {
	switch {
	case err == nil:
		r.problem = ""
	case err.Error() != r.problem && r.failed != nil:
		r.problem = err.Error()
		r.failed(err)
	}
}

func (r *Reloading[T]) read() error {
	contents := make([][]byte, len(r.paths))
	for i, path := range r.paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		contents[i] = bytes.TrimPrefix(data, []byte("\uFEFF"))
	}
	if slices.EqualFunc(contents, r.contents, bytes.Equal) {
		return nil
	}
	value, err := r.parse(contents)
	if err != nil {
		return err
	}
	r.contents = contents
	r.value.Store(value)
	return nil
}

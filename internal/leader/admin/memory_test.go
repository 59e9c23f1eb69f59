package admin_test

import (
	"fmt"
	"net/http"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// leaveMemory sets the process's memory limit so far above what it uses, for the rest of the test.
func leaveMemory(t *testing.T, bytes int64) {
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	before := debug.SetMemoryLimit(int64(stats.Sys-stats.HeapIdle) + bytes)
	t.Cleanup(func() { debug.SetMemoryLimit(before) })
}

func fileOfOverrides(count int, prefix string) string {
	var file strings.Builder
	file.WriteString("rules:\n- name: large\n  limit: 1/s\n  overrides:\n")
	for i := range count {
		fmt.Fprintf(&file, "  - {key: %s%d, limit: 2/s}\n", prefix, i)
	}
	return file.String()
}

// It is not parallel, since the limit is the whole process's.
func TestNoRequestTakesMoreMemoryThanIsLeft(t *testing.T) {
	root, _, _ := start(t)
	reader := root.as("read")
	root.gets(http.StatusOK, "POST /v1/apply", fileOfOverrides(8000, strings.Repeat("k", 1000)))
	reader.gets(http.StatusOK, "GET /v1/export", "")

	leaveMemory(t, 40<<20)
	hostile := "rules:\n" + strings.Repeat("- a\n", 500_000)
	assert.Contains(t, reader.gets(http.StatusServiceUnavailable, "POST /v1/validate", hostile).body, "cannot spare")
	for _, line := range []string{"GET /v1/export", "GET /v1/export?rule=large", "GET /v1/rules/large", "POST /v1/rollback?revision=1"} {
		root.gets(http.StatusServiceUnavailable, line, "")
	}
	reader.gets(http.StatusOK, "GET /v1/rules", "")
	modest := fileOfOverrides(5000, "k")
	for range 6 {
		reader.gets(http.StatusOK, "POST /v1/validate", modest) // Each gives its memory back.
	}
	root.gets(http.StatusOK, "PUT /v1/rules/small", `{"limit": "1/s"}`)
}

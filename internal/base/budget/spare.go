package budget

import (
	"runtime"
	"runtime/metrics"
	"sync"
)

// Spare lends what the process's memory limit leaves free to brief, large jobs.
// The collector cannot keep a process within that limit if such jobs and the keys
// together need more. The zero value is ready, and it is safe for concurrent use.
type Spare struct {
	mu   sync.Mutex
	lent int64
}

// Take reports whether there is room for a job of that many bytes, which must then
// be given back. What running jobs have allocated counts twice, which errs safely.
func (s *Spare) Take(bytes int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lent+bytes > unusedMemory() {
		runtime.GC() // Garbage may be all that is in the way.
		if s.lent+bytes > unusedMemory() {
			return false
		}
	}
	s.lent += bytes
	return true
}

// Give returns what was taken.
func (s *Spare) Give(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lent -= bytes
}

// unusedMemory is vast if the process has no limit.
func unusedMemory() int64 {
	samples := []metrics.Sample{
		{Name: "/gc/gomemlimit:bytes"},
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	limit, total, released, free := value(0), value(1), value(2), value(3)
	return limit - (total - released - free)
}

package budget

import (
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// assumedLimit stands in where a process has no memory limit.
const assumedLimit = 2 << 30

// Role says how much of its memory a process can spend on keys.
type Role struct{ parts, of int64 }

var (
	// Leader keeps most keys without pointers, so its collector needs little slack.
	Leader = Role{2, 3}
	// Daemon also has connections, waiters and holds to keep.
	Daemon = Role{1, 2}
	// Library is a guest in somebody else's program.
	Library = Role{1, 8}
)

// Default returns the budget of a process that has no memory limit.
func (r Role) Default() int64 { return r.share(assumedLimit) }

// Size returns this process's budget, from GOMEMLIMIT or else its container's limit.
func (r Role) Size() int64 {
	if limit := debug.SetMemoryLimit(-1); limit < math.MaxInt64 {
		return r.share(limit)
	}
	limit, err := memlimit.FromCgroup()
	if err != nil {
		return r.Default() // There is no container, or it has no limit.
	}
	return r.share(int64(min(limit, math.MaxInt64)))
}

func (r Role) share(limit int64) int64 { return max(limit/r.of*r.parts, 1) }

package admin

import (
	"net/http"
	"slices"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

const (
	// smallJob is never refused, so that rules can be mended however full the memory is.
	smallJob = 1 << 20
	// copyFactor is the memory that writing rules out takes, for each byte that they
	// take in a file: a struct for each override, and the text as it grows.
	copyFactor = 8
	// listedRuleBytes is the same for a usual rule in a list, which has no overrides.
	listedRuleBytes = 2 << 10
)

// reserve sets memory aside until the request ends, or refuses the request.
func (a *api) reserve(c *call, bytes int64) error {
	if bytes <= smallJob {
		return nil
	}
	if !a.spare.Take(bytes) {
		return fail(http.StatusServiceUnavailable,
			"this request may take %d MiB, which this replica cannot spare now: try again, ask a standby, or take fewer rules at once", bytes>>20)
	}
	c.reserved += bytes
	return nil
}

// reserveCopy reserves the memory for a copy of some rules.
func (a *api) reserveCopy(c *call, all ...*rules.Rule) error {
	var size int64
	for _, rule := range all {
		size += int64(ruleset.Size(rule))
	}
	return a.reserve(c, copyFactor*size)
}

func (a *api) reserveCopyOfSet(c *call, set *rules.Set) error {
	return a.reserveCopy(c, slices.Collect(set.All())...)
}

package rulestore

import (
	"encoding/json"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// Version identifies the content that an edit expects to replace.
type Version string

const (
	// Absent expects that there is nothing to replace.
	Absent Version = ""
	// Any replaces whatever is there.
	Any Version = "*"
)

// SetVersion returns the version of a set of rules.
func SetVersion(set *rules.Set) Version { return versionOf(ruleset.Digest(set)) }

// RuleVersion returns the version of a rule with its overrides; Absent for nil.
func RuleVersion(rule *rules.Rule) Version {
	if rule == nil {
		return Absent
	}
	return versionOf(ruleset.RuleDigest(rule))
}

// OverrideVersion returns the version of the override that is in force under a
// key or pattern; Absent if there is none.
func OverrideVersion(rule *rules.Rule, key string) Version {
	o, ok := ruleset.Override(rule, key)
	if !ok {
		return Absent
	}
	text, _ := json.Marshal(o) // a compiled override has a valid time
	return versionOf(xxhash.Sum64(text))
}

func versionOf(digest uint64) Version { return Version(strconv.FormatUint(digest, 16)) }

func (expected Version) check(actual Version, what string) error {
	switch expected {
	case Any, actual:
		return nil
	case Absent:
		return refuse(ErrConflict, "%s already exists: to replace it, give its version, %s", what, actual)
	default:
		return refuse(ErrConflict, "someone else changed %s after you read it: read it again, then repeat your edit", what)
	}
}

package rulestore

import (
	"errors"
	"fmt"
)

// The ways in which an edit is refused. A mistake in a rule is a *rules.Error.
var (
	ErrConflict    = errors.New("conflict")
	ErrNotFound    = errors.New("not found")
	ErrOwnedByFile = errors.New("owned by the rules file")
)

// refusal is an error of one of those kinds whose message stands alone.
type refusal struct {
	kind    error
	message string
}

func (r refusal) Error() string { return r.message }
func (r refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return refusal{kind, fmt.Sprintf(format, args...)}
}

// NoSuchRule returns the ErrNotFound for a rule.
func NoSuchRule(name string) error { return refuse(ErrNotFound, "there is no rule %q", name) }

// NoSuchOverride returns the ErrNotFound for an override.
func NoSuchOverride(rule, key string) error {
	return refuse(ErrNotFound, "rule %q has no override %q", rule, key)
}

func ownedByFile(name string) error {
	return refuse(ErrOwnedByFile, "rule %q belongs to the leader's --rules file: edit it there, or set an override", name)
}

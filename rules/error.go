package rules

import (
	"fmt"
	"strings"
)

// Error is one mistake in a rule. Parse joins several with errors.Join.
type Error struct {
	// Line counts from 1. It is 0 if the rule did not come from a file.
	Line int
	// Rule is the rule's name, if it has one.
	Rule string
	// Field is the field at fault, if it is one field.
	Field string
	// Cause says what is wrong.
	Cause string

	// override is the key of the override at fault.
	override *string
}

func (e *Error) Error() string {
	var parts []string
	if e.Line > 0 {
		parts = append(parts, fmt.Sprintf("line %d", e.Line))
	}
	if e.Rule != "" {
		parts = append(parts, "rule "+quote(e.Rule))
	}
	if e.override != nil {
		parts = append(parts, "override "+quote(*e.override))
	}
	if e.Field != "" {
		parts = append(parts, e.Field)
	}
	return strings.Join(append(parts, e.Cause), ": ")
}

func mistake(field, format string, args ...any) *Error {
	return &Error{Field: field, Cause: fmt.Sprintf(format, args...)}
}

func (e *Error) inRule(name string) *Error {
	e.Rule = name
	return e
}

func (e *Error) inOverride(key string) *Error {
	e.override = &key
	return e
}

// orNil keeps a nil *Error from becoming an error that is not nil.
func (e *Error) orNil() error {
	if e == nil {
		return nil
	}
	return e
}

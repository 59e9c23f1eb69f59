// Package access decides who may reach a server and what they may do there:
// TLS, bearer tokens with roles, and the guards of an open loopback port.
package access

import (
	"context"
	"slices"
	"strings"
)

// Role is what a token may do.
type Role uint8

const (
	// Public is what needs no token. No token has this role.
	Public Role = iota
	// Use spends from limits.
	Use
	// Read looks at rules, usage and metrics.
	Read
	// Admin changes rules, and may also use and read.
	Admin
)

func (r Role) String() string { return [...]string{"public", "use", "read", "admin"}[r] }

// Identity is a caller. The zero value may do only what is Public.
type Identity struct {
	// Name is what history records.
	Name string
	Role Role
	// Prefixes, if any, confine the caller to rules whose names start with one.
	Prefixes []string
}

// Can reports whether the caller may act in the given role.
func (id Identity) Can(role Role) bool {
	return role == Public || id.Role == role || id.Role == Admin
}

// Confined reports whether some rules are hidden from the caller.
func (id Identity) Confined() bool { return len(id.Prefixes) > 0 }

// Sees reports whether the named rule is within the caller's reach.
func (id Identity) Sees(rule string) bool {
	if !id.Confined() {
		return id.Role != Public
	}
	return slices.ContainsFunc(id.Prefixes, func(prefix string) bool { return strings.HasPrefix(rule, prefix) })
}

type identityKey struct{}

// With returns a context that carries the caller.
func With(ctx context.Context, id Identity) context.Context {
	return context.WithValue(ctx, identityKey{}, id)
}

// From returns the caller that a Guard put in ctx.
func From(ctx context.Context) Identity {
	id, _ := ctx.Value(identityKey{}).(Identity)
	return id
}

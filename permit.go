package ration

import (
	"sync/atomic"

	"github.com/ration-limiter/ration/internal/claim"
)

// Permit is a place under a concurrency limit. It comes back by itself if the
// process dies.
type Permit struct {
	Decision
	released atomic.Bool

	permitClaim //nolint:unused // Package claim reaches it through a promoted method.
	release     func()
}

type permitClaim = claim.PermitField //nolint:unused // It keeps the embedded field unexported.

// NewPermit returns a permit that release gives back, for other implementations
// of Limiter. release may be nil.
func NewPermit(decision Decision, release func()) *Permit {
	return &Permit{Decision: decision, release: release}
}

// Release gives the permit back. Releasing twice, or a refused or nil permit, is harmless.
func (p *Permit) Release() {
	if p == nil || p.released.Swap(true) {
		return
	}
	held := claim.OfPermit(p)
	switch {
	case p.release != nil:
		p.release()
	case held.Owner == nil:
	case held.Since == 0 && held.Place.Release():
	default:
		held.Owner.Release(held.Key, held.Since)
	}
}

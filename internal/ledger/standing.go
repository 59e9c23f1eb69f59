package ledger

import (
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Standing stock takes a book, and a new leader must hear of all of it.
const (
	// An agent gets none once it has a part in mostStanding keys, which the roster has room
	// for should it die, or in its part of fleetStanding.
	mostStanding, fleetStanding = 8000, 200_000
	// Each call is told to every holder, so a key has at most mostHolders with standing stock.
	mostHolders = 32
)

// mayStand returns the most standing stock that an agent may have of a key.
func (l *Ledger) mayStand(a *account, r *session.Report, usage *protocol.Usage) int64 {
	if usage.Standing == 0 || !a.splittable() || a.lossy() {
		return 0
	}
	if !usage.Holding() {
		roomy := l.memory.keys.Free() > l.memory.keys.Size()/2 && (a.shared == nil || a.shared.book.HolderCount() < mostHolders)
		if !roomy || r.Link.Member().Holdings() >= min(mostStanding, fleetStanding/max(len(l.members.All()), 1)) {
			return 0
		}
	}
	return share.MostStanding(a.limit())
}

// turnsSoon reports whether a quota that has holders is about to turn, or has done so unseen.
func (a *account) turnsSoon(at tokens.Moment) bool {
	if a.shared == nil || a.limit().Kind != rules.Quota {
		return false
	}
	return a.pool.Level() != a.shared.reviewedLevel || a.risesSoon(at)
}

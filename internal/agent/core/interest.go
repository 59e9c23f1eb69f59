package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const (
	// A process subscribes once it has asked for more than one key, over at least
	// subscribeAfter. One that is short-lived never does, and so cannot die with an allowance.
	subscribeAfter = 2 * time.Second
	// It loses interest after unusedFor without a call.
	unusedFor = time.Minute
)

// interest is whether a process wants an allowance for a rule. Its zero value does not.
type interest struct {
	// asks is zero, or since firstAt. firstKey is the hash of the first one's key.
	asks            int
	firstAt, usedAt time.Duration
	firstKey        uint64
	manyKeys        bool
	wanted          bool
	cost            usualCost
	// admitted is the rule's count of this process's own calls, which last rose at ownAt.
	admitted int64
	ownAt    time.Duration
}

// noteAsk counts an ask that an allowance might have spared.
func (i *interest) noteAsk(now time.Duration, key string, cost int64) {
	if i.asks == 0 || now-i.usedAt > unusedFor {
		*i = interest{firstAt: now, firstKey: protocol.Hash(key), admitted: i.admitted, ownAt: tokens.LongAgo}
	}
	i.asks++
	i.usedAt = now
	i.cost.add(cost)
	i.manyKeys = i.manyKeys || protocol.Hash(key) != i.firstKey
	i.wanted = i.manyKeys && now-i.firstAt >= subscribeAfter
}

// follow takes the count of this process's own admissions. It returns whether the
// process wants an allowance, and whether that is for calls of its own.
func (i *interest) follow(now time.Duration, admitted int64) (wanted, own bool) {
	if admitted != i.admitted {
		i.admitted, i.ownAt, i.usedAt = admitted, now, now
	}
	if now-i.usedAt > unusedFor {
		i.asks, i.wanted = 0, false
	}
	return i.wanted, i.wanted && now-i.ownAt <= unusedFor
}

// usualCost follows the median of the costs, on which a few large ones have little effect.
type usualCost struct {
	median int64
	// stated is a little more, and changes only when the median has moved far.
	stated int64
}

func (u *usualCost) add(cost int64) {
	switch step := u.median/4 + 1; {
	case u.median == 0:
		u.median = cost
	case cost > u.median:
		u.median = min(u.median+step, cost)
	default:
		u.median = max(u.median-step, cost)
	}
	if u.median > u.stated || 3*u.median <= u.stated+1 {
		u.stated = min(u.median+u.median/2, rules.MaxTokens)
	}
}

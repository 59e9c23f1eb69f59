package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// pause stops a key on every host. Those that hold nothing find out when they ask.
func (l *Ledger) pause(at tokens.Moment, s *shard, a *account, span time.Duration) {
	if a.evidence.collecting() {
		news := a.evidence.openNews(at, a.limit())
		news.pausedUntil = max(news.pausedUntil, at.Now+span)
	}
	left := a.paused(at.Now)
	if span <= left {
		return
	}
	a.needExtra().pausedUntil = at.Now + span
	switch {
	case left > 0 && span-left < l.Interval():
		// Many hosts may get the same refusal from a vendor, and each pauses the key.
	case a.rule().Mode == rules.Optimistic:
		l.tellEveryone(at, s, a)
	case a.shared != nil:
		a.shared.book.NoteChange()
		a.shared.book.Tell(at.Now, tokens.Forever, func() protocol.State { return l.state(at, s, a) })
	}
}

// tellEveryone sends a key's level to all agents, since any may have the key.
func (l *Ledger) tellEveryone(at tokens.Moment, s *shard, a *account) {
	if !a.hashed { // No agent has an entry for a bucket.
		l.members.Tell(protocol.Level{Key: a.key(), State: l.state(at, s, a)})
	}
}

// Reset refills a key and ends its debt and its pause.
func (l *Ledger) Reset(now time.Duration, key protocol.Key) {
	at := l.moment(now)
	l.withAccount(at, key, withinCap, func(s *shard, a *account) {
		a.refill(at, l.term)
		a.unsaved = true
		if a.extra != nil {
			a.extra.pausedUntil = 0
		}
		l.tellEveryone(at, s, a)
		l.react(at, s, a)
	})
	l.rouse()
}

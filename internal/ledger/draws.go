package ledger

import (
	"strings"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
)

// Draws implements session.Handler. A key that has an account is answered with its
// level, which its agent keeps for the next leader.
func (l handler) Draws(r *session.Report, draws *protocol.Draws) {
	t := l.rulebook.Load().tables[draws.Rule]
	if t == nil {
		return
	}
	at := l.moment(r.Now)
	// Otherwise they were written off when the agent's lease ended.
	booked := r.Term != l.term || r.Link.Member().HasAllowance()
	terms, mayBeBrief := l.briefTerms(at.Now, t)
	mayBeBrief = mayBeBrief && booked && r.Fresh
	var levels []protocol.Level
	var count int64
	for draw := range draws.All() {
		count++
		draw.Age += r.Delay
		hash := protocol.Hash(draw.Name)
		s := &l.shards[l.shardAt(hash)]
		s.mu.Lock()
		if !mayBeBrief || t.rule.Load() != terms.rule || !s.drawBriefly(at.Now, t, &terms, &draw, hash) {
			levels = l.drawFromAccount(at, s, r, protocol.Key{Rule: draws.Rule, Name: draw.Name}, &draw, booked, levels)
		}
		s.mu.Unlock()
	}
	t.allowances.charges.Add(count)
	if len(levels) > 0 {
		r.Link.Tell(levels...)
	}
}

// drawFromAccount appends the key's level to levels.
func (l *Ledger) drawFromAccount(
	at tokens.Moment, s *shard, r *session.Report, key protocol.Key, draw *protocol.Draw, booked bool, levels []protocol.Level,
) []protocol.Level {
	a := l.open(at, int(s.index), key, withinCap)
	if a == nil {
		return levels
	}
	defer s.touch(at, a)
	switch {
	case !r.Fresh:
	case booked:
		l.chargeDraw(at, s, a, draw)
	default:
		a.resolve(draw.Tokens)
	}
	a.unsaved = a.unsaved || r.Closing
	if last := len(levels) - 1; last >= 0 && levels[last].Key == key {
		levels[last].State = l.state(at, s, a)
		return levels
	}
	key.Name = strings.Clone(key.Name) // It would keep all the draws in memory.
	return append(levels, protocol.Level{Key: key, State: l.state(at, s, a)})
}

func (l *Ledger) chargeDraw(at tokens.Moment, s *shard, a *account, draw *protocol.Draw) {
	al, when := &a.table.allowances, at.Now
	if al.book.Ceiling() > 0 && a.underAllowances() {
		when -= min(draw.Age, lateness(a.limit()))
	}
	a.settleAside(at, draw.Tokens, when, al.anyKey.Load())
	a.noteChange(at.Now)
	a.tally(at.Now, draw.Tokens, 0)
	if a.shared != nil {
		a.shared.book.NoteChange()
	}
	if a.hasQueue() || a.available() < 0 {
		l.react(at, s, a)
	}
}

package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
)

// This file is what becomes of tickets when their daemon ends.

// keepPermits moves a daemon's remote permits of one key out of its share, which is
// about to end. One that died may have issued all that it had not lent on, so that is kept too.
func (ts *tickets) keepPermits(now time.Duration, link *session.Link, key protocol.Key, book *share.Permits, why session.Reason) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	m := link.Member()
	var moved int64
	if from := ts.issuers[m.ID()]; from != nil {
		for _, t := range from.byKey[key] {
			switch {
			case t.moved:
				moved += t.permits()
			case t.permits() > 0 && t.pinnedIn == nil:
				t.pinnedIn = book
				book.SetAside(m, t.Cost)
			}
		}
	}
	var rest protocol.Usage
	book.DescribeHolder(m, &rest)
	unreported := rest.Held.Cap - rest.Lent - moved
	if why == session.Expired && rest.Keep > 0 && unreported > 0 && ts.find(m.ID(), key, unnamed) == nil {
		ts.add(link, protocol.Ticket{ID: unnamed, Key: key, TTL: rest.Keep, Permit: true, Cost: unreported}, now).pinnedIn = book
		book.SetAside(m, unreported)
	}
}

// endIssuer starts the ttls of a daemon's tickets.
func (ts *tickets) endIssuer(now time.Duration, m *session.Member) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	from := ts.issuers[m.ID()]
	if from == nil {
		return
	}
	from.endedAt = min(now, m.Expires())
	for _, t := range from.all() {
		if t.moved {
			ts.remove(t, nil)
		} else {
			ts.lapses.Push(t.lapsesAt(), t)
		}
	}
}

func (t *ticket) lapsesAt() time.Duration { return tokens.Add(t.issuer.endedAt, tokens.AtMost(t.TTL)) }

// takeLapsed removes the tickets whose ttls have run out, and returns when the next will.
func (ts *tickets) takeLapsed(now time.Duration) (gone []*ticket, next time.Duration) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for ts.lapses.Next() <= now {
		if _, t := ts.lapses.Pop(); t.lapsesAt() <= now {
			gone = ts.remove(t, gone)
		}
	}
	return gone, ts.lapses.Next()
}

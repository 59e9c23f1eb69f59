package ledger

import (
	"maps"
	"slices"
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

// addTo adds the tickets of daemons that are not listed to a roster's absent agents, as far
// as they fit into room. A permit that does not fit is still kept, but cannot be taken over.
func (ts *tickets) addTo(now time.Duration, absent []protocol.Absent, listed map[protocol.AgentID]bool, room int) []protocol.Absent {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(ts.issuers)) {
		if listed[id] {
			continue
		}
		from := ts.issuers[id]
		from.stored = true
		i := slices.IndexFunc(absent, func(a protocol.Absent) bool { return a.ID == id })
		if i < 0 {
			i = len(absent)
			absent = append(absent, protocol.Absent{ID: id, Lease: min(from.endedAt, from.member.Expires()) - now})
		}
		room = from.addTo(now, &absent[i], room)
	}
	return absent
}

// addTo returns the room that is left.
func (from *issuer) addTo(now time.Duration, absent *protocol.Absent, room int) int {
	places := map[protocol.Key]int{}
	for i := range absent.Usages {
		places[absent.Usages[i].Key] = i
	}
	for _, t := range from.all() {
		place, held := places[t.Key]
		if !held && t.pinnedIn != nil && room >= storedBytes(t.Key) {
			room -= storedBytes(t.Key)
			place, held = len(absent.Usages), true
			places[t.Key] = place
			absent.Usages = append(absent.Usages, protocol.Usage{Key: t.Key})
		}
		named := t.ID != unnamed && !t.moved && room >= storedBytes(t.Key)
		if named {
			room -= storedBytes(t.Key)
			absent.Tickets = append(absent.Tickets, t.message(now))
		}
		if held && t.Permit {
			t.countIn(&absent.Usages[place], named)
		}
	}
	return room
}

// countIn brings a daemon's stored holding up to date with one of its permits.
func (t *ticket) countIn(usage *protocol.Usage, named bool) {
	switch {
	case t.moved:
		usage.Held.Cap = max(usage.Held.Cap-t.Cost, 0)
		usage.InUse = min(usage.InUse, usage.Held.Cap)
		return
	case t.pinnedIn != nil:
		usage.Held.Cap += t.Cost
		usage.InUse += t.Cost
	}
	if !named {
		usage.Keep = max(usage.Keep, t.TTL)
	}
}

package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// This file is how the roster stores the tickets of daemons that it does not list.

// addTo adds them to a roster's absent agents, as far as they fit into room. Permits are
// counted first. One that then has no room for its id is still kept, but cannot be taken over.
func (ts *tickets) addTo(now time.Duration, absent []protocol.Absent, listed map[protocol.AgentID]bool, room int) []protocol.Absent {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	places := make(map[protocol.AgentID]int, len(absent))
	for i := range absent {
		places[absent[i].ID] = i
	}
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(ts.issuers)), func(id protocol.AgentID) bool { return listed[id] })
	for _, id := range ids {
		from := ts.issuers[id]
		from.stored = true
		if _, known := places[id]; !known {
			places[id] = len(absent)
			absent = append(absent, protocol.Absent{ID: id, Lease: min(from.endedAt, from.member.Expires()) - now})
		}
		room = from.countPermits(&absent[places[id]], room)
	}
	for _, id := range ids {
		if room > itemBytes {
			room = ts.issuers[id].name(now, &absent[places[id]], room)
		}
	}
	return absent
}

// countPermits brings a daemon's stored holdings up to date with its permits. Like
// the next, it returns the room that is left.
func (from *issuer) countPermits(absent *protocol.Absent, room int) int {
	holdings := map[protocol.Key]protocol.Usage{}
	for _, usage := range absent.Usages {
		holdings[usage.Key] = usage
	}
	for key, tickets := range from.byKey {
		usage, held := holdings[key]
		for _, t := range tickets {
			t.countIn(&usage)
		}
		if !held && usage.Holding() && room >= storedBytes(key) {
			usage.Key, held = key, true
			room -= storedBytes(key)
		}
		if held {
			usage.Held.Cap = max(usage.Held.Cap, 0)
			usage.InUse = min(usage.InUse, usage.Held.Cap)
			holdings[key] = usage
		}
	}
	absent.Usages = slices.SortedFunc(maps.Values(holdings), func(a, b protocol.Usage) int { return a.Key.Compare(b.Key) })
	return room
}

func (t *ticket) countIn(usage *protocol.Usage) {
	switch {
	case !t.Permit:
	case t.moved:
		usage.Held.Cap -= t.Cost
	case t.pinnedIn != nil:
		usage.Held.Cap += t.Cost
		usage.InUse += t.Cost
		usage.Keep = max(usage.Keep, t.TTL)
	}
}

// name stores the tickets themselves.
func (from *issuer) name(now time.Duration, absent *protocol.Absent, room int) int {
	for _, t := range from.all() {
		if t.ID != unnamed && !t.moved && room >= storedBytes(t.Key) {
			room -= storedBytes(t.Key)
			absent.Tickets = append(absent.Tickets, t.message(now))
		}
	}
	return room
}

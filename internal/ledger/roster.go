package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
)

// roster tracks which agents etcd lists. Only those are granted anything, so
// that the next leader knows whom to wait for.
type roster struct {
	// listed and absent are what the next write stores.
	listed map[protocol.AgentID]bool
	absent map[protocol.AgentID]*absentee
	// seats is the stored roster, less anybody that a write under way removes.
	seats map[protocol.AgentID]int
	size  int
	// leaving lists agents that are gone.
	leaving map[protocol.AgentID]departure
	// closed has the seats of those that said so.
	closed  map[protocol.AgentID]bool
	changed bool
}

type departure struct {
	// from is when a checkpoint must begin to hold all the agent's usage.
	from time.Duration
	// holds is nil if the agent holds nothing by then.
	holds *absentee
}

func (r *roster) load(ids []protocol.AgentID) {
	r.listed, r.absent = map[protocol.AgentID]bool{}, map[protocol.AgentID]*absentee{}
	r.leaving, r.closed = map[protocol.AgentID]departure{}, map[protocol.AgentID]bool{}
	for _, id := range ids {
		r.listed[id] = true
	}
	r.store(ids)
}

func (r *roster) store(ids []protocol.AgentID) {
	r.seats, r.size = make(map[protocol.AgentID]int, len(ids)), len(ids)
	for position, id := range ids {
		r.seats[id] = position
	}
	maps.DeleteFunc(r.closed, func(id protocol.AgentID, _ bool) bool { return !r.seated(id) })
}

func (r *roster) seated(id protocol.AgentID) bool {
	_, stored := r.seats[id]
	return stored
}

// present reports whether an agent is listed, and not about to leave.
func (r *roster) present(id protocol.AgentID) bool {
	_, leaving := r.leaving[id]
	return r.listed[id] && !leaving
}

// expected returns how many agents another leader could be serving.
func (r *roster) expected() int { return len(r.seats) - len(r.closed) }

// join lists an agent, and seats it if it is stored already.
func (r *roster) join(link *session.Link) (seated bool) {
	id := link.Member().ID()
	r.changed = r.changed || !r.listed[id]
	delete(r.leaving, id)
	delete(r.absent, id)
	r.listed[id] = true
	seated = r.seat(link)
	r.changed = r.changed || !seated
	return seated
}

func (r *roster) seat(link *session.Link) bool {
	id := link.Member().ID()
	if !r.seated(id) || !r.listed[id] {
		return false
	}
	link.Member().SetUnlisted(false)
	link.SetSeats([]protocol.Seat{{Position: r.seats[id], Count: r.size}})
	return true
}

// seatUnlisted lets an agent begin without etcd, as one of so many. One whose confirmed
// lease still runs must wait, since the next leader may know it as absent, with a smaller share.
func (r *roster) seatUnlisted(now time.Duration, m *session.Member, members int) {
	link := m.Link()
	if link.Ended() || link.Seated() || now < m.ConfirmedUntil() {
		return
	}
	m.SetUnlisted(true)
	link.SetUnconfirmed(true)
	link.SetSeats([]protocol.Seat{{Position: r.size, Count: max(r.size+1, members)}})
}

func (r *roster) leave(id protocol.AgentID, from time.Duration, holds *absentee) {
	if r.listed[id] || r.absent[id] != nil {
		r.leaving[id] = departure{from, holds}
	}
}

// forget is leave for an agent that holds nothing now. One that etcd has never listed goes at once.
func (r *roster) forget(m *session.Member, now time.Duration) {
	if m.Unlisted() && !r.seated(m.ID()) {
		delete(r.listed, m.ID())
		delete(r.leaving, m.ID())
		r.changed = true
	}
	r.leave(m.ID(), now, nil)
}

func (r *roster) absentBytes() (bytes int) {
	for _, gone := range r.absent {
		bytes += gone.bytes()
	}
	for _, d := range r.leaving {
		if d.holds != nil {
			bytes += d.holds.bytes()
		}
	}
	return bytes
}

// saved removes the agents whose usage a checkpoint begun at that time has stored.
func (r *roster) saved(begun time.Duration) (changed bool) {
	for id, d := range r.leaving {
		if d.from > begun {
			continue
		}
		delete(r.leaving, id)
		delete(r.listed, id)
		delete(r.absent, id)
		if d.holds != nil {
			r.absent[id] = d.holds
		}
		r.changed = true
	}
	return r.changed
}

// Roster is whom a new leader must allow for.
type Roster struct {
	// Present agents are waited for.
	Present []protocol.AgentID
	Absent  []protocol.Absent
}

// Roster returns the roster to store, if it has changed. The driver writes one
// at a time, retrying until it succeeds or the term ends, and then calls
// RosterStored.
func (l *Ledger) Roster(now time.Duration) (roster Roster, changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &l.roster
	if !l.tickets.changed.Swap(false) && !r.changed {
		return Roster{}, false
	}
	r.changed = false
	maps.DeleteFunc(r.seats, func(id protocol.AgentID, _ int) bool { return !r.listed[id] })
	maps.DeleteFunc(r.closed, func(id protocol.AgentID, _ bool) bool { return !r.listed[id] })
	roster.Present = slices.Sorted(maps.Keys(r.listed))
	for _, id := range slices.Sorted(maps.Keys(r.absent)) {
		gone := r.absent[id]
		roster.Absent = append(roster.Absent, protocol.Absent{
			ID: id, Applied: gone.applied, Lease: gone.expires - now, Usages: slices.Clone(gone.holdings), Subscriptions: gone.subscriptions,
		})
	}
	roster.Absent = l.tickets.addTo(now, roster.Absent, r.listed, maxAbsentBytes-r.absentBytes())
	return roster, true
}

// RosterStored lets the agents of a stored roster begin.
func (l *Ledger) RosterStored(present []protocol.AgentID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roster.store(present)
	for _, m := range l.members.All() {
		l.roster.seat(m.Link())
	}
}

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
	// listed is what the next write stores.
	listed map[protocol.AgentID]bool
	// seats is the stored roster, less anybody that a write under way removes.
	seats map[protocol.AgentID]int
	size  int
	// leaving lists agents that are gone, with the time from which a checkpoint
	// that begins will hold all their usage.
	leaving map[protocol.AgentID]time.Duration
	changed bool
}

func (r *roster) load(ids []protocol.AgentID) {
	r.listed, r.leaving = map[protocol.AgentID]bool{}, map[protocol.AgentID]time.Duration{}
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
}

// join lists an agent, and seats it if it is stored already.
func (r *roster) join(link *session.Link) (seated bool) {
	id := link.Member().ID()
	delete(r.leaving, id)
	r.listed[id] = true
	seated = r.seat(link)
	r.changed = r.changed || !seated
	return seated
}

func (r *roster) seat(link *session.Link) bool {
	position, stored := r.seats[link.Member().ID()]
	if stored {
		link.SetSeats([]protocol.Seat{{Position: position, Count: r.size}})
	}
	return stored
}

func (r *roster) leave(id protocol.AgentID, from time.Duration) {
	if r.listed[id] {
		r.leaving[id] = from
	}
}

// saved removes the agents whose usage a checkpoint begun at that time has stored.
func (r *roster) saved(begun time.Duration) (changed bool) {
	for id, from := range r.leaving {
		if from <= begun {
			delete(r.leaving, id)
			delete(r.listed, id)
			r.changed = true
		}
	}
	return r.changed
}

// Roster returns the roster to store, if it has changed. The driver writes one
// at a time, retrying until it succeeds or the term ends, and then calls
// RosterStored.
func (l *Ledger) Roster() (ids []protocol.AgentID, changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &l.roster
	if !r.changed {
		return nil, false
	}
	r.changed = false
	maps.DeleteFunc(r.seats, func(id protocol.AgentID, _ int) bool { return !r.listed[id] })
	return slices.Sorted(maps.Keys(r.listed)), true
}

// RosterStored lets the agents of a stored roster begin.
func (l *Ledger) RosterStored(ids []protocol.AgentID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roster.store(ids)
	for _, m := range l.members.All() {
		l.roster.seat(m.Link())
	}
}

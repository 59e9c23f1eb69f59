package daemon

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	"github.com/ration-limiter/ration/internal/protocol"
)

// rememberedSettles is how many later settles a retry may follow and still be
// told that it succeeded. An older one counts once too, but is told "expired".
const rememberedSettles = 1 << 16

var errNoHold = fmt.Errorf("%w: it has expired, or was never issued", daemonapi.ErrExpired)

// hold is a reservation or a permit that a remote caller holds.
type hold struct {
	ticket      core.Ticket
	permit      *ration.Permit
	reservation *ration.Reservation

	expires time.Time
	timer   *time.Timer
}

func (h *hold) rule() string { return h.ticket.Key.Rule }

// idText is a ticket's id as callers see it.
func idText(id protocol.TicketID) string { return strconv.FormatUint(uint64(id), 16) }

// parseID returns zero, which is no ticket's id, for any other text.
func parseID(text string) protocol.TicketID {
	id, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return 0
	}
	return protocol.TicketID(id)
}

func newID() protocol.TicketID {
	var random [8]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return protocol.TicketID(binary.BigEndian.Uint64(random[:]) | 1)
}

type settlement struct {
	rule string
	cost int64
}

// holds keeps each hold under an id that cannot be guessed, and ends those
// whose holders vanish. The leader has a ticket for each, which outlives the daemon.
type holds struct {
	capacity int
	tickets  *core.Tickets
	now      func() time.Duration

	mu      sync.Mutex
	live    map[protocol.TicketID]*hold
	byRule  map[string]int
	settled map[protocol.TicketID]settlement
	// settleOrder lists settled's ids, oldest first.
	settleOrder []protocol.TicketID
	expired     uint64
}

func newHolds(capacity int, tickets *core.Tickets, now func() time.Duration) *holds {
	h := &holds{
		capacity: capacity, tickets: tickets, now: now,
		live: map[protocol.TicketID]*hold{}, byRule: map[string]int{}, settled: map[protocol.TicketID]settlement{},
	}
	tickets.OnMoved(h.letGo)
	return h
}

// checkRoom lets a rule fill only half of what other rules leave, so that one
// careless program cannot shut out the rest. Calls in flight may pass it together.
func (h *holds) checkRoom(rule string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if own := h.byRule[rule]; own >= h.capacity-len(h.live) {
		return fmt.Errorf("%w: rule %q has %d reservations or permits outstanding", daemonapi.ErrOverloaded, rule, own)
	}
	return nil
}

func (h *holds) add(held *hold) (id string) {
	held.ticket.ID = newID()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tickets.Open(h.now(), held.ticket)
	h.insert(held)
	return idText(held.ticket.ID)
}

// adopt adds the hold that take makes of a ticket, unless another call has just done so.
func (h *holds) adopt(ticket core.Ticket, take func() *hold) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.has(ticket.ID) {
		h.insert(take())
	}
}

func (h *holds) insert(held *hold) {
	id := held.ticket.ID
	h.live[id] = held
	h.byRule[held.rule()]++
	held.expires = time.Now().Add(held.ticket.TTL)
	held.timer = time.AfterFunc(held.ticket.TTL, func() { h.expire(id) })
}

// knows reports whether the daemon can answer for an id without asking the leader.
func (h *holds) knows(id protocol.TicketID) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return id == 0 || h.has(id)
}

func (h *holds) has(id protocol.TicketID) bool {
	_, settled := h.settled[id]
	return settled || h.live[id] != nil
}

// announce tells the leader of the ttl that a renewal will have. It returns the ticket as it is until then.
func (h *holds) announce(caller access.Identity, id protocol.TicketID, ttl time.Duration) (core.Ticket, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	held := h.find(caller, id)
	if held == nil {
		return core.Ticket{}, errNoHold
	}
	next := held.ticket
	next.TTL = cmp.Or(ttl, next.TTL)
	h.tickets.Open(h.now(), next)
	return held.ticket, nil
}

func (h *holds) renew(caller access.Identity, id protocol.TicketID, ttl time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	held := h.find(caller, id)
	if held == nil {
		return errNoHold
	}
	held.ticket.TTL = cmp.Or(ttl, held.ticket.TTL)
	held.expires = time.Now().Add(held.ticket.TTL)
	held.timer.Reset(held.ticket.TTL)
	return nil
}

func (h *holds) release(caller access.Identity, id protocol.TicketID) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	held := h.find(caller, id)
	if held == nil {
		return nil
	}
	if held.permit == nil {
		return fmt.Errorf("%w: this id is a reservation's; settle it", ration.ErrInvalid)
	}
	h.end(id, held)
	return nil
}

func (h *holds) settle(caller access.Identity, id protocol.TicketID, cost int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if before, repeated := h.settled[id]; repeated && caller.Sees(before.rule) {
		if before.cost != cost {
			return fmt.Errorf("%w, at a cost of %d", ration.ErrSettled, before.cost)
		}
		return nil
	}
	held := h.find(caller, id)
	if held == nil {
		return errNoHold
	}
	if held.reservation == nil {
		return fmt.Errorf("%w: this id is a permit's; release it", ration.ErrInvalid)
	}
	h.tickets.End(h.now(), id)
	if err := held.reservation.Settle(cost); err != nil {
		h.tickets.Open(h.now(), held.ticket)
		return err
	}
	h.end(id, held)
	h.settled[id] = settlement{rule: held.rule(), cost: cost}
	h.settleOrder = append(h.settleOrder, id)
	if len(h.settleOrder) > rememberedSettles {
		delete(h.settled, h.settleOrder[0])
		h.settleOrder = h.settleOrder[1:]
	}
	return nil
}

func (h *holds) expire(id protocol.TicketID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// The timer may have fired just before a renewal took the lock.
	if held := h.live[id]; held != nil && !time.Now().Before(held.expires) {
		h.expired++
		h.end(id, held)
	}
}

// letGo ends a hold that another daemon has taken over.
func (h *holds) letGo(id protocol.TicketID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if held := h.live[id]; held != nil {
		h.tickets.Yield(h.now(), id)
		h.end(id, held)
	}
}

// close leaves the holds to the leader, which keeps them for their ttls.
func (h *holds) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, held := range h.live {
		held.timer.Stop()
	}
}

func (h *holds) counts() (live int, expired uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.live), h.expired
}

// find treats a hold of a rule that the caller cannot see as missing.
func (h *holds) find(caller access.Identity, id protocol.TicketID) *hold {
	if held := h.live[id]; held != nil && caller.Sees(held.rule()) {
		return held
	}
	return nil
}

// end releases a permit. A reservation that was not settled keeps its estimate.
func (h *holds) end(id protocol.TicketID, held *hold) {
	held.timer.Stop()
	h.tickets.End(h.now(), id)
	delete(h.live, id)
	h.byRule[held.rule()]--
	if h.byRule[held.rule()] == 0 {
		delete(h.byRule, held.rule())
	}
	if held.permit != nil {
		held.permit.Release()
	}
}

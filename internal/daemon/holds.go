package daemon

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
)

// rememberedSettles is how many later settles a retry may follow and still be
// told that it succeeded. An older one counts once too, but is told "expired".
const rememberedSettles = 1 << 16

var errNoHold = fmt.Errorf("%w: it has expired, or came from another daemon", daemonapi.ErrExpired)

// hold is a reservation or a permit that a remote caller holds.
type hold struct {
	rule        string
	permit      *ration.Permit
	reservation *ration.Reservation

	ttl     time.Duration
	expires time.Time
	timer   *time.Timer
}

type settlement struct {
	rule string
	cost int64
}

// holds keeps each hold under an id that cannot be guessed, and ends those
// whose holders vanish.
type holds struct {
	capacity int

	mu      sync.Mutex
	live    map[string]*hold
	byRule  map[string]int
	settled map[string]settlement
	// settleOrder lists settled's ids, oldest first.
	settleOrder []string
	expired     uint64
}

func newHolds(capacity int) *holds {
	return &holds{capacity: capacity, live: map[string]*hold{}, byRule: map[string]int{}, settled: map[string]settlement{}}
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
	id = rand.Text()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.live[id] = held
	h.byRule[held.rule]++
	held.expires = time.Now().Add(held.ttl)
	held.timer = time.AfterFunc(held.ttl, func() { h.expire(id) })
	return id
}

func (h *holds) renew(caller access.Identity, id string, ttl time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	held := h.find(caller, id)
	if held == nil {
		return errNoHold
	}
	held.ttl = cmp.Or(ttl, held.ttl)
	held.expires = time.Now().Add(held.ttl)
	held.timer.Reset(held.ttl)
	return nil
}

func (h *holds) release(caller access.Identity, id string) error {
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

func (h *holds) settle(caller access.Identity, id string, cost int64) error {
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
	if err := held.reservation.Settle(cost); err != nil {
		return err
	}
	h.end(id, held)
	h.settled[id] = settlement{rule: held.rule, cost: cost}
	if h.settleOrder = append(h.settleOrder, id); len(h.settleOrder) > rememberedSettles {
		delete(h.settled, h.settleOrder[0])
		h.settleOrder = h.settleOrder[1:]
	}
	return nil
}

func (h *holds) expire(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// The timer may have fired just before a renewal took the lock.
	if held := h.live[id]; held != nil && !time.Now().Before(held.expires) {
		h.expired++
		h.end(id, held)
	}
}

func (h *holds) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, held := range h.live {
		h.end(id, held)
	}
}

func (h *holds) counts() (live int, expired uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.live), h.expired
}

// find treats a hold of a rule that the caller cannot see as missing.
func (h *holds) find(caller access.Identity, id string) *hold {
	if held := h.live[id]; held != nil && caller.Sees(held.rule) {
		return held
	}
	return nil
}

// end releases a permit. A reservation that was not settled keeps its estimate.
func (h *holds) end(id string, held *hold) {
	held.timer.Stop()
	delete(h.live, id)
	if h.byRule[held.rule]--; h.byRule[held.rule] == 0 {
		delete(h.byRule, held.rule)
	}
	if held.permit != nil {
		held.permit.Release()
	}
}

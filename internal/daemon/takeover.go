package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
)

var errUnknownFate = fmt.Errorf("%w: the id is not this daemon's, and no leader can say whether it is still open", ration.ErrNotReady)

// takeOver makes a hold this daemon's if another one issued it and it is still open.
// It counts even if the caller hangs up, like the verb that follows it.
func (s *service) takeOver(ctx context.Context, id protocol.TicketID) error {
	if s.holds.knows(id) {
		return nil
	}
	ticket, err := s.inquire(id)
	if err != nil {
		return err
	}
	if ticket.TTL > 0 && access.From(ctx).Sees(ticket.Key.Rule) {
		s.holds.adopt(ticket, func() *hold { return s.adopted(ticket) })
	}
	return nil
}

func (s *service) inquire(id protocol.TicketID) (core.Ticket, error) {
	if s.agent.Core.Lost() {
		return core.Ticket{}, errUnknownFate
	}
	answer := make(chan core.Ticket, 1)
	inquiry := &core.Inquiry{ID: id, Answer: func(ticket core.Ticket) { answer <- ticket }}
	tickets := s.agent.Core.Tickets()
	tickets.Inquire(inquiry)
	defer tickets.Withdraw(inquiry)
	select {
	case ticket := <-answer:
		return ticket, nil
	case <-time.After(s.agent.Core.AskTimeout()):
		return core.Ticket{}, errUnknownFate
	}
}

// adopted returns the hold that this daemon would have made for a ticket.
func (s *service) adopted(ticket core.Ticket) *hold {
	held, limiter := &hold{ticket: ticket}, s.agent.Limiter(ticket.Key.Rule)
	if ticket.Permit {
		held.permit = limiter.AdoptPermit(ticket)
	} else {
		held.reservation = limiter.AdoptReservation(ticket)
	}
	return held
}

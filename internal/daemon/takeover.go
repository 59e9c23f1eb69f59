package daemon

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

var errNoLeader = fmt.Errorf("%w: no leader can vouch for this id just now; try again", ration.ErrNotReady)

// takeOver makes a hold this daemon's if another one issued it and it is still open.
// It goes on even if the caller hangs up, like the verb that follows it.
func (s *service) takeOver(id protocol.TicketID) error {
	if s.holds.knows(id) {
		return nil
	}
	ticket, err := s.inquire(id)
	if ticket.TTL > 0 {
		s.holds.adopt(ticket, func() *hold { return s.adopted(ticket) })
	}
	return err
}

// renew extends a permit only as far as the leader would keep it, were this daemon to end.
func (s *service) renew(caller access.Identity, id protocol.TicketID, ttl time.Duration) error {
	own := s.holds.knows(id)
	if err := s.takeOver(id); err != nil {
		return err
	}
	ticket, err := s.holds.announce(caller, id, ttl)
	if err != nil {
		return err
	}
	if t := s.agent.Core.Table(ticket.Key.Rule); t != nil && ticket.Permit && t.Rule().OnOutage == rules.Deny {
		s.agent.Core.KeepPermits(s.agent.Now(), t, ticket.Key.Name, cmp.Or(ttl, ticket.TTL))
		if !own || ttl > ticket.TTL {
			_, err = s.inquire(id) // Its answer shows that the leader has had the news.
		}
		if err != nil || !s.agent.Core.Leased(s.agent.Now()) {
			return errNoLeader
		}
	}
	return s.holds.renew(caller, id, ttl)
}

func (s *service) inquire(id protocol.TicketID) (core.Ticket, error) {
	if s.agent.Core.Lost() {
		return core.Ticket{}, errNoLeader
	}
	answer := make(chan core.Ticket, 1)
	inquiry := &core.Inquiry{ID: id, Answer: func(ticket core.Ticket) { answer <- ticket }}
	tickets := s.agent.Core.Tickets()
	tickets.Inquire(inquiry)
	select {
	case ticket := <-answer:
		return ticket, nil
	case <-time.After(s.agent.Core.AskTimeout()):
	}
	tickets.Withdraw(inquiry)
	if len(answer) == 0 {
		return core.Ticket{}, errNoLeader
	}
	return <-answer, nil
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

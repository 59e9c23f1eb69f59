package stream

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ration-limiter/ration/internal/protocol"
)

// confinedHello gives the agents of a confined token ids of their own, so that
// none can take the place of another team's.
func (s *Stream) confinedHello() protocol.Hello {
	hello := s.Hello
	if s.caller.Confined() && hello.ID != 0 {
		digest := sha256.Sum256(fmt.Append(nil, hello.ID, s.caller.Prefixes))
		hello.ID = protocol.AgentID(binary.BigEndian.Uint64(digest[:]) | 1)
	}
	return hello
}

// confineReport takes out what the token may not touch. That is not an error:
// an agent replays its usage after its token's prefixes have changed.
func (e *served) confineReport(report *protocol.Report) {
	if !e.caller.Confined() {
		return
	}
	report.Records = slices.DeleteFunc(report.Records, func(r protocol.Record) bool { return e.hidden(r.Key) })
	report.Usages = slices.DeleteFunc(report.Usages, func(u protocol.Usage) bool { return e.hidden(u.Key) })
	report.Cancels = slices.DeleteFunc(report.Cancels, func(c protocol.Cancel) bool { return e.hidden(c.Key) })
	report.Tickets = slices.DeleteFunc(report.Tickets, func(t protocol.Ticket) bool { return e.hidden(t.Key) })
	report.Draws = slices.DeleteFunc(report.Draws, func(d protocol.Draws) bool { return !e.caller.Sees(d.Rule) })
	report.Subscriptions = slices.DeleteFunc(report.Subscriptions, func(s protocol.Subscription) bool { return !e.caller.Sees(s.Rule) })
	report.Asks = slices.DeleteFunc(report.Asks, func(ask protocol.Ask) bool {
		part := slices.IndexFunc(ask.Parts, func(p protocol.Part) bool { return e.hidden(p.Key) })
		if part >= 0 {
			e.link.Answer(protocol.Answer{ID: ask.ID, Verdict: protocol.Refused, Part: part})
		}
		return part >= 0
	})
}

// confineUpdate takes out the levels that go to every agent, such as a pause's, and
// makes other teams' tickets look ended.
func (e *served) confineUpdate(update *protocol.Update) {
	if !e.caller.Confined() {
		return
	}
	update.Levels = slices.DeleteFunc(update.Levels, func(l protocol.Level) bool { return e.hidden(l.Key) })
	for i, ticket := range update.Tickets {
		if e.hidden(ticket.Key) {
			update.Tickets[i] = protocol.Ticket{ID: ticket.ID}
		}
	}
}

func (e *served) hidden(key protocol.Key) bool { return !e.caller.Sees(key.Rule) }

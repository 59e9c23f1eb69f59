package stream

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ration-limiter/ration/allocator"
)

// confinedHello gives the agents of a confined token ids of their own, so that
// none can take the place of another team's.
func (s *Stream) confinedHello() allocator.Hello {
	hello := s.Hello
	if s.caller.Confined() && hello.ID != 0 {
		digest := sha256.Sum256(fmt.Append(nil, hello.ID, s.caller.Prefixes))
		hello.ID = allocator.AgentID(binary.BigEndian.Uint64(digest[:]) | 1)
	}
	return hello
}

// confineReport takes out what the token may not touch. That is not an error:
// an agent replays its usage after its token's prefixes have changed.
func (e *session) confineReport(report *allocator.Report) {
	if !e.caller.Confined() {
		return
	}
	report.Records = slices.DeleteFunc(report.Records, func(r allocator.Record) bool { return e.hidden(r.Key) })
	report.Usages = slices.DeleteFunc(report.Usages, func(u allocator.Usage) bool { return e.hidden(u.Key) })
	report.Cancels = slices.DeleteFunc(report.Cancels, func(c allocator.Cancel) bool { return e.hidden(c.Key) })
	report.Asks = slices.DeleteFunc(report.Asks, func(ask allocator.Ask) bool {
		part := slices.IndexFunc(ask.Parts, func(p allocator.Part) bool { return e.hidden(p.Key) })
		if part >= 0 {
			e.link.Answer(allocator.Answer{ID: ask.ID, Verdict: allocator.Refused, Part: part})
		}
		return part >= 0
	})
}

// confineUpdate takes out the levels that go to every agent, such as a pause's.
func (e *session) confineUpdate(update *allocator.Update) {
	if e.caller.Confined() {
		update.Levels = slices.DeleteFunc(update.Levels, func(l allocator.Level) bool { return e.hidden(l.Key) })
	}
}

func (e *session) hidden(key allocator.Key) bool { return !e.caller.Sees(key.Rule) }

package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// detail is how much a script prints. Each level includes the ones before it.
type detail int

const (
	showNothing detail = iota
	showCalls
	showMessages
	showHeartbeats
)

// narrator writes a script's output.
type narrator struct {
	stage  *world
	detail detail
	output strings.Builder
	names  map[*process]string
	ids    map[protocol.AgentID]string
	// told is the last update of each stream, so that only news is printed.
	told map[*stream]protocol.Update
	// notices has all of each stream's.
	notices map[*stream]notices
	// mentioned lists the keys of the report that a leader is handling, and
	// shown has the last line printed for each key.
	mentioned []protocol.Key
	shown     map[protocol.Key]string
	terms     map[*leader]ledger.Status
}

func newNarrator(w *world) *narrator {
	return &narrator{
		stage: w, detail: showMessages, names: map[*process]string{}, ids: map[protocol.AgentID]string{},
		told: map[*stream]protocol.Update{}, shown: map[protocol.Key]string{}, terms: map[*leader]ledger.Status{},
		notices: map[*stream]notices{},
	}
}

func (n *narrator) setDetail(level detail) (old detail) {
	old, n.detail = n.detail, level
	return old
}

func (n *narrator) say(format string, values ...any) {
	if n.detail > showNothing {
		fmt.Fprintf(&n.output, "%.3f  %s\n", n.stage.now.Round(time.Millisecond).Seconds(), fmt.Sprintf(format, values...))
	}
}

func (n *narrator) takeOutput() string {
	defer n.output.Reset()
	return n.output.String()
}

func (n *narrator) message(from, to *process, text string) {
	if text == "" && n.detail >= showHeartbeats {
		text = "heartbeat"
	}
	if text != "" && n.detail >= showMessages {
		n.say("%s → %s: %s", n.names[from], n.names[to], text)
	}
}

func (n *narrator) upward(s *stream, message *upward) {
	if n.detail < showMessages {
		return
	}
	text := reportText(&message.report)
	if message.begins {
		text = "hello"
	} else if message.ends {
		text = "the stream ends"
	}
	n.message(&s.agent.process, s.server.process, text)
	if s.server.daemon == nil {
		n.mentioned = reportKeys(&message.report)
	}
}

func (n *narrator) downward(s *stream, message *downward) {
	if message.ends {
		n.message(s.server.process, &s.agent.process, "the stream ends")
		return
	}
	before, after := n.told[s], message.update
	after.Lease = max(after.Lease, before.Lease)
	n.told[s] = after
	n.notices[s] = append(n.notices[s], message.update.Notices...)
	if n.detail >= showHeartbeats {
		before.Lease = 0
	}
	if n.detail >= showMessages {
		n.message(s.server.process, &s.agent.process, updateText(&message.update, &before))
	}
}

// handled tells what an event has changed in a leader.
func (n *narrator) handled(l *leader) {
	for _, key := range n.mentioned {
		status, known := l.ledger.Explain(l.clock(), key)
		if line := n.ledgerLine(l, status); known && line != n.shown[key] {
			n.shown[key] = line
			n.say("    %s", line)
		}
	}
	n.mentioned = nil

	name, before, after := n.names[&l.process], n.terms[l], l.ledger.Status()
	n.terms[l] = after
	for _, was := range before.Agents {
		if !slices.ContainsFunc(after.Agents, func(is ledger.AgentStatus) bool { return is.ID == was.ID }) {
			n.say("%s lets %s go", name, n.ids[was.ID])
		}
	}
	switch {
	case after.Recovering && !before.Recovering:
		n.say("%s waits for %s", name, n.idsText(n.stage.etcd.roster))
	case before.Recovering && !after.Recovering:
		n.say("%s stops waiting", name)
	}
}

func (n *narrator) idsText(ids []protocol.AgentID) string {
	var names []string
	for _, id := range ids {
		names = append(names, n.ids[id])
	}
	slices.Sort(names)
	return "[" + strings.Join(names, " ") + "]"
}

func (n *narrator) ledgerLine(l *leader, status ledger.KeyStatus) string {
	return fmt.Sprintf("%s has %s: %s", n.names[&l.process], keyText(status.Key), n.statusText(status))
}

func (n *narrator) statusText(status ledger.KeyStatus) string {
	var p phrases
	p.add(true, "level %d", status.Level)
	p.count("withheld", status.Withheld)
	p.add(len(status.Holders) > 0, "reserve %d", status.Reserve)
	p.add(status.Paused > 0, "paused %v", rounded(status.Paused))
	p.add(status.Waiting > 0, "%d queued", status.Waiting)
	for _, h := range status.Holders {
		p.add(true, "%s %s", n.ids[h.ID], shareText(h.Share))
	}
	return p.join(", ")
}

func (s *script) show(w *words) error {
	word := w.next()
	level := slices.Index([]string{"nothing", "calls", "messages", "heartbeats"}, word)
	if level < 0 {
		return fmt.Errorf("%q cannot be shown", word)
	}
	s.setDetail(detail(level))
	return nil
}

func (s *script) quietly(w *words) error {
	defer s.setDetail(s.setDetail(showNothing))
	return s.command(w.all())
}

func (s *script) showLedger(w *words) error {
	status, err := s.explain(w)
	if err == nil {
		s.shown[status.Key] = s.ledgerLine(s.leader(), status)
		s.say("%s", s.shown[status.Key])
	}
	return err
}

// showEtcd prints the roster and each key's last checkpoint.
func (s *script) showEtcd(*words) error {
	records := map[protocol.Key]string{}
	for _, stored := range s.etcd.records {
		records[stored.Key] = keyText(stored.Key) + " " + stateText(stored.State)
	}
	lines := append([]string{"roster " + s.idsText(s.etcd.roster)}, slices.Sorted(maps.Values(records))...)
	s.say("etcd has %s", strings.Join(lines, "; "))
	return nil
}

func resultText(r result) string {
	if r.err != nil {
		return r.err.Error()
	}
	var p phrases
	p.add(r.Allowed, "admitted")
	p.add(!r.Allowed, "refused")
	p.add(!r.asked, "locally")
	p.add(r.Outage, "in an outage")
	p.add(r.Shadowed, "in shadow")
	p = phrases{p.join(" ")}
	p.add(r.Remaining > 0 && r.Remaining <= rules.MaxTokens, "remaining %d", r.Remaining)
	p.add(r.RetryAfter > 0, "retry after %v", rounded(r.RetryAfter))
	return p.join(", ")
}

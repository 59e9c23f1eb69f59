package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// This file puts messages into words, leaving out what is zero or routine.

type phrases []string

func (p *phrases) add(wanted bool, format string, values ...any) {
	if wanted {
		*p = append(*p, fmt.Sprintf(format, values...))
	}
}

func (p *phrases) count(name string, n int64) { p.add(n != 0, "%s %d", name, n) }

func (p *phrases) join(separator string) string { return strings.Join(*p, separator) }

func rounded(span time.Duration) time.Duration { return span.Round(time.Millisecond) }

func keyText(key protocol.Key) string { return strings.TrimSuffix(key.Rule+"/"+key.Name, "/") }

func partsText(parts []protocol.Part) string {
	var p phrases
	for _, part := range parts {
		p.add(true, "%s %d", keyText(part.Key), part.Cost)
	}
	return p.join(" + ")
}

func shareText(share allocator.Share) string {
	if share == (allocator.Share{}) {
		return "(nothing)"
	}
	var p phrases
	p.add(share.Rate > 0, "%.0f/s", float64(share.Rate)/tokens.PerSecond)
	p.add(true, "cap %d", share.Cap)
	return "(" + p.join(", ") + ")"
}

func stateText(state protocol.State) string {
	var p phrases
	p.add(true, "level %d", state.Level)
	p.count("in use", state.InUse)
	p.add(state.Pause > 0, "paused %v", rounded(state.Pause))
	return p.join(", ")
}

func usageText(u *protocol.Usage) string {
	var p phrases
	p.count("spent", u.Total(protocol.FromShare))
	p.count("of which withheld", u.Withheld)
	p.count("overdraft", u.Total(protocol.Overdraft))
	p.count("charged", u.Total(protocol.Adjustment))
	for _, charge := range u.Charges {
		p.add(charge.Tokens < 0, "refunded %d of %v ago", -charge.Tokens, rounded(charge.Age))
	}
	p.count("refused", u.Refused)
	p.count("returned", u.Returned)
	p.add(u.Pause > 0, "pause %v", rounded(u.Pause))
	p.add(u.Held != allocator.Share{}, "holds %s", shareText(u.Held))
	p.count("left", u.Level)
	p.count("in use", u.InUse)
	// A few permits are a tiny number in the unit of rates.
	permits := u.Demand < tokens.PerSecond/1000
	p.add(u.Demand > 0 && permits, "wants %d", u.Demand)
	p.add(u.Demand == tokens.MaxShareRate, "wants all it can get")
	p.add(u.Demand < tokens.MaxShareRate && !permits, "wants %.0f/s", float64(u.Demand)/tokens.PerSecond)
	p.count("would keep", u.Standing)
	p.add(len(p) == 0, "holds nothing")
	return keyText(u.Key) + " " + p.join(", ")
}

func subscriptionText(said protocol.Subscription) string {
	var p phrases
	p.add(said.Held > 0, "has %d", said.Held)
	p.add(said.Held == 0, "has none")
	p.count("of which lost", said.Lost)
	p.add(said.Callers > 0, "wanted by %d", said.Callers)
	p.add(said.Serial > 0, "confirms #%d", said.Serial)
	return said.Rule + " allowance: " + p.join(", ")
}

func noticeText(notice protocol.Notice) string {
	var p phrases
	p.add(notice.Serial > 0, "#%d", notice.Serial)
	switch key := keyText(notice.Key); notice.Change {
	case protocol.Resize:
		p.add(true, "%s allowance %d", key, notice.Tokens)
	case protocol.Close:
		p.add(true, "close %s", key)
	case protocol.Reopen:
		p.add(true, "reopen %s at %d", key, notice.Tokens)
	case protocol.Hint:
		p.add(true, "hint %s at %d", key, notice.Tokens)
	}
	return p.join(" ")
}

// drawsOf sums a report's draws by key, in the order of the keys.
func drawsOf(r *protocol.Report) (parts []protocol.Part) {
	sums := map[protocol.Key]int64{}
	for i := range r.Draws {
		for draw := range r.Draws[i].All() {
			sums[protocol.Key{Rule: r.Draws[i].Rule, Name: draw.Name}] += draw.Tokens
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(sums), protocol.Key.Compare) {
		parts = append(parts, protocol.Part{Key: key, Cost: sums[key]})
	}
	return parts
}

// reportText is empty for a heartbeat.
func reportText(r *protocol.Report) string {
	var p phrases
	for _, record := range r.Records {
		p.add(true, "remembers %s %s, %v ago", keyText(record.Key), stateText(record.State), rounded(record.Age))
	}
	p = slices.Compact(p)
	for _, part := range drawsOf(r) {
		p.add(true, "%s drew %d", keyText(part.Key), part.Cost)
	}
	for i := range r.Usages {
		p.add(true, "%s", usageText(&r.Usages[i]))
	}
	for _, said := range r.Subscriptions {
		p.add(true, "%s", subscriptionText(said))
	}
	for _, ask := range r.Asks {
		p.add(ask.Patience == 0, "ask %s", partsText(ask.Parts))
		p.add(ask.Patience > 0, "ask %s, can wait", partsText(ask.Parts))
	}
	for _, cancel := range r.Cancels {
		p.add(true, "cancel %s", keyText(cancel.Key))
	}
	p.add(r.Opened && !r.Replay, "opened")
	p.add(r.Closing, "closing")
	if r.Replay && len(p) > 0 {
		return "(again) " + p.join("; ")
	}
	return p.join("; ")
}

func reportKeys(r *protocol.Report) (keys []protocol.Key) {
	for _, record := range r.Records {
		keys = append(keys, record.Key)
	}
	for _, part := range drawsOf(r) {
		keys = append(keys, part.Key)
	}
	for _, usage := range r.Usages {
		keys = append(keys, usage.Key)
	}
	for _, ask := range r.Asks {
		for _, part := range ask.Parts {
			keys = append(keys, part.Key)
		}
	}
	return keys
}

func answerText(answer protocol.Answer) string {
	verdicts := map[protocol.Verdict]string{
		protocol.Refused: "refuse", protocol.Admitted: "admit", protocol.Undecided: "undecided", protocol.Queued: "queued",
	}
	p := phrases{verdicts[answer.Verdict]}
	p.add(answer.Outage, "as a guess")
	p.add(answer.Wait > 0, "wait %v", rounded(answer.Wait))
	p.add(answer.Block > 0, "no asks for %v", rounded(answer.Block))
	for _, state := range answer.States {
		p.add(true, "%s", stateText(state))
	}
	return p.join(", ")
}

// updateText is empty if the update only renews a lease. before is the stream's last update.
func updateText(u, before *protocol.Update) string {
	var p phrases
	p.add(u.Term > 0 && u.Term != before.Term, "term %d", u.Term)
	for _, notice := range u.Notices {
		p.add(true, "%s", noticeText(notice))
	}
	p.add(u.Rules != nil, "rules")
	if len(u.Seats) > 0 && len(before.Seats) == 0 {
		seat := u.Seats[len(u.Seats)-1]
		p.add(true, "seat %d of %d", seat.Position+1, seat.Count)
	}
	p.add(u.Lease > 0 && before.Lease == 0, "lease %v", rounded(u.Lease))
	p.add(u.Replay, "send unacknowledged reports again")
	for _, answer := range u.Answers {
		p.add(true, "%s", answerText(answer))
	}
	for _, grant := range u.Grants {
		text := phrases{"grant " + keyText(grant.Key) + " " + shareText(grant.Share)}
		text.add(grant.Tokens > 0, "+%d", grant.Tokens)
		text.add(grant.Capped, "and no more")
		p.add(true, "%s", text.join(" "))
	}
	for _, level := range u.Levels {
		p.add(true, "%s %s", keyText(level.Key), stateText(level.State))
	}
	p.add(u.Renewed > before.Renewed, "renewed")
	return p.join("; ")
}

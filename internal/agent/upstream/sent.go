package upstream

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// sent numbers an agent's reports, and keeps their counts until they are
// acknowledged, so that no usage is lost with a stream or a leader.
type sent struct {
	seq, acked, durable uint64
	unacked             []protocol.Report
	unackedItems        int
	unackedBytes        atomic.Int64
	// replay is those that have yet to be sent again.
	replay []protocol.Report
}

func items(r *protocol.Report) int { return len(r.Usages) + len(r.Records) + len(r.Draws) }

// itemBytes is what keeping an item costs without its name, which may keep its entry in memory too.
const itemBytes = 700

// count adds a report to those that are kept, or takes it off.
func (s *sent) count(r *protocol.Report, change int) {
	bytes := items(r) * itemBytes
	for i := range r.Usages {
		bytes += len(r.Usages[i].Key.Name)
	}
	for i := range r.Records {
		bytes += len(r.Records[i].Key.Name)
	}
	s.unackedItems += change * items(r)
	s.unackedBytes.Add(int64(change * bytes))
}

func (s *sent) beginTerm() {
	s.durable = 0
	for i := range s.unacked {
		s.count(&protocol.Report{Records: s.unacked[i].Records}, -1)
		s.unacked[i].Records = nil // The opening repeats those that matter.
	}
}

func (s *sent) replayAll() { s.replay = slices.Clone(s.unacked) }

func (s *sent) keep(r *protocol.Report) {
	// Of a run of empty reports the first is enough to restart acknowledgement.
	if items(r) == 0 && len(s.unacked) > 0 {
		return
	}
	s.count(r, 1)
	s.unacked = append(s.unacked, protocol.Report{
		Seq: r.Seq, Term: r.Term, Sent: r.Sent, Clock: r.Clock, Replay: true, Records: r.Records, Draws: r.Draws, Usages: r.Usages,
	})
}

// Replay has the unacknowledged reports sent again.
func (s *Session) Replay() { s.sent.replayAll() }

// NextReplay returns a report that is to be sent again, if there is one.
func (s *Session) NextReplay(now time.Duration) (protocol.Report, bool) {
	if len(s.sent.replay) == 0 {
		return protocol.Report{}, false
	}
	report := fifo.Take(&s.sent.replay, 1)[0]
	report.Delay = tokens.AtLeast(max(now-report.Sent, 0))
	report.Acked = s.ackedBeforeOpened()
	return report, true
}

// NextSeq returns the number of the next report.
func (s *Session) NextSeq() uint64 { return s.sent.seq + 1 }

// Draft returns the next report, with only its header.
func (s *Session) Draft(now time.Duration) protocol.Report {
	return protocol.Report{
		Seq: s.NextSeq(), Term: s.shareTerm, Sent: now, Clock: s.ServerClock(now), RoundTrip: s.ownRoundTrip(), Grants: s.stream.grants,
		Acked: s.ackedBeforeOpened(),
	}
}

func (s *Session) ackedBeforeOpened() uint64 {
	if s.Opened() {
		return 0
	}
	return s.sent.acked
}

// Send notes that a draft has been filled in and is on its way.
func (s *Session) Send(report *protocol.Report) {
	stream := &s.stream
	if !stream.waiting {
		stream.waiting, stream.waitingSince = true, report.Sent
	}
	stream.sentAt = report.Sent
	if report.Opened {
		stream.stage, s.shareTerm = opened, s.term
	}
	s.sent.seq = report.Seq
	s.sent.keep(report)
}

// Acknowledge lets go of the reports that an update covers, and reports whether there were any.
func (s *Session) Acknowledge(update *protocol.Update) bool {
	sent := &s.sent
	sent.acked = max(sent.acked, min(update.Acked, sent.seq))
	sent.durable = max(sent.durable, update.Durable)
	renewed := min(update.Renewed, sent.seq)
	if s.ToLeader() {
		renewed = sent.acked
	}
	s.renewed.Store(max(s.renewed.Load(), renewed))
	done := 0
	for done < len(sent.unacked) && sent.unacked[done].Seq <= sent.acked {
		sent.count(&sent.unacked[done], -1)
		done++
	}
	sent.unacked = slices.Delete(sent.unacked, 0, done)
	return done > 0
}

// Acked reports whether the server has counted a report for good.
func (s *Session) Acked(seq uint64) bool { return seq <= s.sent.acked }

// Durable reports whether etcd has what a report did to slow keys.
func (s *Session) Durable(seq uint64) bool { return seq <= s.sent.durable }

// Unacked returns the number of usages and records that are kept.
func (s *Session) Unacked() int { return s.sent.unackedItems }

// UnackedBytes returns the memory that they take. It is safe for concurrent use.
func (s *Session) UnackedBytes() int64 { return s.sent.unackedBytes.Load() }

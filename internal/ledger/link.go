package ledger

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// Reasons for which a server ends a stream.
var (
	ErrClosed   = errors.New("the stream was closed")
	ErrReplaced = errors.New("the agent opened another stream")
	ErrExpired  = errors.New("the agent's lease ran out")
	ErrBacklog  = errors.New("the agent does not read its updates")
	ErrNonsense = errors.New("the report breaks the protocol")
	ErrFull     = errors.New("the roster is full")
)

// maxBacklog is the most items that wait for one agent. Drivers stop reading
// from it long before, so only a stream that is truly stuck gets there.
const maxBacklog = 1 << 17

// Server is what agents report to: a Ledger, or a daemon's relay.
type Server interface {
	// Join starts a stream. notify is called, under locks, when the link has
	// something to drain or has ended; it must not block.
	Join(now time.Duration, hello protocol.Hello, notify func()) (*Link, error)
	// Report takes an agent's message. It keeps the report's strings and asks'
	// parts, but not the Report itself.
	Report(now time.Duration, link *Link, report *protocol.Report) error
}

// Link is one stream of a Member. It collects what is to be sent.
type Link struct {
	member *Member
	notify func()
	// opened is set once the agent has said all that it holds. Nothing is
	// granted before that.
	opened atomic.Bool
	ended  atomic.Bool
	// openedAt belongs to the goroutine that hands in reports.
	openedAt time.Duration

	mu      sync.Mutex
	err     error
	next    protocol.Update
	pending bool
	acked   uint64
	grants  uint64
	// awaited grants had been sent by awaitedAt.
	awaited   uint64
	awaitedAt time.Duration
	// unanswered is the first report that came during recovery.
	unanswered uint64
}

// Drain takes the next update, if there is one.
func (l *Link) Drain(now time.Duration) (protocol.Update, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.pending || l.err != nil {
		return protocol.Update{}, false
	}
	update, next, room := l.next, &l.next, protocol.MaxItems
	// Answers go first: a permit must reach its asker before the grant that
	// makes room for it reaches anybody else.
	update.Answers = takeFront(&next.Answers, &room)
	update.Grants = takeFront(&next.Grants, &room)
	update.Levels = takeFront(&next.Levels, &room)
	next.Rules, next.Replay = nil, false
	if l.pending = l.backlog() > 0; !l.pending {
		l.acked = next.Acked // Only now have the report's levels gone out.
	}
	update.Clock, update.Acked = now, l.acked
	return update, true
}

func takeFront[T protocol.Answer | protocol.Grant | protocol.Level](queue *[]T, room *int) []T {
	n := min(len(*queue), *room)
	front := (*queue)[:n:n]
	if *queue, *room = (*queue)[n:], *room-n; len(*queue) == 0 {
		*queue = nil // Let go of the items that were taken.
	}
	return front
}

// Backlog returns the number of items that wait to be drained.
func (l *Link) Backlog() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.backlog()
}

func (l *Link) backlog() int {
	return len(l.next.Answers) + len(l.next.Grants) + len(l.next.Levels)
}

// Err returns why the link has ended, or nil.
func (l *Link) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Close ends the link. The agent keeps its shares until its lease ends.
func (l *Link) Close() { l.end(ErrClosed) }

func (l *Link) end(reason error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLocked(reason)
}

func (l *Link) endLocked(reason error) {
	if l.err == nil {
		l.err, l.next = reason, protocol.Update{}
		l.ended.Store(true)
		l.notify()
	}
}

// Member returns the agent at the other end.
func (l *Link) Member() *Member { return l.member }

// post changes the next update and has it sent.
func (l *Link) post(change func(next *protocol.Update)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return
	}
	change(&l.next)
	if l.backlog() > maxBacklog {
		l.endLocked(ErrBacklog)
	} else if !l.pending {
		l.pending = true
		l.notify()
	}
}

// extend appends items to a queue, or makes them the queue, which saves a copy.
func extend[T protocol.Answer | protocol.Level](queue, items []T) []T {
	if len(queue) == 0 {
		return items
	}
	return append(queue, items...)
}

// Answer sends answers, and keeps the slice.
func (l *Link) Answer(answers ...protocol.Answer) {
	l.post(func(next *protocol.Update) { next.Answers = extend(next.Answers, answers) })
}

// Shed answers asks without looking at them, when the server is overloaded.
// The agent applies its outage policies and holds its asks back for block.
func (l *Link) Shed(asks []protocol.Ask, block time.Duration) {
	l.post(func(next *protocol.Update) {
		for i := range asks {
			next.Answers = append(next.Answers, protocol.Answer{ID: asks[i].ID, Verdict: protocol.Undecided, Block: block})
		}
	})
}

// Tell sends levels, and keeps the slice.
func (l *Link) Tell(levels ...protocol.Level) {
	l.post(func(next *protocol.Update) { next.Levels = extend(next.Levels, levels) })
}

// SetRules sends the rules.
func (l *Link) SetRules(set *rules.Set) { l.post(func(next *protocol.Update) { next.Rules = set }) }

// SetSeats places the agent, which lets it open. A later change travels with
// the next update.
func (l *Link) SetSeats(seats []protocol.Seat) {
	l.member.seated.Store(true)
	l.mu.Lock()
	first := len(l.next.Seats) == 0
	l.next.Seats = seats
	l.mu.Unlock()
	if first {
		l.post(func(*protocol.Update) {})
	}
}

// grant sends a grant and returns its number on this stream.
func (l *Link) grant(grant protocol.Grant) (serial uint64) {
	l.post(func(next *protocol.Update) {
		next.Grants = append(next.Grants, grant)
		l.grants++
		serial = l.grants
	})
	return serial
}

// checkReading ends the link of an agent that reports but ignores its grants,
// since it would otherwise keep its shares for ever.
func (l *Link) checkReading(now time.Duration, report *protocol.Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if report.Grants >= l.awaited {
		l.awaited, l.awaitedAt = l.grants, now
	} else if now-l.awaitedAt > protocol.Lease && !report.Replay {
		l.endLocked(ErrBacklog)
	}
}

// Receipt is a server's reply to any report.
type Receipt struct {
	Interval time.Duration
	// Lease is zero to leave the agent's lease as it is.
	Lease      time.Duration
	Recovering bool
}

// Finish ends the handling of a report that Begin accepted.
func (l *Link) Finish(report *protocol.Report, receipt Receipt) {
	m := l.member
	defer m.turn.Unlock()
	m.applied.Store(max(m.applied.Load(), report.Seq))
	if report.Complete && !report.Replay {
		m.heard.Store(int64(report.Clock - min(max(report.Lag, 0), protocol.Lease)))
	}
	l.post(func(next *protocol.Update) {
		next.Interval, next.Durable = receipt.Interval, m.durable.Load()
		if !report.Replay {
			next.Echo, next.Lease = report.Sent, 0
			if l.opened.Load() {
				next.Lease = receipt.Lease
			}
		}
		// Reports taken during recovery got no levels, so only their replay,
		// which goes in order, may move the acknowledgement past them.
		switch {
		case receipt.Recovering:
			if l.unanswered == 0 {
				l.unanswered = report.Seq
			}
		case l.unanswered == 0 || report.Seq <= l.unanswered:
			l.unanswered, next.Acked = 0, max(next.Acked, report.Seq)
		}
	})
}

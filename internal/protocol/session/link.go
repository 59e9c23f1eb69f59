package session

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// maxBacklog is the most items that wait for one agent. Drivers stop reading
// from it long before, so only a stream that is truly stuck gets there.
const maxBacklog = 1 << 17

// Link is one stream of a Member. It collects what is to be sent.
type Link struct {
	member        *Member
	notify, onEnd func()
	// seated is set once the agent has been told that it may open.
	seated atomic.Bool
	// opened is set once the agent has said all that it holds. Nothing is
	// granted before that.
	opened atomic.Bool
	ended  atomic.Bool
	// closing is set once the agent has sent its last report.
	closing atomic.Bool
	// openedAt belongs to the goroutine that hands in reports.
	openedAt time.Duration

	mu      sync.Mutex
	err     error
	next    protocol.Update
	pending bool
	// acked and renewed are as last drained.
	acked, renewed uint64
	grants         uint64
	// toldPeers is the fleet's size as last sent at once.
	toldPeers uint64
	// awaited grants had been sent by awaitedAt.
	awaited   uint64
	awaitedAt time.Duration
	// provisional is the first report that got a provisional receipt.
	provisional uint64
}

// Member returns the agent at the other end.
func (l *Link) Member() *Member { return l.member }

// Opening reports whether the agent is still saying what it holds.
func (l *Link) Opening() bool { return !l.opened.Load() }

// Seated reports whether the agent has been told that it may open.
func (l *Link) Seated() bool { return l.seated.Load() }

// Ended reports whether Err would give an error.
func (l *Link) Ended() bool { return l.ended.Load() }

// Reachable reports whether a grant would get to the agent in order.
func (l *Link) Reachable() bool { return !l.Opening() && !l.Ended() && !l.closing.Load() }

// Drain takes the next update, if there is one.
func (l *Link) Drain(now time.Duration) (protocol.Update, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.pending || l.err != nil {
		return protocol.Update{}, false
	}
	update, next := l.next, &l.next
	// Answers go first: a permit must reach its asker before the grant that
	// makes room for it reaches anybody else.
	room := protocol.MaxItems
	update.Answers = take(&next.Answers, &room)
	update.Grants = take(&next.Grants, &room)
	update.Notices = take(&next.Notices, &room)
	update.Levels = take(&next.Levels, &room)
	update.Tickets = take(&next.Tickets, &room)
	next.Replay = false
	if len(next.Notices) == 0 {
		next.Rules = nil
	} else {
		update.Rules = nil // They would overtake an allowance for the rule as it was.
	}
	l.pending = l.backlog() > 0
	if !l.pending {
		l.acked, l.renewed = next.Acked, next.Renewed // Only now have the report's levels and notices gone out.
	}
	update.Clock, update.Acked, update.Renewed = now, l.acked, l.renewed
	return update, true
}

// item is what an update has lists of.
type item interface {
	protocol.Answer | protocol.Grant | protocol.Notice | protocol.Level | protocol.Ticket
}

// take takes as much of a queue as there is room for.
func take[T item](queue *[]T, room *int) []T {
	items := fifo.Take(queue, *room)
	*room -= len(items)
	return items
}

// Backlog returns the number of items that wait to be drained.
func (l *Link) Backlog() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.backlog()
}

func (l *Link) backlog() int {
	return len(l.next.Answers) + len(l.next.Grants) + len(l.next.Notices) + len(l.next.Levels) + len(l.next.Tickets)
}

// KeepsUp reports whether the agent can take news that it has not asked for.
func (l *Link) KeepsUp() bool { return l.Reachable() && l.Backlog() < protocol.MaxItems }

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
		l.onEnd()
	}
}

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
func extend[T item](queue, items []T) []T {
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

// SetMaxAsks sets Update.MaxAsks, from the next update on.
func (l *Link) SetMaxAsks(most int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next.MaxAsks = most
}

// Tell sends levels, and keeps the slice.
func (l *Link) Tell(levels ...protocol.Level) {
	l.post(func(next *protocol.Update) { next.Levels = extend(next.Levels, levels) })
}

// Notify sends notices.
func (l *Link) Notify(notices ...protocol.Notice) {
	l.post(func(next *protocol.Update) { next.Notices = append(next.Notices, notices...) })
}

// Renew sends Update.Renewed.
func (l *Link) Renew(seq uint64) {
	l.post(func(next *protocol.Update) { next.Renewed = max(next.Renewed, seq) })
}

// HasRules reports whether the agent is reachable, and no rules wait to be sent to it.
func (l *Link) HasRules() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Reachable() && l.next.Rules == nil
}

// TellTickets sends tickets.
func (l *Link) TellTickets(tickets ...protocol.Ticket) {
	l.post(func(next *protocol.Update) { next.Tickets = append(next.Tickets, tickets...) })
}

// SetUnconfirmed tells the agent at once what its next receipt would.
func (l *Link) SetUnconfirmed(unconfirmed bool) {
	l.post(func(next *protocol.Update) {
		if next.Unconfirmed != unconfirmed {
			next.Unconfirmed, next.Lease = unconfirmed, 0
		}
	})
}

// Grant sends a grant and returns its number on this stream, which is at least 1.
func (l *Link) Grant(grant protocol.Grant) (serial uint64) {
	serial = 1
	l.post(func(next *protocol.Update) {
		next.Grants = append(next.Grants, grant)
		l.grants++
		serial = l.grants
	})
	return serial
}

// SetRules sends the rules.
func (l *Link) SetRules(set *rules.Set) { l.post(func(next *protocol.Update) { next.Rules = set }) }

// AskForReplay has the agent send its unacknowledged reports again.
func (l *Link) AskForReplay() { l.post(func(next *protocol.Update) { next.Replay = true }) }

// SetSeats places the agent, which lets it open. A later change travels with the
// next update, unless the fleet has grown by much: a part in an outage goes by its size.
func (l *Link) SetSeats(seats []protocol.Seat) {
	l.seated.Store(true)
	if l.replaceSeats(seats) {
		l.post(func(*protocol.Update) {})
	}
}

// replaceSeats reports whether the agent should be told at once.
func (l *Link) replaceSeats(seats []protocol.Seat) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next.Seats = seats
	peers := protocol.Peers(seats)
	if peers <= l.toldPeers+l.toldPeers/4 {
		return false
	}
	l.toldPeers = peers
	return true
}

package allowance

import (
	"strings"

	"github.com/ration-limiter/ration/internal/protocol"
)

// A rule has at most maxClosed closed keys, with names of maxClosedBytes in all. Every daemon keeps them.
const maxClosed, maxClosedBytes = 20_000, 2 << 20

// Close takes a key out of every allowance, and returns the serial with which
// subscribers confirm that. It reports false if too many keys are closed.
func (b *Book) Close(name string) (serial uint64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	serial = b.serials.Add(1)
	if _, known := b.closed[name]; !known {
		if len(b.closed) >= maxClosed || b.closedBytes+len(name) > maxClosedBytes {
			return serial, false
		}
		b.closedBytes += len(name)
	}
	if b.closed == nil {
		b.closed = map[string]struct{}{}
	}
	name = strings.Clone(name)
	b.closed[name] = struct{}{}
	b.tell(protocol.Notice{Key: protocol.Key{Rule: b.rule, Name: name}, Change: protocol.Close, Serial: serial})
	return serial, true
}

// Reopen undoes Close, for a key that is at a level.
func (b *Book) Reopen(name string, level int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, known := b.closed[name]; known {
		b.closedBytes -= len(name)
		delete(b.closed, name)
	}
	b.tell(protocol.Notice{Key: protocol.Key{Rule: b.rule, Name: strings.Clone(name)}, Change: protocol.Reopen, Tokens: level})
}

// ForgetClosed opens every key of a stopped book.
func (b *Book) ForgetClosed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed, b.closedBytes = nil, 0
}

// Hint tells a key's level to the subscribers that keep up with their updates.
func (b *Book) Hint(name string, level int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tell(protocol.Notice{Key: protocol.Key{Rule: b.rule, Name: strings.Clone(name)}, Change: protocol.Hint, Tokens: level})
}

func (b *Book) tell(notice protocol.Notice) {
	for _, s := range b.list {
		if s.granted > 0 && (notice.Change != protocol.Hint || s.link.KeepsUp()) {
			s.link.Notify(notice)
			b.sent.Add(1)
		}
	}
}

// Unconfirmed returns what is still booked of a key that was closed with a serial,
// and how much of that no answer will free.
func (b *Book) Unconfirmed(serial uint64) (booked, stranded int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	booked, stranded = b.Lost(), b.Lost()
	for _, s := range b.list {
		if s.confirmed >= serial {
			continue
		}
		booked += s.booked
		if s.member.Link().Ended() {
			stranded += s.booked
		}
	}
	return booked, stranded
}

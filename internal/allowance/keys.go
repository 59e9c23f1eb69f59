package allowance

import (
	"strings"

	"github.com/ration-limiter/ration/internal/protocol"
)

// MaxClosed is the most closed keys of one rule. Every subscriber keeps them all.
const MaxClosed = 20_000

// Close takes a key out of every allowance, and returns the serial with which
// subscribers confirm that. It reports false if too many keys are closed.
func (b *Book) Close(name string) (serial uint64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.closed) >= MaxClosed {
		return 0, false
	}
	if b.closed == nil {
		b.closed = map[string]struct{}{}
	}
	name, serial = strings.Clone(name), b.serials.Add(1)
	b.closed[name] = struct{}{}
	b.tell(protocol.Notice{Key: protocol.Key{Rule: b.rule, Name: name}, Change: protocol.Close, Serial: serial})
	return serial, true
}

// Reopen undoes Close, for a key that is at a level.
func (b *Book) Reopen(name string, level int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.closed, name)
	b.tell(protocol.Notice{Key: protocol.Key{Rule: b.rule, Name: strings.Clone(name)}, Change: protocol.Reopen, Tokens: level})
}

// ForgetClosed opens every key of a stopped book.
func (b *Book) ForgetClosed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = nil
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

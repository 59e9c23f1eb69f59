package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
)

// Checkpoint is one round of storing changed keys. The driver calls Next and
// stores the records, retrying as needed, until there are none; then it calls
// Stored. One round runs at a time.
type Checkpoint struct {
	ledger    *Ledger
	begun     time.Duration
	applied   map[*session.Member]uint64
	accounts  []unsavedAccount
	unmatched []protocol.Record
}

type unsavedAccount struct {
	*account
	// lasts is how long the key's state matters.
	lasts time.Duration
}

// Resave has the next checkpoint store, of one part of all keys, every one that
// a new leader would need. Once each part has been stored, all records from
// before the first can be deleted.
func (l *Ledger) Resave(now time.Duration, part, parts int) {
	if part == 0 {
		l.unmatched.resave()
	}
	for i := part; i < len(l.shards); i += parts {
		s := &l.shards[i]
		s.locked(func() {
			s.idle.Each(func(a *account) {
				a.noteChange(now)
				s.listUnsaved(a)
			})
		})
	}
}

// Checkpoint begins a round. It returns nil while the leader still waits for agents.
func (l *Ledger) Checkpoint(now time.Duration) *Checkpoint {
	if l.waitsForAgents(now) {
		return nil
	}
	at := l.moment(now)
	c := &Checkpoint{ledger: l, begun: now, applied: map[*session.Member]uint64{}, unmatched: l.unmatched.toSave()}
	for _, m := range l.members.All() {
		c.applied[m] = m.Applied()
	}
	for i := range l.shards {
		s := &l.shards[i]
		s.locked(func() {
			s.takeUnsaved(func(a *account) {
				a.unsaved = true // That keeps it until Next.
				c.accounts = append(c.accounts, unsavedAccount{a, max(a.pool.UntilFresh(at), a.paused(now))})
			})
		})
	}
	// Where the write budget is short, the keys that would lose most go first.
	slices.SortFunc(c.accounts, func(a, b unsavedAccount) int { return cmp.Compare(b.lasts, a.lasts) })
	return c
}

// waitsForAgents is Recovering, but also waits until the end of recovery has come to every key.
func (l *Ledger) waitsForAgents(now time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.recovery.expected == 0 {
		l.advanceRecovery(l.moment(now))
	}
	return l.Recovering()
}

// Left returns how many keys the round has yet to give.
func (c *Checkpoint) Left() int { return len(c.accounts) + len(c.unmatched) }

// Next returns the current records of up to most keys, slowest first.
func (c *Checkpoint) Next(now time.Duration, most int) []protocol.Record {
	l := c.ledger
	at := l.moment(now)
	records := make([]protocol.Record, 0, min(most, c.Left()))
	for _, a := range fifo.Take(&c.accounts, most) {
		s := &l.shards[a.shard]
		s.locked(func() {
			a.advance(at)
			records = append(records, protocol.Record{Key: a.key(), State: l.state(at, s, a.account), Hashed: a.hashed})
			a.unsaved = false
		})
	}
	for _, record := range fifo.Take(&c.unmatched, most-len(records)) {
		record.Age += now
		records = append(records, record)
	}
	return records
}

// Stored ends the round. Agents may then forget what it holds, and those that
// had left go from the roster.
func (c *Checkpoint) Stored() {
	for m, seq := range c.applied {
		m.SetDurable(seq)
	}
	l := c.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.roster.saved(c.begun) {
		l.onStore()
	}
}

package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// Checkpoint is one round of storing changed keys. The driver calls Next and
// stores the records, retrying as needed, until there are none; then it calls
// Stored. One round runs at a time.
type Checkpoint struct {
	ledger   *Ledger
	begun    time.Duration
	applied  map[*Member]uint64
	accounts []pending
	dormant  []protocol.Record
}

type pending struct {
	account *account
	shard   *shard
	refills time.Duration
}

// Resave has the next checkpoint store, of one part of all keys, every one that
// a new leader would need. Once each part has been stored, all records from
// before the first can be deleted.
func (l *Ledger) Resave(now time.Duration, part, parts int) {
	if part == 0 {
		l.dormant.resave()
	}
	for i := part; i < len(l.shards); i += parts {
		s := &l.shards[i]
		s.mu.Lock()
		s.idle.Each(func(a *account) {
			a.unsaved = a.unsaved || a.lasting(now) || a.inherits
			s.list(a)
		})
		s.mu.Unlock()
	}
}

// Checkpoint begins a round. It returns nil while the leader still waits for agents.
func (l *Ledger) Checkpoint(now time.Duration) *Checkpoint {
	if l.recovering.Load() {
		return nil
	}
	at := l.moment(now)
	c := &Checkpoint{ledger: l, begun: now, applied: map[*Member]uint64{}, dormant: l.dormant.toSave()}
	for _, m := range l.members.All() {
		c.applied[m] = m.applied.Load()
	}
	for i := range l.shards {
		s := &l.shards[i]
		s.mu.Lock()
		for _, a := range s.unsaved {
			a.listed, a.unsaved = false, true // That keeps it until Next.
			c.accounts = append(c.accounts, pending{a, s, max(a.pool.until(at, a.limit.Burst, a.limit), a.paused(now))})
		}
		s.unsaved = nil
		s.mu.Unlock()
	}
	// Where the write budget is short, the keys that would lose most go first.
	slices.SortFunc(c.accounts, func(a, b pending) int { return cmp.Compare(b.refills, a.refills) })
	return c
}

// Left returns how many keys the round has yet to give.
func (c *Checkpoint) Left() int { return len(c.accounts) + len(c.dormant) }

// Next returns the current records of up to most keys, slowest first.
func (c *Checkpoint) Next(now time.Duration, most int) []protocol.Record {
	at := c.ledger.moment(now)
	records := make([]protocol.Record, min(most, len(c.accounts)))
	for i := range records {
		a, s := c.accounts[i].account, c.accounts[i].shard
		s.mu.Lock()
		a.advance(at)
		records[i] = protocol.Record{Key: a.key(), State: c.ledger.state(at, s, a), Hashed: a.hashed}
		a.unsaved = false
		s.mu.Unlock()
	}
	c.accounts = c.accounts[len(records):]
	for ; len(records) < most && len(c.dormant) > 0; c.dormant = c.dormant[1:] {
		record := c.dormant[0]
		record.Age += now
		records = append(records, record)
	}
	return records
}

// Stored ends the round. Agents may then forget what it holds, and those that
// had left go from the roster.
func (c *Checkpoint) Stored() {
	for m, seq := range c.applied {
		m.durable.Store(seq)
	}
	l := c.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.roster.saved(c.begun) {
		l.onStore()
	}
}

package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
)

// Checkpoint is one round of storing changed keys. The driver calls Next and
// stores the records, retrying as needed, until there are none; then it calls
// Stored. One round runs at a time.
type Checkpoint struct {
	ledger  *Ledger
	begun   time.Duration
	applied map[*session.Member]uint64
	lots    []lot
	left    int
	// others are of no account, and have their ages as of time zero.
	others   []protocol.Record
	lossesOf []*table
}

// lot is a filed account that a round has yet to give, or some of a shelf's packed ones.
type lot struct {
	shelf   *shelf
	account *account
	packed  []keyed.Hash
	// lasts is how long their states matter.
	lasts time.Duration
}

// Resave has the next checkpoint store, of one part of all keys, every one that
// a new leader would need. Once each part has been stored, all records from
// before the first can be deleted.
func (l *Ledger) Resave(now time.Duration, part, parts int) {
	if part == 0 {
		l.unmatched.resave()
		for _, t := range l.rulebook.Load().tables {
			t.allowances.resave()
		}
	}
	for i := part; i < len(l.shards); i += parts {
		s := &l.shards[i]
		s.locked(func() {
			s.idle.Each(func(a *account) {
				a.noteChange(now)
				s.listUnsaved(a)
			})
			for _, f := range s.shelves {
				l.resavePacked(l.moment(now), s, f)
			}
		})
	}
}

func (l *Ledger) resavePacked(at tokens.Moment, s *shard, f *shelf) {
	f.eachPacked(func(name string, label label) {
		switch {
		case label.listed:
		case protocol.Slow(f.limits.get(label.limit)):
			f.listPacked(at.Now, name, label)
		default:
			l.change(at, s, f, name, func(a *account) { a.noteChange(at.Now) })
		}
	})
}

// Checkpoint begins a round. It returns nil while the leader still waits for agents.
func (l *Ledger) Checkpoint(now time.Duration) *Checkpoint {
	if l.waitsForAgents(now) {
		return nil
	}
	at := l.moment(now)
	c := &Checkpoint{ledger: l, begun: now, applied: map[*session.Member]uint64{}}
	for _, m := range l.members.All() {
		c.applied[m] = m.Applied()
	}
	c.others = l.unmatched.toSave()
	c.takeLosses()
	l.eachShard(func(s *shard) { c.takeUnsaved(at, s) })
	// Where the write budget is short, the keys that would lose most go first.
	slices.SortFunc(c.lots, func(a, b lot) int { return cmp.Compare(b.lasts, a.lasts) })
	return c
}

func (c *Checkpoint) takeUnsaved(at tokens.Moment, s *shard) {
	for _, a := range s.unsaved {
		a.onUnsaved = false
		a.unsaved = true // That keeps it filed until Next.
		c.lots = append(c.lots, lot{shelf: a.shelf, account: a, lasts: max(a.pool.UntilFresh(at), a.paused(at.Now))})
		c.left++
	}
	s.unsaved = nil
	for _, f := range s.shelves {
		if len(f.unsaved) > 0 {
			c.lots = append(c.lots, lot{shelf: f, packed: f.unsaved, lasts: f.lasts})
			c.left += len(f.unsaved)
			f.unsaved, f.lasts = nil, 0
		}
	}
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
func (c *Checkpoint) Left() int { return c.left + len(c.others) }

// Next returns the current records of up to most keys, slowest first.
func (c *Checkpoint) Next(now time.Duration, most int) []protocol.Record {
	l := c.ledger
	at := l.moment(now)
	records := make([]protocol.Record, 0, min(most, c.Left()))
	for len(c.lots) > 0 && len(records) < most {
		lot := &c.lots[0]
		s := &l.shards[lot.shelf.shard]
		give := func(a *account) {
			records = append(records, protocol.Record{Key: a.key(), State: l.state(at, s, a), Hashed: a.hashed})
		}
		s.locked(func() {
			if a := lot.account; a != nil {
				a.advance(at)
				give(a)
				a.unsaved = false
				c.left--
			}
			for _, hash := range fifo.Take(&lot.packed, most-len(records)) {
				l.takeListed(at, s, lot.shelf, hash, give)
				c.left--
			}
		})
		if len(lot.packed) == 0 {
			fifo.Take(&c.lots, 1)
		}
	}
	for _, record := range fifo.Take(&c.others, most-len(records)) {
		record.Age += now
		records = append(records, record)
	}
	return records
}

// takeListed shows the account that a shelf has listed by its hash, unless it has gone since.
func (l *Ledger) takeListed(at tokens.Moment, s *shard, f *shelf, hash keyed.Hash, give func(*account)) {
	f.packed.WithHash(hash, func(name string, value []byte) {
		if label := readLabel(value); label.listed {
			label.listed = false
			relabel(value, label)
			l.peek(at, s, f, name, give)
		}
	})
}

// Stored ends the round. Agents may then forget what it holds, and those that
// had left go from the roster.
func (c *Checkpoint) Stored() {
	for m, seq := range c.applied {
		m.SetDurable(seq)
	}
	for _, t := range c.lossesOf {
		t.allowances.stored.Store(true)
	}
	l := c.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.roster.saved(c.begun) {
		l.onStore()
	}
}

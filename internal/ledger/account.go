package ledger

import (
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// account is all that the leader has of one key. A packed or dropped account is
// used again, so nothing but an alarm may outlast it.
type account struct {
	keyed.Key
	count
	recent activity
	// extra is nil for most keys.
	extra *extra
	filing
}

// filing is where the shard keeps an account.
type filing struct {
	block *block
	table *table
	shelf *shelf
	// price is what the budget counts for it while it is filed.
	price  int32
	shard  uint16
	hashed bool
	filed  bool
	// opens counts its users while it is not filed.
	opens uint8
	// restored is set while it is not filed, and its pool is just what stored records imply.
	restored bool
	// unused is set from loading until an agent mentions it.
	unused bool
	// unsaved is set until a checkpoint has taken the account's last change.
	unsaved bool
	// Whether the account is on its shard's lists.
	onChanged, onUnsaved bool
}

// extra is the parts of an account that few keys need.
type extra struct {
	queue       queue
	turns       turns
	pausedUntil time.Duration
	// keepUntil holds an account that would otherwise be the same as none.
	keepUntil time.Duration
	part      *partBucket
	closure   closure
}

func (a *account) needExtra() *extra {
	if a.extra == nil {
		a.extra = &extra{}
	}
	return a.extra
}

func (a *account) rule() *rules.Rule { return a.table.rule.Load() }

// key returns a copy, since a short name lies within the account.
func (a *account) key() protocol.Key {
	return protocol.Key{Rule: a.rule().Name, Name: strings.Clone(a.Name())}
}

// splittable reports whether agents may hold parts of the key.
func (a *account) splittable() bool {
	return !a.hashed && share.Splittable(a.limit()) && a.rule().Mode == rules.Exact
}

func (a *account) needBook(now time.Duration) share.Book {
	if a.shared == nil {
		a.openBook(now, a.key())
	}
	return a.shared.book
}

// paused returns how much longer the key is paused.
func (a *account) paused(now time.Duration) time.Duration {
	if a.extra == nil || a.extra.pausedUntil == 0 {
		return 0
	}
	return max(a.extra.pausedUntil-now, 0)
}

func (a *account) keepUntil(until time.Duration) {
	extra := a.needExtra()
	extra.keepUntil = max(extra.keepUntil, until)
}

// takeRecord applies a record from an earlier term, with its pause.
func (a *account) takeRecord(at tokens.Moment, record *protocol.Record) bool {
	if a.hashed && (!record.Hashed || record.Key.Name != a.Name()) {
		a.foldIn(at, record)
		return true
	}
	if !a.count.takeRecord(at, record) {
		return false
	}
	if a.evidence.collecting() {
		a.paid = record.State.WrittenOff
	}
	if a.evidence.collecting() && a.extra != nil {
		// An older record's pause may have been lifted.
		a.extra.pausedUntil = a.evidence.openNews(at, a.limit()).pausedUntil
	}
	if left := record.State.Pause - record.Age; left > a.paused(at.Now) {
		a.needExtra().pausedUntil = at.Now + left
	}
	return true
}

// untilFresh returns how long the account's numbers need to be those of a new one.
func (a *account) untilFresh(at tokens.Moment) time.Duration {
	wait := a.pool.UntilFresh(at)
	if a.extra != nil {
		wait = max(wait, a.paused(at.Now), a.extra.keepUntil-at.Now)
	}
	return wait
}

// untilIdle returns how long the account must at least be kept. A full,
// unshared pool is the same as no account.
func (a *account) untilIdle(at tokens.Moment) time.Duration {
	wait := a.untilFresh(at)
	if a.shared != nil || a.hasQueue() || a.closed() || a.unsaved || a.onUnsaved || a.onChanged {
		wait = max(wait, time.Second)
	}
	return wait
}

// noteChange has a checkpoint record the account, if its state outlasts a lease.
func (a *account) noteChange(now time.Duration) {
	a.unsaved = a.unsaved || a.lasting(now)
}

func (a *account) lasting(now time.Duration) bool {
	return protocol.Slow(a.limit()) || a.pool.Level() < 0 || a.pool.HasFormer() || a.paused(now) > 0
}

// describe fills in an empty State. While a key's pool is only derived, its
// states have no term, so that they do not supersede those that agents remember.
func (l *Ledger) describe(at tokens.Moment, s *shard, a *account, state *protocol.State) {
	a.pool.Snapshot(at.Now, &state.Snapshot)
	s.serial++
	state.Serial = s.serial
	if !a.evidence.collecting() && !l.inProcess {
		state.Term = l.term
	}
	state.InUse, state.WrittenOff = a.inUse(), a.paid
	state.Pause = min(a.paused(at.Now), protocol.MaxPause)
}

func (l *Ledger) state(at tokens.Moment, s *shard, a *account) (state protocol.State) {
	l.describe(at, s, a, &state)
	return state
}

package ledger

import "time"

// NeverPack keeps every account whole.
func (l *Ledger) NeverPack() {
	l.eachShard(func(s *shard) { s.maxPacked = 0 })
}

// Packed returns the number of accounts that have a packed form.
func (l *Ledger) Packed() (count int) {
	l.eachShard(func(s *shard) {
		for _, f := range s.shelves {
			count += f.packed.Len()
		}
	})
	return count
}

// DropIdleNow looks at every account, of either form, without waiting for its turn.
func (l *Ledger) DropIdleNow(now time.Duration) {
	at := l.moment(now)
	l.eachShard(func(s *shard) {
		var filed []*account
		for lot := s.idle.Take(now + time.Hour); lot != nil; lot = s.idle.Take(now + time.Hour) {
			filed = append(filed, lot...)
		}
		for _, a := range filed {
			l.lookAtFiled(at, s, a)
		}
		for _, f := range s.shelves {
			if !l.Recovering() {
				l.sweep(at, s, f)
			}
		}
	})
}

// ShardOf returns the number of a key's shard.
func (l *Ledger) ShardOf(name string) int { return l.shardOf(name) }

// WhileLocked calls f with a key's shard locked.
func (l *Ledger) WhileLocked(name string, f func()) { l.shards[l.shardOf(name)].locked(f) }

package ledger

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

const (
	// Unmatched records are kept for longer than a quota's longest period.
	unmatchedSpan = 35 * 24 * time.Hour
	// unmatchedBytes is what one costs without its names.
	unmatchedBytes = 300
)

// unmatched holds an earlier term's records of keys that have no limit now, because
// their rule is deleted or they are unlimited. A record does not say how it
// refills, so it waits as it is. If the limit returns, so does the spending.
type unmatched struct {
	mu sync.Mutex
	// records has each Age as of time zero, so it may be negative.
	records map[unmatchedKey]protocol.Record
	unsaved bool
	// Only a deleted rule with many keys fills it.
	memory allotment
}

type unmatchedKey struct {
	protocol.Key
	hashed bool
}

func (k unmatchedKey) bytes() int64 {
	return unmatchedBytes + int64(len(k.Rule)+len(k.Name)) + nameSurcharge(k.Name)
}

func (u *unmatched) keep(now time.Duration, record *protocol.Record, unsaved bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	key := unmatchedKey{record.Key, record.Hashed}
	old, known := u.records[key]
	if !record.State.Newer(&old.State) || record.Age > unmatchedSpan || !known && u.memory.full() {
		return
	}
	if !known {
		u.memory.Add(key.bytes())
	}
	if u.records == nil {
		u.records = map[unmatchedKey]protocol.Record{}
	}
	kept := *record
	kept.Age -= now
	u.records[key] = kept
	u.unsaved = u.unsaved || unsaved
}

// take removes and returns the records that have a limit again.
func (u *unmatched) take(now time.Duration, limited func(unmatchedKey) bool) (records []protocol.Record) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for key, record := range u.records {
		record.Age += now
		if limited(key) {
			records = append(records, record)
		} else if record.Age <= unmatchedSpan {
			continue
		}
		delete(u.records, key)
		u.memory.Add(-key.bytes())
	}
	slices.SortFunc(records, func(a, b protocol.Record) int { return cmp.Compare(a.State.Serial, b.State.Serial) })
	return records
}

func (u *unmatched) resave() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.unsaved = true
}

// toSave returns the records if a checkpoint must store them, with their ages as kept.
func (u *unmatched) toSave() []protocol.Record {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.unsaved {
		return nil
	}
	u.unsaved = false
	return slices.Collect(maps.Values(u.records))
}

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
	// Records without a limit are kept for longer than a quota's longest period,
	// and up to a number that only a deleted rule with many keys reaches.
	dormantSpan = 35 * 24 * time.Hour
	maxDormant  = 1 << 20
)

// dormant holds inherited records of keys that have no limit now, because their
// rule is deleted or they are unlimited. If the limit returns, so does their spending.
type dormant struct {
	mu sync.Mutex
	// records has each Age as of time zero, so it may be negative.
	records map[dormantKey]protocol.Record
	unsaved bool
}

type dormantKey struct {
	protocol.Key
	hashed bool
}

func (d *dormant) keep(now time.Duration, record *protocol.Record, unsaved bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	key := dormantKey{record.Key, record.Hashed}
	old, known := d.records[key]
	newer := cmp.Or(cmp.Compare(record.State.Term, old.State.Term), cmp.Compare(record.State.Serial, old.State.Serial)) > 0
	if !newer || record.Age > dormantSpan || !known && len(d.records) >= maxDormant {
		return
	}
	if d.records == nil {
		d.records = map[dormantKey]protocol.Record{}
	}
	kept := *record
	kept.Age -= now
	d.records[key], d.unsaved = kept, d.unsaved || unsaved
}

// take removes and returns the records that have a limit again.
func (d *dormant) take(now time.Duration, limited func(protocol.Key) bool) (records []protocol.Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.records, func(key dormantKey, record protocol.Record) bool {
		record.Age += now
		if limited(key.Key) {
			records = append(records, record)
			return true
		}
		return record.Age > dormantSpan
	})
	slices.SortFunc(records, func(a, b protocol.Record) int { return cmp.Compare(a.State.Serial, b.State.Serial) })
	return records
}

func (d *dormant) resave() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsaved = true
}

// toSave returns the records if a checkpoint must store them, with their ages as kept.
func (d *dormant) toSave() []protocol.Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.unsaved {
		return nil
	}
	d.unsaved = false
	return slices.Collect(maps.Values(d.records))
}

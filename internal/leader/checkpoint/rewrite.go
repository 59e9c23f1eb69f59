package checkpoint

import (
	"context"
	"time"

	"github.com/ration-limiter/ration/internal/ledger"
)

const (
	// The log is rewritten when it holds twice what it needs to and this much
	// more, which bounds both the writing and a new leader's reading.
	spareRecords, spareSegments = 100_000, 128
	// maxSuperseded has that come sooner where reading twice as much would take seconds.
	maxSuperseded = 2_000_000
	// segmentRecords is about half of what a full segment holds.
	segmentRecords = 5000
	// A rewrite adds about partRecords to a round, so that keys which change
	// meanwhile do not wait behind a million that did not.
	partRecords = 20_000
	// maxParts is the number of the ledger's shards.
	maxParts = 64
)

// rewrite is a pass that stores every live key again, after which the segments
// from before it can go. None is under way while parts is zero.
type rewrite struct {
	part, parts int
	first       uint64
}

// overgrown is given the number of live keys. A log that has grown with them would not shrink.
func (u *usageLog) overgrown(keys int) bool {
	needed := max(u.keptRecords, min(keys, u.records))
	neededSegments := max(u.keptSegments, needed/segmentRecords)
	return u.records > needed+min(needed, maxSuperseded)+spareRecords || len(u.segments) > 2*neededSegments+spareSegments
}

// resavePart adds the next part of a rewrite, if one is due, to the coming round.
func (s *Store) resavePart(ledger *ledger.Ledger, now time.Duration) {
	u := &s.usage
	if u.undone || u.rewrite.parts == 0 && u.overgrown(ledger.Keys()) {
		u.undone, u.rewrite = false, rewrite{parts: min(1+u.records/partRecords, maxParts), first: u.next}
	}
	if u.rewrite.parts > 0 {
		ledger.Resave(now, u.rewrite.part, u.rewrite.parts)
	}
}

// endPart follows a stored round.
func (s *Store) endPart(ctx context.Context) error {
	u := &s.usage
	// After a restore the old segments may be all there is of the earlier parts.
	if u.rewrite.parts == 0 || u.undone {
		return nil
	}
	if u.rewrite.part++; u.rewrite.part < u.rewrite.parts {
		s.usageJob.wanted.Send()
		return nil
	}
	if err := s.dropBefore(ctx, u.rewrite.first); err != nil {
		return err
	}
	u.keptRecords, u.keptSegments, u.rewrite = u.records, len(u.segments), rewrite{}
	return nil
}

package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
)

const (
	// checkpointGap is the least time between two rounds.
	checkpointGap = 100 * time.Millisecond
	// writeBudget is in compressed bytes a second. Two minutes of it, which is
	// the history that compaction leaves, are a quarter of etcd's default quota.
	writeBudget = 4 << 20
	// maxStoredBytes keeps the log from filling etcd whatever the keys are.
	maxStoredBytes = 768 << 20
	// pageSegments is how many segments one read fetches.
	pageSegments = 32
)

// usageLog is the stored segments, oldest first.
type usageLog struct {
	segments []segmentInfo
	next     uint64
	records  int
	bytes    int
	// keptRecords and keptSegments are the log's size after its last rewrite.
	keptRecords, keptSegments int
	// undone is set when everything must be stored again: etcd has lost some of this
	// term's writes, or holds more keys than the ledger had room for.
	undone  bool
	rewrite rewrite

	writer        segmentWriter
	budget        *rate.Limiter
	clockWritten  time.Time
	clockRevision int64
}

type segmentInfo struct {
	number         uint64
	records, bytes int
}

func (u *usageLog) add(segment segmentInfo) {
	u.segments, u.next = append(u.segments, segment), segment.number+1
	u.records, u.bytes = u.records+segment.records, u.bytes+segment.bytes
}

func (s *Store) segmentKey(number uint64) string {
	return fmt.Sprintf("%s%016x", s.usagePrefix(), number)
}

// Restore passes every checkpointed record, and the absent agents, to the ledger.
func (s *Store) Restore(ctx context.Context, ledger *ledger.Ledger, now func() time.Duration) error {
	u := &s.usage
	var reader segmentReader
	for from, more := s.usagePrefix(), true; more; {
		response, err := s.commit(ctx, clientv3.OpGet(from,
			clientv3.WithRange(clientv3.GetPrefixRangeEnd(s.usagePrefix())), clientv3.WithLimit(pageSegments)))
		if err != nil {
			return err
		}
		page := response.Responses[0].GetResponseRange()
		for _, kv := range page.Kvs {
			number, err := strconv.ParseUint(strings.TrimPrefix(string(kv.Key), s.usagePrefix()), 16, 64)
			if err != nil {
				return fmt.Errorf("%s: %w", kv.Key, ErrFormat)
			}
			segment := segmentInfo{number: number, bytes: len(kv.Value)}
			fleet, at := s.clock.at(time.Now()), now()
			err = reader.read(kv.Value, fleet, func(record protocol.Record) {
				segment.records++
				ledger.Restore(at, record)
			})
			if errors.Is(err, ErrFormat) {
				return fmt.Errorf("%s: %w", kv.Key, err)
			} else if err != nil {
				s.Log.Error("passing over a damaged checkpoint", zap.ByteString("key", kv.Key), zap.Error(err))
			}
			u.add(segment)
			from = string(kv.Key) + "\x00"
		}
		more = page.More
	}
	u.budget = rate.NewLimiter(writeBudget, writeBudget)
	s.Counters.StoredBytes.Store(int64(u.bytes))
	if ledger.Crowded() {
		s.Log.Warn("the checkpoints have filled the memory for keys; any further keys share hashed buckets")
		u.undone = true
	}
	return s.restoreAbsent(ledger, now())
}

// saveUsage runs one round of checkpoints.
func (s *Store) saveUsage(ctx context.Context, ledger *ledger.Ledger, now func() time.Duration) error {
	u, began := &s.usage, time.Now()
	if !ledger.Recovering() {
		s.resavePart(ledger, now())
		round := ledger.Checkpoint(now())
		if err := s.writeRound(ctx, round, now); err != nil {
			return err
		}
		round.Stored()
		s.Counters.Saved.Store(began.UnixNano())
		if err := s.endPart(ctx); err != nil {
			return err
		}
	}
	if time.Since(u.clockWritten) >= clockGap {
		return s.writeWithClock(ctx)
	}
	return nil
}

func (s *Store) writeRound(ctx context.Context, round *ledger.Checkpoint, now func() time.Duration) error {
	u := &s.usage
	for round.Left() > 0 {
		for round.Left() > 0 && !u.writer.full() {
			u.writer.add(round.Next(now(), batchRecords))
		}
		segment, records := u.writer.finish(s.clock.at(time.Now()))
		if err := u.budget.WaitN(ctx, len(segment)); err != nil {
			return err
		}
		if err := s.writeWithClock(ctx, clientv3.OpPut(s.segmentKey(u.next), segment)); err != nil {
			return err
		}
		u.add(segmentInfo{u.next, records, len(segment)})
		s.Counters.Records.Add(int64(records))
		s.Counters.Bytes.Add(int64(len(segment)))
		s.Counters.StoredBytes.Store(int64(u.bytes))
		for u.bytes > maxStoredBytes {
			s.Log.Error("checkpoints are too large, so the oldest are forgotten: lower max_keys or shorten the keys")
			if err := s.dropBefore(ctx, u.segments[0].number+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeWithClock commits ops with a reading of the clock, and notices if etcd
// has been restored to an earlier moment of this same term.
func (s *Store) writeWithClock(ctx context.Context, ops ...clientv3.Op) error {
	u, now := &s.usage, time.Now()
	rosterRevision := s.roster.revision.Load()
	response, err := s.commit(ctx, append([]clientv3.Op{
		clientv3.OpGet(s.clockKey(), clientv3.WithKeysOnly()),
		clientv3.OpGet(s.rosterKey(), clientv3.WithKeysOnly()),
		clientv3.OpPut(s.clockKey(), s.clock.encode(now)),
	}, ops...)...)
	if err != nil {
		return err
	}
	if modified(response, 0) < u.clockRevision || modified(response, 1) < rosterRevision {
		s.Log.Warn("etcd has gone back in time; storing everything again")
		u.undone = true
		s.roster.undone.Store(true)
		s.Wanted()
	}
	u.clockWritten, u.clockRevision = now, response.Header.Revision
	return nil
}

// modified returns the revision of what the i'th operation read, or 0.
func modified(response *clientv3.TxnResponse, i int) int64 {
	if kvs := response.Responses[i].GetResponseRange().Kvs; len(kvs) > 0 {
		return kvs[0].ModRevision
	}
	return 0
}

func (s *Store) dropBefore(ctx context.Context, number uint64) error {
	if _, err := s.commit(ctx, clientv3.OpDelete(s.usagePrefix(), clientv3.WithRange(s.segmentKey(number)))); err != nil {
		return err
	}
	u := &s.usage
	for len(u.segments) > 0 && u.segments[0].number < number {
		u.records, u.bytes = u.records-u.segments[0].records, u.bytes-u.segments[0].bytes
		u.segments = u.segments[1:]
	}
	s.Counters.StoredBytes.Store(int64(u.bytes))
	return nil
}

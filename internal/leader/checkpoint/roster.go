package checkpoint

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/wire"
)

const (
	// rosterGap is the least time between two writes of the roster.
	rosterGap = 50 * time.Millisecond
	// absentBudget is the bytes a second for its absent agents, which is twice the most that they take.
	absentBudget = 2 << 20
)

// roster is stored as the format, a serial and the ids, all big-endian. Its absent
// agents go with it under another key, as the format, the fleet clock and their encoding.
type roster struct {
	serial uint64
	ids    []protocol.AgentID
	absent []byte
	budget *rate.Limiter
	// revision is that of this term's last write, and undone is set when etcd
	// no longer has it.
	revision atomic.Int64
	undone   atomic.Bool
}

func rosterHeader(serial uint64) []byte { return binary.BigEndian.AppendUint64([]byte{format}, serial) }

func (r *roster) encode() []byte {
	data := rosterHeader(r.serial)
	for _, id := range r.ids {
		data = binary.BigEndian.AppendUint64(data, uint64(id))
	}
	return data
}

func (r *roster) decode(data []byte) error {
	if data == nil {
		return nil
	}
	if len(data) < 9 || len(data)%8 != 1 || data[0] != format {
		return ErrFormat
	}
	r.serial = binary.BigEndian.Uint64(data[1:])
	for id := range slices.Chunk(data[9:], 8) {
		r.ids = append(r.ids, protocol.AgentID(binary.BigEndian.Uint64(id)))
	}
	return nil
}

// Roster returns the roster that Open read.
func (s *Store) Roster() []protocol.AgentID { return s.roster.ids }

// restoreAbsent passes the absent agents that Open read to the ledger.
func (s *Store) restoreAbsent(ledger *ledger.Ledger, now time.Duration) error {
	data := s.roster.absent
	if data == nil {
		return nil
	}
	if len(data) < datedHeader || data[0] != format {
		return fmt.Errorf("%s: %w", s.absentKey(), ErrFormat)
	}
	all, err := wire.ReadAbsent(data[datedHeader:])
	if err != nil {
		s.Log.Error("passing over a damaged list of absent agents", zap.Error(err))
		return nil
	}
	for _, absent := range all {
		ledger.RestoreAbsent(now, absent, ageOf(data, s.clock.at(time.Now())))
	}
	return nil
}

func (s *Store) saveRoster(ctx context.Context, ledger *ledger.Ledger, now time.Duration) error {
	r := &s.roster
	next, changed := ledger.Roster(now)
	if undone := r.undone.Swap(false); !changed && !undone {
		return nil
	}
	r.serial++
	if changed {
		r.ids, r.absent = next.Present, dated(s.clock.at(time.Now()))
		for i := range next.Absent {
			r.absent = wire.AppendAbsent(r.absent, &next.Absent[i])
		}
	}
	if err := r.budget.WaitN(ctx, min(len(r.absent), absentBudget)); err != nil {
		return err
	}
	writes := []clientv3.Op{clientv3.OpPut(s.rosterKey(), string(r.encode()))}
	if r.absent != nil {
		writes = append(writes, clientv3.OpPut(s.absentKey(), string(r.absent)))
	}
	// A write that timed out can still land, and must not replace a later one.
	response, err := s.commit(ctx, clientv3.OpTxn(
		[]clientv3.Cmp{clientv3.Compare(clientv3.Value(s.rosterKey()), ">", string(append(rosterHeader(r.serial), afterEveryID...)))},
		nil, writes,
	))
	if err != nil {
		return err
	}
	r.revision.Store(response.Header.Revision)
	if changed {
		ledger.RosterStored(next.Present)
	}
	return nil
}

// afterEveryID sorts after any list of distinct ids.
const afterEveryID = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"

package checkpoint

import (
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
)

// rosterGap is the least time between two writes of the roster.
const rosterGap = 50 * time.Millisecond

// roster is stored as the format, a serial and the ids, all big-endian.
type roster struct {
	serial uint64
	ids    []protocol.AgentID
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

func (s *Store) saveRoster(ctx context.Context, ledger *ledger.Ledger) error {
	r := &s.roster
	ids, changed := ledger.Roster()
	if undone := r.undone.Swap(false); !changed && !undone {
		return nil
	}
	if r.serial++; changed {
		r.ids = ids
	}
	// A write that timed out can still land, and must not replace a later one.
	response, err := s.commit(ctx, clientv3.OpTxn(
		[]clientv3.Cmp{clientv3.Compare(clientv3.Value(s.rosterKey()), ">", string(append(rosterHeader(r.serial), afterEveryID...)))},
		nil, []clientv3.Op{clientv3.OpPut(s.rosterKey(), string(r.encode()))},
	))
	if err != nil {
		return err
	}
	r.revision.Store(response.Header.Revision)
	if changed {
		ledger.RosterStored(ids)
	}
	return nil
}

// afterEveryID sorts after any list of distinct ids.
const afterEveryID = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"

package ledger_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
)

// visitor is a second agent, which has opened.
func (m *term) visitor(id protocol.AgentID, store bool) (link *session.Link, send func(protocol.Report)) {
	link, err := m.Join(m.now, protocol.Hello{ID: id}, func() {})
	require.NoError(m.t, err)
	if store {
		m.storeRoster()
	}
	var seq uint64
	send = func(report protocol.Report) {
		seq++
		report.Seq, report.Term, report.Clock = seq, m.config.Term, m.now
		require.NoError(m.t, m.Report(m.now, link, &report))
	}
	send(protocol.Report{Opened: true})
	return link, send
}

func (m *term) storeRoster() ledger.Roster {
	m.checkpoint()
	roster, changed := m.Roster(m.now)
	if changed {
		m.RosterStored(roster.Present)
	}
	return roster
}

func TestAgentsThatCameAndWentWithoutEtcdLeaveNoTrace(t *testing.T) {
	m := newTerm(t, ledger.Config{Rules: parse(t, "{name: api, limit: 10/s}")})
	m.Confirm(m.now)
	link, _ := m.visitor(2, false)
	link.Close()
	for range 20 {
		m.pass(time.Second)
	}
	m.Confirm(tokens.Forever)
	require.Equal(t, ledger.Roster{Present: []protocol.AgentID{1}}, m.storeRoster())
}

func TestARemotePermitIsKeptHoweverManyReservationsThereAre(t *testing.T) {
	for name, keyBytes := range map[string]int64{"the roster is full": 0, "the leader is full": 1 << 20} {
		t.Run(name, func(t *testing.T) {
			m := newTerm(t, ledger.Config{Rules: parse(t, "{name: a, quota: 10/day}, {name: z, concurrency: 1}"), KeyBytes: keyBytes})
			link, send := m.visitor(2, true)
			for report := range 20 {
				tickets := make([]protocol.Ticket, 1000)
				for i := range tickets {
					id := 2 + report*len(tickets) + i
					tickets[i] = protocol.Ticket{ID: protocol.TicketID(id), Key: protocol.Key{Rule: "a", Name: strconv.Itoa(id)}, TTL: time.Hour}
				}
				send(protocol.Report{Tickets: tickets})
			}
			key := protocol.Key{Rule: "z"}
			send(protocol.Report{
				Usages:  []protocol.Usage{{Key: key, InUse: 1, Keep: time.Minute}},
				Tickets: []protocol.Ticket{{ID: 1, Key: key, TTL: time.Minute, Permit: true, Cost: 1}},
				Closing: true,
			})
			link.Close()
			m.pass(2 * protocol.Lease)
			require.Zero(t, m.explain("z", "").Level)

			roster := m.storeRoster()
			m.begin(nil)
			for _, absent := range roster.Absent {
				m.RestoreAbsent(m.now, absent, 0)
			}
			m.join()
			m.pass(30 * time.Second)
			require.Zero(t, m.explain("z", "").Level)
			m.pass(time.Minute)
			require.EqualValues(t, 1, m.explain("z", "").Level)
		})
	}
}

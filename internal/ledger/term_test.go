package ledger_test

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/rules"
)

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func parse(t require.TestingT, list string) *rules.Set {
	set, err := rules.Parse([]byte("rules: [" + list + "]"))
	require.NoError(t, err)
	return set
}

// term is a ledger with one agent, and a log of checkpoints.
type term struct {
	*ledger.Ledger
	t      require.TestingT
	config ledger.Config
	now    time.Duration
	link   *session.Link
	seq    uint64
	// log has each record's Age as of time zero.
	log []protocol.Record
}

func newTerm(t require.TestingT, config ledger.Config) *term {
	first := &term{t: t, config: config, now: time.Hour}
	first.begin(nil)
	first.join()
	return first
}

// begin starts the next term from the log.
func (m *term) begin(prepare func(*ledger.Ledger)) {
	m.config.Term++
	m.Ledger = ledger.New(m.now, epoch.Add(m.now), m.config)
	if prepare != nil {
		prepare(m.Ledger)
	}
	for _, record := range m.log {
		record.Age += m.now
		m.Restore(m.now, record)
	}
}

func (m *term) failOver() {
	m.checkpoint()
	m.begin(nil)
	m.join()
}

func (m *term) join() {
	var err error
	m.link, err = m.Join(m.now, protocol.Hello{ID: 1}, func() {})
	require.NoError(m.t, err)
	m.RosterStored([]protocol.AgentID{1})
	m.send(protocol.Report{Opened: true})
}

func (m *term) send(report protocol.Report) protocol.Update {
	m.seq++
	report.Seq, report.Term, report.Clock = m.seq, m.config.Term, m.now
	require.NoError(m.t, m.Report(m.now, m.link, &report))
	update, _ := m.link.Drain(m.now)
	return update
}

// pass lets time go by, for an agent that stays.
func (m *term) pass(span time.Duration) {
	m.now += span
	m.Tick(m.now, epoch.Add(m.now))
	m.join()
}

func (m *term) edit(list string) {
	m.config.Rules = parse(m.t, list)
	m.SetRules(m.now, m.config.Rules)
}

func (m *term) checkpoint() (records []protocol.Record) {
	round := m.Checkpoint(m.now)
	if round == nil {
		return nil
	}
	for round.Left() > 0 {
		records = append(records, round.Next(m.now, 256)...)
	}
	round.Stored()
	for _, record := range records {
		record.Age -= m.now
		m.log = append(m.log, record)
	}
	return records
}

// askEach asks for a cost of each of some keys, and returns how many were admitted.
func (m *term) askEach(rule string, keys int, name func(int) string, cost int64) (admitted int) {
	for next := 0; next < keys; {
		var asks []protocol.Ask
		for ; next < keys && len(asks) < 500; next++ {
			asks = append(asks, protocol.Ask{Parts: []protocol.Part{{Key: protocol.Key{Rule: rule, Name: name(next)}, Cost: cost}}})
		}
		for _, answer := range m.send(protocol.Report{Asks: asks}).Answers {
			if answer.Verdict == protocol.Admitted {
				admitted++
			}
		}
	}
	return admitted
}

func (m *term) explain(rule, name string) ledger.KeyStatus {
	status, _ := m.Explain(m.now, protocol.Key{Rule: rule, Name: name})
	return status
}

func (m *term) rule(name string) (status ledger.RuleStatus) {
	for _, rule := range m.Rules() {
		if rule.Rule == name {
			status = rule
		}
	}
	return status
}

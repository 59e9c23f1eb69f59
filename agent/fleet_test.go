package agent_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/agent/driver"
	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/internal/base/wake"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/rules"
)

const (
	oneWay    = 250 * time.Microsecond
	roundTrip = 2 * oneWay
	redial    = 10 * time.Millisecond
	// news is enough for one host's report to reach every other.
	news = 3 * protocol.DefaultInterval
)

// fleet is real agents on a real ledger, with memory in place of gRPC and etcd.
// It runs inside synctest.
type fleet struct {
	t       *testing.T
	relayed bool
	epoch   time.Time
	rules   *rules.Set
	hosts   []*node

	server  atomic.Pointer[server]
	ledger  *ledger.Ledger
	stop    func()
	term    int64
	roster  ledger.Roster
	records []storedRecord
}

type storedRecord struct {
	protocol.Record
	at time.Time
}

// server is a leader or a daemon's relay. Its streams end with life.
type server struct {
	session.Server
	now  func() time.Duration
	life context.Context //nolint:containedctx // It stands for a process.
}

// node is one agent and its connection.
type node struct {
	*agent.Agent
	t *testing.T
	// cut drops its messages without a word.
	cut           atomic.Bool
	asks, reports atomic.Int64
}

// direct runs a test on hosts that talk to the leader.
func direct(t *testing.T, hosts int, rulesYAML string, test func(*testing.T, *fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newFleet(t, false, hosts, rulesYAML)) })
}

// bothWays runs a test as direct does, and again with a daemon before each host.
func bothWays(t *testing.T, hosts int, rulesYAML string, test func(*testing.T, *fleet)) {
	t.Helper()
	t.Run("direct", func(t *testing.T) { direct(t, hosts, rulesYAML, test) })
	t.Run("relayed", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, newFleet(t, true, hosts, rulesYAML)) })
	})
}

func newFleet(t *testing.T, relayed bool, hosts int, rulesYAML string) *fleet {
	t.Helper()
	f := &fleet{t: t, relayed: relayed, epoch: time.Now(), rules: parse(t, rulesYAML)}
	f.elect()
	t.Cleanup(func() { f.stop() })
	for range hosts {
		f.hosts = append(f.hosts, f.join())
	}
	time.Sleep(news)
	return f
}

func parse(t *testing.T, list string) *rules.Set {
	t.Helper()
	set, err := rules.Parse([]byte("rules: [" + list + "]"))
	require.NoError(t, err)
	return set
}

func (f *fleet) now() time.Duration { return time.Since(f.epoch) + time.Hour }

func (f *fleet) edit(rulesYAML string) {
	f.rules = parse(f.t, rulesYAML)
	f.ledger.SetRules(f.now(), f.rules)
	time.Sleep(4 * roundTrip)
}

// elect starts a term from what was stored. f.stop kills its leader.
func (f *fleet) elect() {
	f.term++
	store := wake.New()
	ledger := ledger.New(f.now(), time.Now(), ledger.Config{Term: f.term, Rules: f.rules, Roster: f.roster.Present, Shards: 2, OnStore: store.Send})
	for _, stored := range f.records {
		stored.Age = time.Since(stored.at)
		ledger.Restore(f.now(), stored.Record)
	}
	for _, absent := range f.roster.Absent {
		ledger.RestoreAbsent(f.now(), absent, 0)
	}
	life, kill := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { ledger.Due().Run(life, f.now, func() { ledger.Tick(f.now(), time.Now()) }) })
	running.Go(func() {
		for routine := time.Tick(protocol.DefaultInterval); life.Err() == nil; {
			f.store(ledger)
			select {
			case <-life.Done():
			case <-routine:
			case <-store:
			}
		}
	})
	f.ledger, f.stop = ledger, func() { kill(); running.Wait() }
	f.server.Store(&server{ledger, f.now, life})
}

func (f *fleet) store(ledger *ledger.Ledger) {
	if roster, changed := ledger.Roster(f.now()); changed {
		f.roster = roster
		ledger.RosterStored(roster.Present)
	}
	if round := ledger.Checkpoint(f.now()); round != nil {
		for _, record := range round.Next(f.now(), round.Left()) {
			f.records = append(f.records, storedRecord{record, time.Now()})
		}
		round.Stored()
	}
}

// failOver kills the leader, and gives its successor time to hear from everybody.
func (f *fleet) failOver() {
	f.stop()
	f.elect()
	time.Sleep(news)
}

func (f *fleet) explain(rule, key string) ledger.KeyStatus {
	status, found := f.ledger.Explain(f.now(), protocol.Key{Rule: rule, Name: key})
	require.True(f.t, found)
	return status
}

// join adds an agent, once it has the rules.
func (f *fleet) join(options ...agent.Option) *node {
	upstream := f.server.Load
	if f.relayed {
		host := verbs.Behind(f.dial(upstream).Agent)
		relay := &server{host.Core.Relay(host.Hello.ID), host.Now, context.Background()}
		upstream = func() *server { return relay }
	}
	n := f.dial(upstream, options...)
	<-n.Ready()
	return n
}

func (f *fleet) dial(upstream func() *server, options ...agent.Option) *node {
	n := &node{t: f.t}
	var err error
	n.Agent, err = agent.Over(driver.Transport{Run: func(ctx context.Context, d *driver.Driver) {
		for ctx.Err() == nil {
			if s := upstream(); s != nil && s.life.Err() == nil && !n.cut.Load() {
				n.converse(ctx, d, s)
			}
			select {
			case <-ctx.Done():
			case <-time.After(redial):
			}
		}
	}}, options...)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { require.NoError(f.t, n.Close()) })
	return n
}

func (n *node) converse(ctx context.Context, d *driver.Driver, s *server) {
	life, end := context.WithCancel(s.life)
	defer end()
	if direct, err := driver.NewPipe(life, s, s.now, d.Hello); err == nil {
		_ = d.Session(ctx, &pipe{Pipe: direct, node: n, life: life, end: end}) // Whatever ends it, the next one follows.
	}
}

// pipe is one stream, with a delay. Once it has lost a message it delivers no other.
type pipe struct {
	*driver.Pipe
	node   *node
	life   context.Context //nolint:containedctx // It stands for a connection.
	end    context.CancelFunc
	broken atomic.Bool
}

func (p *pipe) carry() bool {
	time.Sleep(oneWay)
	if p.node.cut.Load() {
		p.broken.Store(true)
	}
	return !p.broken.Load() && p.life.Err() == nil
}

func (p *pipe) Send(report *protocol.Report) error {
	p.node.reports.Add(1)
	p.node.asks.Add(int64(len(report.Asks)))
	if !p.carry() {
		return p.life.Err()
	}
	return p.Pipe.Send(report)
}

func (p *pipe) Recv() (protocol.Update, error) {
	for {
		update, err := p.Pipe.Recv()
		if err != nil && p.broken.Load() {
			<-p.life.Done() // Not even the end of the stream gets through.
		}
		if err != nil || p.carry() {
			return update, err
		}
	}
}

func (p *pipe) Close() { p.end() }

package leader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/ration-limiter/ration/election"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/base/latest"
	"github.com/ration-limiter/ration/internal/leader/checkpoint"
	"github.com/ration-limiter/ration/internal/leader/etcdserver"
	"github.com/ration-limiter/ration/internal/leader/rulefile"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/protocol/stream"
	"github.com/ration-limiter/ration/internal/protocol/wire"
	"github.com/ration-limiter/ration/internal/serve"
)

const (
	// handshakeTimeout also ends the idle connection with which a standby
	// watches the leader; the standby then opens another.
	handshakeTimeout = 20 * time.Second
	// redirectTimeout is how long a stopping replica gives its last redirects.
	redirectTimeout = 500 * time.Millisecond
)

type replica struct {
	config   *Config
	prefix   string
	self     election.Candidate
	guard    *access.Guard
	log      *zap.Logger
	election *election.Election
	rules    *rulestore.Store
	file     *rulefile.File // nil without --rules
	governor *governor

	mu    sync.Mutex // orders changes of state
	state latest.Value[state]

	elections atomic.Int64
	stored    checkpoint.Counters
	space     checkpoint.Space
	// fileError is why the rules file could not be stored.
	fileError latest.Value[error]
	// unreadable is what is wrong with the stored rules, if none could be read.
	unreadable latest.Value[error]
}

// state is what decides where an agent's stream goes.
type state struct {
	view election.View
	// addresses are those of the last view that had any, the leader's first. They
	// are all that agents have to go by while etcd does not answer.
	addresses []string
	phase     phase
	// driver is set from serving onwards.
	driver *driver
}

type phase uint8

const (
	standingBy phase = iota
	// loading has won, and reads what the last leader left.
	loading
	serving
	// unconfirmed cannot tell a dead etcd from being deposed. It serves on, while
	// its agents look for a confirmed leader.
	unconfirmed
	// leaving hands over if it led, and stands no more.
	leaving
)

func (r *replica) change(edit func(*state)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, _ := r.state.Load()
	edit(&s)
	r.state.Store(s)
}

func (r *replica) enter(next phase, d *driver) {
	r.change(func(s *state) { s.phase, s.driver = next, d })
}

// ServeOn is Serve on listeners that are already open.
func (c *Config) ServeOn(ctx context.Context, listeners Listeners, guard *access.Guard, log *zap.Logger) (err error) {
	r := &replica{config: c, guard: guard, log: log, governor: newGovernor()}
	if r.prefix, err = c.prefix(); err != nil {
		return err
	}
	if r.self.Address, err = serve.Advertised(listeners.Agents, c.Advertise); err != nil {
		return err
	}
	r.self.Detail = r.url(listeners.HTTP.Addr())
	if c.Rules != "" {
		if r.file, err = rulefile.Open(c.Rules, log); err != nil {
			return err
		}
		defer r.file.Close()
	}
	client, closeEtcd, err := c.openEtcd(ctx, log)
	if err != nil {
		return err
	}
	defer closeEtcd()
	r.election = election.New(client, r.prefix+"/election", log)
	if c.embedded() {
		if err := r.election.Clear(ctx); err != nil {
			return err
		}
	}
	r.rules = rulestore.Open(client, r.prefix+"/rules", log)
	defer r.rules.Close()
	if c.embedded() {
		// Nobody else can reach this etcd to mend its rules, so waiting would not help.
		_, err := r.rules.Read(ctx)
		if err != nil && !errors.Is(err, rulestore.ErrUnavailable) {
			return etcdserver.Unusable(c.DataDir, err)
		}
	}
	return r.run(ctx, client, listeners)
}

// run campaigns until ctx ends or a server fails. The servers outlast the
// campaign, so that they can redirect agents to the successor.
func (r *replica) run(ctx context.Context, client *clientv3.Client, listeners Listeners) error {
	handler, err := r.httpHandler()
	if err != nil {
		return err
	}
	agents := r.agentServer()
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	connections, closeConnections := context.WithCancel(background)
	defer closeConnections()
	ctx, stopCampaign := context.WithCancel(ctx)
	var running sync.WaitGroup
	var agentsErr, httpErr error
	running.Go(func() {
		defer stopCampaign()
		if err := agents.Serve(boundListener{listeners.Agents, connections}); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			agentsErr = fmt.Errorf("serve agents: %w", err)
		}
	})
	running.Go(func() {
		defer stopCampaign()
		httpErr = serve.HTTP(background, listeners.HTTP, handler, r.guard, r.log)
	})
	running.Go(func() { r.election.Observe(background, r.observed) })
	running.Go(func() { r.diagnoseRules(background) })
	running.Go(func() { r.space.Watch(background, client, r.log) })
	if period := r.config.compaction(); period > 0 {
		running.Go(func() { checkpoint.Maintain(background, client, period, r.log) })
	}
	r.log.Info("listening", zap.String("agents", r.self.Address), zap.String("http", r.self.Detail))

	err = r.campaign(ctx)

	r.enter(leaving, nil)
	impatient := time.AfterFunc(redirectTimeout, closeConnections)
	agents.GracefulStop()
	impatient.Stop()
	stopBackground()
	running.Wait()
	return errors.Join(err, agentsErr, httpErr)
}

func (r *replica) agentServer() *grpc.Server {
	server := grpc.NewServer(append(r.guard.GRPCOptions(func(string) access.Role { return access.Use }),
		wire.ServerCodec(),
		grpc.StaticStreamWindowSize(wire.Window), grpc.StaticConnWindowSize(wire.Window),
		// Thousands of connections are mostly idle, so their buffers are small or shared.
		grpc.ReadBufferSize(2<<10), grpc.WriteBufferSize(8<<10),
		grpc.MaxConcurrentStreams(16), grpc.MaxHeaderListSize(64<<10),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: handshakeTimeout}),
	)...)
	stream.Register(server, r.guard, r.log, r.route)
	return server
}

func (r *replica) observed(view election.View) {
	addresses := make([]string, len(view))
	for i, candidate := range view {
		addresses[i] = candidate.Address
	}
	r.change(func(s *state) {
		s.view = view
		if len(addresses) > 0 {
			s.addresses = addresses
		}
	})
}

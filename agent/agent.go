// Package agent enforces Ration's limits inside your program.
//
// Connect once, and take a Limiter for each rule. A key that is busy, or well
// within its limit, is decided in memory; any other call costs a round trip to
// the leader. When no leader answers, the rule's outage policy decides.
//
// Use Allow to drop what is over the limit, Wait to slow down to it, Reserve
// when the cost is known only afterwards, and Acquire for a concurrency rule.
// An error means a mistake, never a refusal or an outage.
//
// Everything here is safe for concurrent use.
package agent

import (
	"context"
	"fmt"
	"os"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/agent/driver"
	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/internal/base/budget"
	"github.com/ration-limiter/ration/internal/liblog"
	"github.com/ration-limiter/ration/rules"
)

// Agent is one process's part in the fleet.
type Agent struct {
	verbs *verbs.Agent
	face
}

type face = verbs.Face

var _ ration.Limits = (*Agent)(nil)

// Connect starts an agent that talks to the given leader or to the host's
// daemon. The address is HOST:PORT, several of those with commas between, or
// unix:///PATH; if it is empty, RATION_ADDRESS is used.
//
// Connect does not wait for a server, and the agent keeps looking for one until
// it is closed. The context only bounds the call itself.
func Connect(ctx context.Context, address string, options ...Option) (*Agent, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	config, err := configure(options)
	if err != nil {
		return nil, err
	}
	transport, err := driver.Remote(address, config)
	if err != nil {
		return nil, fmt.Errorf("ration: %w", err)
	}
	return start(config, transport), nil
}

// Local starts an agent that enforces the given rules, in YAML, by itself. It
// needs no server or network, which suits unit tests; inside testing/synctest
// it follows the simulated clock.
func Local(rulesYAML string, options ...Option) (*Agent, error) {
	set, err := rules.Parse([]byte(rulesYAML))
	if err != nil {
		return nil, fmt.Errorf("ration: %w", err)
	}
	config, err := configure(options)
	if err != nil {
		return nil, err
	}
	config.KeyBytes = max(config.KeyBytes/2, 1) // The agent is its own leader, which has the other half.
	a := start(config, driver.Local(set, config.KeyBytes))
	<-a.Ready()
	return a, nil
}

func configure(options []Option) (driver.Config, error) {
	name, _ := os.Hostname() // The name is only shown to people.
	s := settings{driver.Config{Log: liblog.Default(), Name: name, Security: credential.FromEnvironment()}}
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	if s.config.MaxKeys < 0 {
		return s.config, fmt.Errorf("%w: the cap on keys is negative", ErrInvalid)
	}
	if s.config.KeyBytes < 0 {
		return s.config, fmt.Errorf("%w: the memory for keys is negative", ErrInvalid)
	}
	if s.config.KeyBytes == 0 {
		s.config.KeyBytes = budget.Library.Size()
	}
	return s.config, nil
}

func start(config driver.Config, transport driver.Transport) *Agent {
	running := verbs.New(driver.Start(config, transport), config.Log)
	return &Agent{verbs: running, face: running.Face()}
}

// Close returns the agent's shares and permits, reports its last usage and
// stops its goroutines. Waiting calls and later ones fail with ErrClosed.
func (a *Agent) Close() error {
	a.verbs.Close()
	return nil
}

// Ready is closed once rules have arrived. It stays closed through an outage.
func (a *Agent) Ready() <-chan struct{} { return a.verbs.Ready() }

// Rules returns the current rules, or nil before the first have arrived.
func (a *Agent) Rules() *rules.Set { return a.verbs.Core.Rules() }

// Limiter returns the limiter of a rule, which need not exist yet. It costs one
// look-up in a map, which keeping the limiter saves.
func (a *Agent) Limiter(rule string) *Limiter { return &Limiter{a.verbs.Limiter(rule)} }

// For is Limiter for [ration.Limits].
func (a *Agent) For(rule string) ration.Limiter { return a.Limiter(rule) }

// AllowAll applies several limits at once: all are charged, or none. The
// decision names the rule that refused. It is made in memory if every check
// would be, and otherwise in one round trip, plus one for each shadow key that asks.
func (a *Agent) AllowAll(ctx context.Context, checks ...Check) (decision Decision, err error) {
	err = a.verbs.AllowAll(ctx, checks, &decision)
	return
}

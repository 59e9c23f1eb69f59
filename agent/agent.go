// Package agent enforces Ration's limits inside your program.
//
// Connect once, and take a Limiter for each rule. A busy key is decided in
// memory, from this process's share of the limit; a quiet key costs a round
// trip to the leader. When no leader answers, the rule's outage policy decides.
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
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/agent/driver"
	"github.com/ration-limiter/ration/rules"
)

// Agent is one process's part in the fleet.
type Agent struct {
	driver *driver.Driver
	core   *core.Core
	// patience is when calls stop waiting for the first rules.
	patience atomic.Int64
	notReady atomic.Int64
	replies  sync.Pool
}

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
	a := start(config, driver.Local(set))
	<-a.Ready()
	return a, nil
}

func configure(options []Option) (driver.Config, error) {
	name, _ := os.Hostname() // The name is only shown to people.
	config := driver.Config{Log: zap.NewNop(), Name: name, Security: credential.FromEnvironment()}
	for _, option := range options {
		if option != nil {
			option(&config)
		}
	}
	if config.MaxKeys < 0 {
		return config, fmt.Errorf("%w: the cap on keys is negative", ErrInvalid)
	}
	return config, nil
}

func start(config driver.Config, transport driver.Transport) *Agent {
	d := driver.Start(config, transport)
	return &Agent{driver: d, core: d.Core}
}

// Close returns the agent's shares and permits, reports its last usage and
// stops its goroutines. Waiting calls and later ones fail with ErrClosed.
func (a *Agent) Close() error {
	a.driver.Close()
	return nil
}

// Ready is closed once rules have arrived. It stays closed through an outage.
func (a *Agent) Ready() <-chan struct{} { return a.driver.Ready() }

// Rules returns the current rules, or nil before the first have arrived.
func (a *Agent) Rules() *rules.Set { return a.core.Rules() }

// Limiter returns the limiter of a rule, which need not exist yet.
func (a *Agent) Limiter(rule string) *Limiter { return &Limiter{agent: a, rule: rule} }

// table finds a rule. Before there are any, a patient call waits for them; the
// others share one wait of AskTimeout, after which none waits.
func (a *Agent) table(ctx context.Context, rule string, patient bool) (*core.Table, error) {
	if a.core.Rules() == nil {
		if err := a.awaitRules(ctx, patient); err != nil {
			return nil, err
		}
	}
	if t := a.core.Table(rule); t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("%w %.300q", ErrUnknownRule, rule)
}

func (a *Agent) awaitRules(ctx context.Context, patient bool) error {
	var timeout <-chan time.Time
	if !patient {
		now := a.driver.Now()
		a.patience.CompareAndSwap(0, int64(now+core.AskTimeout))
		timer := time.NewTimer(time.Duration(a.patience.Load()) - now)
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-a.Ready():
		return nil
	case <-a.driver.Stopped():
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	case <-timeout:
		a.notReady.Add(1)
		return ErrNotReady
	}
}

// Package client calls the host's daemon, for programs that want no buckets in
// their own memory. It has the verbs, types and errors of package ration; each
// call costs a round trip, which concurrent calls share.
//
// The client connects and reconnects by itself. After the daemon is lost, calls
// wait for it for 250 ms; from then on the [Outage] policy answers at once.
package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/base/dial"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	"github.com/ration-limiter/ration/internal/liblog"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

// DefaultAddress is where a daemon listens unless told otherwise.
const DefaultAddress = "127.0.0.1:7410"

// The errors that the client adds to those of package ration.
var (
	// ErrUnavailable means that the daemon cannot be reached. It is also an
	// [ration.ErrNotReady].
	ErrUnavailable = fmt.Errorf("%w: the daemon cannot be reached", ration.ErrNotReady)
	// ErrExpired means that the daemon no longer has the reservation. Its
	// estimate stands.
	ErrExpired = daemonapi.ErrExpired
	// ErrOverloaded means that the daemon or the client is at one of its limits.
	ErrOverloaded = daemonapi.ErrOverloaded
	// ErrForbidden is [ration.ErrForbidden].
	ErrForbidden = ration.ErrForbidden
)

// Client is a connection to a daemon. It is safe for concurrent use.
type Client struct {
	link       *link
	outage     Outage
	logNoRules func(cause error)

	mu      sync.Mutex
	permits map[*heldPermit]struct{}
}

var _ ration.Limits = (*Client)(nil)

// Connect returns a client of the daemon at "host:port" or "unix:///path". An
// empty address means RATION_ADDRESS, or else [DefaultAddress]. Connect does not
// wait for the daemon, and ctx does not bound the client's life.
func Connect(ctx context.Context, address string, options ...Option) (*Client, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	config := settings{security: credential.FromEnvironment(), log: liblog.Default(), timeout: DefaultTimeout}
	for _, option := range options {
		option(&config)
	}
	if config.timeout <= 0 {
		return nil, fmt.Errorf("%w: the timeout must be positive, not %v", ration.ErrInvalid, config.timeout)
	}
	addresses, err := dial.Addresses(address, DefaultAddress)
	if err != nil {
		return nil, err
	}
	secured, err := config.security.DialOptions()
	if err != nil {
		return nil, err
	}
	return &Client{
		link:       startLink(addresses, secured, config),
		outage:     config.outage,
		logNoRules: liblog.NoRules(config.log),
		permits:    map[*heldPermit]struct{}{},
	}, nil
}

// Close releases the client's permits and disconnects. Calls then fail with
// [ration.ErrClosed].
func (c *Client) Close() error {
	var releases sync.WaitGroup
	c.mu.Lock()
	for permit := range c.permits {
		releases.Go(permit.release)
	}
	c.mu.Unlock()
	releases.Wait()
	c.link.close()
	return nil
}

// Limiter returns the named rule's verbs. It is cheap, and asks nothing.
func (c *Client) Limiter(rule string) *Limiter { return &Limiter{client: c, rule: rule} }

// For is Limiter for [ration.Limits].
func (c *Client) For(rule string) ration.Limiter { return c.Limiter(rule) }

// AllowAll charges every check or none, and names the rule that refused.
func (c *Client) AllowAll(ctx context.Context, checks ...ration.Check) (ration.Decision, error) {
	if len(checks) == 0 || len(checks) > ration.MaxChecks {
		return ration.Decision{}, fmt.Errorf("%w: give 1 to %d checks, not %d", ration.ErrInvalid, ration.MaxChecks, len(checks))
	}
	all := make([]*daemonv1.Check, len(checks))
	for i, check := range checks {
		if err := sendable(check.Rule, check.Key); err != nil {
			return ration.Decision{}, err
		}
		all[i] = &daemonv1.Check{Rule: check.Rule, Key: check.Key, Cost: &check.Cost}
	}
	answer, err := c.link.call(ctx, &daemonv1.Call{Verb: &daemonv1.Call_Check{Check: &daemonv1.CheckRequest{All: all}}})
	return c.decide(checks[0].Rule, answer.GetDecision(), err)
}

// decide applies the outage policy where the daemon could not decide.
func (c *Client) decide(rule string, decision *daemonv1.Decision, err error) (ration.Decision, error) {
	if err == nil {
		return daemonapi.FromDecision(decision), nil
	}
	if !errors.Is(err, ration.ErrNotReady) {
		return ration.Decision{}, err
	}
	c.logNoRules(err)
	switch c.outage {
	case Allow:
		return ration.Decision{Allowed: true, Outage: true, Rule: rule}, nil
	case Deny:
		return ration.Decision{Outage: true, Rule: rule, RetryAfter: maxReconnectWait}, nil
	default:
		return ration.Decision{}, err
	}
}

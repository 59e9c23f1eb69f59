package client

import (
	"crypto/tls"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/access/credential"
)

// DefaultTimeout is twice the longest that a working daemon takes: a wait for
// its rules, and then an ask.
const DefaultTimeout = time.Second

// Outage says how decisions are made while the daemon is gone or has no rules.
// Verbs that only report, such as Charge and Settle, fail under every policy.
type Outage uint8

const (
	// Fail returns [agent.ErrNotReady] and leaves the choice to the caller; the
	// server middleware then admits, and counts it. Wait and Acquire wait.
	Fail Outage = iota
	// Allow admits everything, and none of it is counted against a limit.
	Allow
	// Deny refuses everything. Wait and Acquire wait.
	Deny
)

// Option configures [Connect]. TLS and tokens that no option sets come from the
// same RATION_ variables as the agent library's.
type Option func(*settings)

type settings struct {
	security credential.Settings
	log      *zap.Logger
	outage   Outage
	timeout  time.Duration
}

// WithOutage sets the outage policy. The default is [Fail].
func WithOutage(policy Outage) Option { return func(s *settings) { s.outage = policy } }

// WithTimeout sets how long a daemon that owes answers may be silent before it
// counts as gone.
func WithTimeout(timeout time.Duration) Option { return func(s *settings) { s.timeout = timeout } }

// WithLogger logs the loss and return of the daemon. By default the only thing
// logged, with package log, is that calls find no daemon or no rules.
func WithLogger(log *zap.Logger) Option {
	return func(s *settings) {
		if log != nil {
			s.log = log
		}
	}
}

// WithTLS secures the connection.
func WithTLS(config *tls.Config) Option { return func(s *settings) { s.security.TLS = config } }

// WithToken sets the bearer token.
func WithToken(token string) Option {
	return func(s *settings) { s.security.Token, s.security.TokenFile = token, "" }
}

// WithTokenFile reads the bearer token from a file, and follows its changes.
func WithTokenFile(path string) Option {
	return func(s *settings) { s.security.Token, s.security.TokenFile = "", path }
}

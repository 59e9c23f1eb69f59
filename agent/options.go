package agent

import (
	"crypto/tls"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/agent/driver"
)

// Option configures an agent. Options take precedence over RATION_ variables.
type Option func(*settings)

type settings struct{ config driver.Config }

// WithLogger has the agent log its connection's troubles. By default the only
// thing logged, with package log, is that calls find no rules.
func WithLogger(log *zap.Logger) Option {
	return func(s *settings) {
		if log != nil {
			s.config.Log = log
		}
	}
}

// WithName sets the name that operators see. The default is the host's.
func WithName(name string) Option { return func(s *settings) { s.config.Name = name } }

// WithMaxKeys lowers each rule's cap on the keys that this agent keeps in memory.
func WithMaxKeys(n int) Option { return func(s *settings) { s.config.MaxKeys = n } }

// WithKeyMemory sets the bytes that this agent may spend on keys, over all rules.
// The default is an eighth of GOMEMLIMIT or of the container's limit, and 256 MiB
// without either. Keys that find no room are still limited, by the leader.
func WithKeyMemory(bytes int64) Option { return func(s *settings) { s.config.KeyBytes = bytes } }

// WithTLS secures the connection.
func WithTLS(config *tls.Config) Option { return func(s *settings) { s.config.Security.TLS = config } }

// WithTLSFiles secures the connection with files that may be rotated: the CA
// that signed the server's certificate and, if the server asks for one, the
// agent's own certificate and key. serverName, if set, replaces the dialled host
// as the name to verify.
func WithTLSFiles(ca, cert, key, serverName string) Option {
	return func(s *settings) {
		s.config.Security.TLS, s.config.Security.Files = nil, credential.TLSFiles{CA: ca, Cert: cert, Key: key, ServerName: serverName}
	}
}

// WithToken sets the bearer token. It is sent only to a verified server, or one on this host.
func WithToken(token string) Option {
	return func(s *settings) { s.config.Security.Token, s.config.Security.TokenFile = token, "" }
}

// WithTokenFile is WithToken for a file that may be rotated.
func WithTokenFile(path string) Option {
	return func(s *settings) { s.config.Security.Token, s.config.Security.TokenFile = "", path }
}

package access

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/access/credential"
)

// Flags are a server's access settings, tagged for kong.
type Flags struct {
	TLSCert     string `name:"tls-cert" placeholder:"FILE" help:"Certificate to serve TLS with. Reloaded when it changes."`
	TLSKey      string `name:"tls-key" placeholder:"FILE" help:"Key of that certificate."`
	TLSClientCA string `name:"tls-client-ca" placeholder:"FILE" help:"Require client certificates signed by this CA."`
	Tokens      string `placeholder:"FILE" help:"Bearer tokens, one 'NAME ROLE TOKEN [PREFIX...]' a line. Reloaded when it changes."`
	Insecure    bool   `help:"Allow listening off loopback without TLS and tokens."`
}

// Guard applies a server's access settings to its connections and requests.
type Guard struct {
	pair     *credential.Reloading[tls.Certificate]
	clientCA *credential.Reloading[x509.CertPool]
	tokens   *credential.Reloading[tokenTable]
	insecure bool
}

// Open returns a guard with no TLS and no tokens, as on loopback by default.
func Open() *Guard { return &Guard{} }

// New loads the files that flags name. It refuses a server that would listen
// on one of addresses, off loopback, without both TLS and tokens.
func New(flags Flags, log *zap.Logger, addresses ...string) (*Guard, error) {
	for _, address := range addresses {
		if Loopback(address) || flags.TLSCert != "" && flags.Tokens != "" {
			continue
		}
		if !flags.Insecure {
			return nil, fmt.Errorf("%q is not a loopback address: give --tls-cert, --tls-key and --tokens, or --insecure", address)
		}
		log.Warn("listening off loopback without both TLS and tokens", zap.String("address", address))
	}
	failed := func(err error) { log.Error("keeping the last good credentials", zap.Error(err)) }
	g := &Guard{insecure: flags.Insecure}
	var err error
	if flags.TLSCert != "" || flags.TLSKey != "" {
		if g.pair, err = credential.KeyPair(flags.TLSCert, flags.TLSKey, failed); err != nil {
			return nil, fmt.Errorf("--tls-cert, --tls-key: %w", err)
		}
	}
	if flags.TLSClientCA != "" {
		if g.pair == nil {
			return nil, errors.New("--tls-client-ca needs --tls-cert and --tls-key")
		}
		if g.clientCA, err = credential.Authorities(flags.TLSClientCA, failed); err != nil {
			return nil, fmt.Errorf("--tls-client-ca: %w", err)
		}
	}
	if flags.Tokens != "" {
		if g.tokens, err = loadTokens(flags.Tokens, failed); err != nil {
			return nil, fmt.Errorf("--tokens: %w", err)
		}
	}
	return g, nil
}

func loadTokens(file string, failed func(error)) (*credential.Reloading[tokenTable], error) {
	return credential.Load(func(contents [][]byte) (*tokenTable, error) {
		table, err := parseTokens(string(contents[0]))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		return &table, nil
	}, failed, file)
}

// Loopback reports whether only this host can reach a listen address.
func Loopback(address string) bool {
	if strings.HasPrefix(address, "unix:") {
		return true
	}
	host, _, _ := net.SplitHostPort(address)
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// TLS returns the server's TLS settings, or nil if it has no certificate.
func (g *Guard) TLS() *tls.Config {
	if g.pair == nil {
		return nil
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config := &tls.Config{
			MinVersion:   tls.VersionTLS12,
			Certificates: []tls.Certificate{*g.pair.Get()},
			NextProtos:   []string{"h2", "http/1.1"},
		}
		if g.clientCA != nil {
			// Health probes have no certificate, so identify demands it, not the handshake.
			config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, g.clientCA.Get()
		}
		return config, nil
	}}
}

var (
	errNoCertificate = errors.New("a client certificate is required")
	errNoToken       = errors.New("a bearer token is required")
	errUnknownToken  = errors.New("the bearer token is not known")
	errWrongRole     = errors.New("the token lacks the role")
)

// identify returns the caller, if it may act in role. state is nil without TLS.
func (g *Guard) identify(authorization string, state *tls.ConnectionState, role Role) (Identity, error) {
	if role == Public {
		return Identity{}, nil
	}
	id := Identity{Name: "anonymous", Role: Admin}
	if g.clientCA != nil {
		if state == nil || len(state.VerifiedChains) == 0 {
			return Identity{}, errNoCertificate
		}
		id.Name = state.VerifiedChains[0][0].Subject.CommonName
	}
	if g.tokens == nil {
		return id, nil
	}
	if authorization == "" {
		return Identity{}, errNoToken
	}
	id, known := g.tokens.Get().lookup(authorization)
	if !known {
		return Identity{}, errUnknownToken
	}
	if !id.Can(role) {
		return Identity{}, fmt.Errorf("%w %s: it has %s", errWrongRole, role, id.Role)
	}
	return id, nil
}

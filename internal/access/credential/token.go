package credential

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// Token is a client's bearer token. As gRPC's per-call credentials it is sent
// only to a server whose certificate was verified, or one on this host.
type Token struct {
	value func() string
}

// NewToken returns the token given as text or kept in file. With neither, the
// token is empty and nothing is sent.
func NewToken(text, file string) (*Token, error) {
	if text != "" && file != "" {
		return nil, errors.New("give a token or a token file, not both")
	}
	if file == "" {
		text = strings.TrimSpace(text)
		if !Printable(text) {
			return nil, errors.New("the token must be one word of printable ASCII")
		}
		return &Token{func() string { return text }}, nil
	}
	stored, err := Load(func(contents [][]byte) (*string, error) {
		text := strings.TrimSpace(string(contents[0]))
		if text == "" || !Printable(text) {
			return nil, fmt.Errorf("%s must hold one word of printable ASCII", file)
		}
		return &text, nil
	}, nil, file)
	if err != nil {
		return nil, fmt.Errorf("load the token: %w", err)
	}
	return &Token{func() string { return *stored.Get() }}, nil
}

// Printable reports whether text can travel as a token in a header.
func Printable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

// Value returns the current token.
func (t *Token) Value() string { return t.value() }

// GetRequestMetadata implements credentials.PerRPCCredentials.
func (t *Token) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	token := t.value()
	if token == "" {
		return nil, nil
	}
	if server, ok := peer.FromContext(ctx); !ok || !trusted(server) {
		return nil, status.Error(codes.Unauthenticated, "a token is sent only to a verified server or to this host: configure TLS")
	}
	return map[string]string{"authorization": "Bearer " + token}, nil
}

// RequireTransportSecurity implements credentials.PerRPCCredentials. The check
// is made on each call instead, when the server's address is known.
func (*Token) RequireTransportSecurity() bool { return false }

func trusted(server *peer.Peer) bool {
	if info, ok := server.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
		return true
	}
	switch addr := server.Addr.(type) {
	case *net.TCPAddr:
		return addr.IP.IsLoopback()
	case *net.UnixAddr:
		return true
	}
	return false
}

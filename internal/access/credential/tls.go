package credential

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// KeyPair loads a certificate and its key.
func KeyPair(certFile, keyFile string, failed func(error)) (*Reloading[tls.Certificate], error) {
	if certFile == "" || keyFile == "" {
		return nil, errors.New("a certificate and its key must be given together")
	}
	return Load(func(pem [][]byte) (*tls.Certificate, error) {
		pair, err := tls.X509KeyPair(pem[0], pem[1])
		if err != nil {
			return nil, fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
		}
		return &pair, nil
	}, failed, certFile, keyFile)
}

// Authorities loads a bundle of CA certificates.
func Authorities(file string, failed func(error)) (*Reloading[x509.CertPool], error) {
	return Load(func(pem [][]byte) (*x509.CertPool, error) {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(pem[0]) {
			return nil, fmt.Errorf("%s holds no PEM certificate", file)
		}
		return pool, nil
	}, failed, file)
}

// TLSFiles says how a client secures its connections. The zero value means
// no TLS.
type TLSFiles struct {
	// CA verifies the server. If empty, the system's authorities do.
	CA string
	// Cert and Key are the client's own certificate, for servers that ask.
	Cert, Key string
	// ServerName is the name expected in the server's certificate, in place
	// of the host that was dialled.
	ServerName string
}

// Config returns TLS settings that follow a rotated client certificate, or
// nil for the zero TLSFiles. The CA is read once; Transport follows that too.
func (f TLSFiles) Config() (*tls.Config, error) {
	if f == (TLSFiles{}) {
		return nil, nil
	}
	current, err := f.load()
	if err != nil {
		return nil, err
	}
	return current(), nil
}

// Transport returns gRPC credentials that use the files as they are at each
// handshake, or plaintext for the zero TLSFiles.
func (f TLSFiles) Transport() (credentials.TransportCredentials, error) {
	if f == (TLSFiles{}) {
		return insecure.NewCredentials(), nil
	}
	current, err := f.load()
	if err != nil {
		return nil, err
	}
	return rotating{credentials.NewTLS(current()), current}, nil
}

func (f TLSFiles) load() (current func() *tls.Config, err error) {
	base := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: f.ServerName}
	if f.Cert != "" || f.Key != "" {
		pair, err := KeyPair(f.Cert, f.Key, nil)
		if err != nil {
			return nil, fmt.Errorf("load the client certificate: %w", err)
		}
		base.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.Get(), nil }
	}
	if f.CA == "" {
		return base.Clone, nil
	}
	authorities, err := Authorities(f.CA, nil)
	if err != nil {
		return nil, fmt.Errorf("load the CA: %w", err)
	}
	return func() *tls.Config {
		config := base.Clone()
		config.RootCAs = authorities.Get()
		return config
	}, nil
}

type rotating struct {
	credentials.TransportCredentials
	current func() *tls.Config
}

func (r rotating) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	config := r.current()
	if config.ServerName != "" {
		// gRPC verifies the authority, which a resolver may have replaced.
		authority = config.ServerName
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, conn)
}

func (r rotating) Clone() credentials.TransportCredentials {
	return rotating{r.TransportCredentials.Clone(), r.current}
}

// Package dial turns a program's options and its RATION_ variables into gRPC
// connections. The agent library and the daemon's client share it.
package dial

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/ration-limiter/ration/internal/access/credential"
)

const unixScheme = "unix://"

// Security is what a program chose in code. The environment supplies the rest.
type Security struct {
	TLS       *tls.Config
	Token     string
	TokenFile string
}

// Options returns the dial options that secure a connection.
func (s Security) Options() ([]grpc.DialOption, error) {
	transport, err := s.transport()
	if err != nil {
		return nil, err
	}
	if s.Token == "" && s.TokenFile == "" {
		s.Token, s.TokenFile = variable("RATION_TOKEN"), variable("RATION_TOKEN_FILE")
	}
	token, err := credential.NewToken(s.Token, s.TokenFile)
	if err != nil {
		return nil, err
	}
	return []grpc.DialOption{grpc.WithTransportCredentials(transport), grpc.WithPerRPCCredentials(token)}, nil
}

func (s Security) transport() (credentials.TransportCredentials, error) {
	if s.TLS != nil {
		return credentials.NewTLS(s.TLS), nil
	}
	return credential.TLSFiles{
		CA:         variable("RATION_CA_FILE"),
		Cert:       variable("RATION_CERT_FILE"),
		Key:        variable("RATION_KEY_FILE"),
		ServerName: variable("RATION_SERVER_NAME"),
	}.Transport()
}

// Addresses checks and splits a comma-separated list of "host:port" and
// "unix:///path". An empty list means RATION_ADDRESS, or else fallback.
func Addresses(list, fallback string) ([]string, error) {
	list = cmp.Or(strings.TrimSpace(list), variable("RATION_ADDRESS"), fallback)
	addresses := strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
	if len(addresses) == 0 {
		return nil, fmt.Errorf("no address in %q: give one, or set RATION_ADDRESS", list)
	}
	for i, address := range addresses {
		if addresses[i] = strings.TrimSpace(address); !valid(addresses[i]) {
			return nil, fmt.Errorf("address %q is neither HOST:PORT nor unix:///PATH", addresses[i])
		}
	}
	return addresses, nil
}

func valid(address string) bool {
	if strings.HasPrefix(address, unixScheme+"/") {
		return true
	}
	_, port, splitErr := net.SplitHostPort(address)
	_, portErr := strconv.ParseUint(port, 10, 16)
	return splitErr == nil && portErr == nil
}

// Target is what grpc.NewClient takes for an address. A name is resolved at
// each dial, since gRPC's own resolver would keep it for 30 s.
func Target(address string) string {
	if strings.HasPrefix(address, unixScheme) {
		return address
	}
	return "passthrough:///" + address
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

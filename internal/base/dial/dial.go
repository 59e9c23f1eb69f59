// Package dial reads the addresses that a program or RATION_ADDRESS gives,
// and connects to them.
package dial

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"google.golang.org/grpc"
)

const unixScheme = "unix://"

// Addresses checks and splits a comma-separated list of "host:port" and
// "unix:///path". An empty list means RATION_ADDRESS, or else fallback.
func Addresses(list, fallback string) ([]string, error) {
	list = cmp.Or(strings.TrimSpace(list), strings.TrimSpace(os.Getenv("RATION_ADDRESS")), fallback)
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

// Direct keeps a connection away from HTTPS_PROXY. Many pods set that for the
// way out of their cluster, where no leader, daemon or etcd is.
func Direct() grpc.DialOption { return grpc.WithNoProxy() }

// NewClient returns a direct connection to an address. A name is resolved at
// each dial, since gRPC's own resolver would keep it for 30 s.
func NewClient(address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	if !strings.HasPrefix(address, unixScheme) {
		address = "passthrough:///" + address
	}
	return grpc.NewClient(address, append([]grpc.DialOption{Direct()}, options...)...)
}

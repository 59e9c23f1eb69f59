// Package dial reads the addresses that a program or RATION_ADDRESS gives.
package dial

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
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

// Target is what grpc.NewClient takes for an address. A name is resolved at
// each dial, since gRPC's own resolver would keep it for 30 s.
func Target(address string) string {
	if strings.HasPrefix(address, unixScheme) {
		return address
	}
	return "passthrough:///" + address
}

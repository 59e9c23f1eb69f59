package fleet

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports come from below the range that kernels hand out, so that nobody is
// given one while its process is down.
const (
	firstPort, portCount = 20_000, 9_000
	portAttempts         = 100
)

// claimAddresses returns n free loopback addresses.
func (f *Fleet) claimAddresses(n int) ([]string, error) {
	var addresses []string
	for failures := 0; len(addresses) < n; {
		address := net.JoinHostPort("127.0.0.1", strconv.Itoa(firstPort+rand.IntN(portCount)))
		if err := f.claim(address); err == nil {
			addresses = append(addresses, address)
		} else if failures++; failures == portAttempts {
			return nil, fmt.Errorf("find a free port: %w", err)
		}
	}
	return addresses, nil
}

// claim holds the UDP port of the same number, which keeps other fleets off the TCP one.
func (f *Fleet) claim(address string) error {
	marker, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	f.claims = append(f.claims, marker)
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return listener.Close()
}

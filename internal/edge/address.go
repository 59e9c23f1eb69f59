package edge

import (
	"net/netip"
	"slices"
	"strings"
)

// ipv6GroupBits is what one subscriber is given, and so can choose from freely.
const ipv6GroupBits = 64

// ParseAddress reads an IP address, with or without a port. It returns the
// invalid address for anything else.
func ParseAddress(text string) netip.Addr {
	text = strings.TrimSpace(text)
	var address netip.Addr
	if strings.Count(text, ":") == 1 || strings.Contains(text, "]:") {
		withPort, _ := netip.ParseAddrPort(text)
		address = withPort.Addr()
	} else {
		address, _ = netip.ParseAddr(strings.Trim(text, "[]"))
	}
	return address.Unmap().WithZone("")
}

// Client walks X-Forwarded-For from peer towards the client, for as long as
// each hop is trusted. What lies beyond was written by a stranger.
func Client(peer netip.Addr, forwardedFor []string, trusted []netip.Prefix) netip.Addr {
	client := peer
	for _, line := range slices.Backward(forwardedFor) {
		for line != "" {
			if !slices.ContainsFunc(trusted, func(proxies netip.Prefix) bool { return proxies.Contains(client) }) {
				return client
			}
			var hop netip.Addr
			if line, hop = CutLastHop(line); !hop.IsValid() {
				return client
			}
			client = hop
		}
	}
	return client
}

// CutLastHop splits the last address off a line of X-Forwarded-For.
func CutLastHop(line string) (before string, last netip.Addr) {
	comma := strings.LastIndexByte(line, ',')
	return line[:max(comma, 0)], ParseAddress(line[comma+1:])
}

// AddressKey is a client's key: its IPv4 address or its IPv6 /64. The invalid
// address has the empty key.
func AddressKey(address netip.Addr) string {
	switch {
	case address.Is4():
		return address.String()
	case address.Is6():
		return netip.PrefixFrom(address, ipv6GroupBits).Masked().String()
	}
	return ""
}

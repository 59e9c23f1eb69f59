package middleware

import (
	"context"
	"net/http"
	"net/netip"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/ration-limiter/ration/internal/edge"
)

// Header keys a request by a header. Requests without it share the empty key.
// A client can send any value, so authenticate the header first.
func Header(name string) func(*http.Request) string {
	name = http.CanonicalHeaderKey(name)
	return func(r *http.Request) string { return first(r.Header[name]) }
}

// ClientAddress keys a request by its client's IPv4 address or IPv6 /64.
// X-Forwarded-For counts only as far as trusted proxies wrote it.
func ClientAddress(trustedProxies ...netip.Prefix) func(*http.Request) string {
	return func(r *http.Request) string {
		return edge.AddressKey(edge.Client(edge.ParseAddress(r.RemoteAddr), r.Header["X-Forwarded-For"], trustedProxies))
	}
}

// Metadata is [Header] for a gRPC server.
func Metadata(name string) func(context.Context, Call) string {
	return func(ctx context.Context, _ Call) string { return first(metadata.ValueFromIncomingContext(ctx, name)) }
}

// PeerAddress is [ClientAddress] for a gRPC server.
func PeerAddress(trustedProxies ...netip.Prefix) func(context.Context, Call) string {
	return func(ctx context.Context, _ Call) string {
		caller, ok := peer.FromContext(ctx)
		if !ok {
			return ""
		}
		forwardedFor := metadata.ValueFromIncomingContext(ctx, "x-forwarded-for")
		return edge.AddressKey(edge.Client(edge.ParseAddress(caller.Addr.String()), forwardedFor, trustedProxies))
	}
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

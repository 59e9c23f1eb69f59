package access

import (
	"context"
	"crypto/tls"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// Authenticate returns the caller of a gRPC call if it may act in role, or
// else a gRPC status. A long stream calls it again to notice a revoked token.
func (g *Guard) Authenticate(ctx context.Context, role Role) (Identity, error) {
	var authorization string
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		authorization = values[0]
	}
	var state *tls.ConnectionState
	if caller, ok := peer.FromContext(ctx); ok && g.clientCA != nil {
		if info, ok := caller.AuthInfo.(credentials.TLSInfo); ok {
			state = &info.State
		}
	}
	id, err := g.identify(authorization, state, role)
	switch {
	case errors.Is(err, errWrongRole):
		return id, status.Error(codes.PermissionDenied, err.Error())
	case err != nil:
		return id, status.Error(codes.Unauthenticated, err.Error())
	}
	return id, nil
}

// GRPCOptions secures a gRPC server: TLS if configured, and on every call the
// role that roleOf names for its full method. Handlers find the caller with From.
func (g *Guard) GRPCOptions(roleOf func(method string) Role) []grpc.ServerOption {
	options := []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			id, err := g.Authenticate(ctx, roleOf(info.FullMethod))
			if err != nil {
				return nil, err
			}
			return next(With(ctx, id), request)
		}),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			id, err := g.Authenticate(stream.Context(), roleOf(info.FullMethod))
			if err != nil {
				return err
			}
			return next(server, identifiedStream{stream, With(stream.Context(), id)})
		}),
	}
	if config := g.TLS(); config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	return options
}

type identifiedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s identifiedStream) Context() context.Context { return s.ctx }

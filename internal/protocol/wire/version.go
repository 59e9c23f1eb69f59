package wire

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// Version is the protocol's. Raise it with any change that the last release
	// would misread.
	Version = 2
	// unstatedVersion is that of a peer that states none.
	unstatedVersion = 1
)

// matchVersions returns the error with which either end refuses the other.
func matchVersions(agent, server uint64) error {
	if agent == server {
		return nil
	}
	older := "agent"
	if server < agent {
		older = "server"
	}
	return status.Errorf(codes.FailedPrecondition,
		"the agent speaks version %d of Ration's protocol and the server speaks version %d: upgrade the %s", agent, server, older)
}

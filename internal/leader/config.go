// Package leader is one replica of the coordinator. It campaigns, and then
// either drives a ledger for the agents or sends them to the replica that does.
package leader

import (
	"context"
	"fmt"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/serve"
)

const (
	// maxAgentConns leaves room for standbys, and for agents that are reconnecting.
	maxAgentConns = protocol.MaxAgents + 10_000
	maxHTTPConns  = 1024
)

// Config is a replica's flags, tagged for kong.
type Config struct {
	Listen    string `default:"127.0.0.1:7400" placeholder:"HOST:PORT" help:"Address for agents (default ${default})."`
	Advertise string `placeholder:"HOST:PORT" help:"Address at which agents and other replicas reach this one. Required if --listen is a wildcard."`
	HTTP      string `default:"127.0.0.1:7401" placeholder:"HOST:PORT" help:"Address for the admin API, health and metrics (default ${default})."`
	Rules     string `placeholder:"FILE" help:"Rules file, which is watched for edits."`
	Prefix    string `default:"/ration" help:"Where in etcd this installation lives."`
	DataDir   string `default:"ration-data" placeholder:"DIR" help:"Directory of the embedded etcd (default ${default}). Unused with --etcd."`

	Etcd           []string      `group:"Outside etcd" placeholder:"HOST:PORT" help:"Members of an etcd to use in place of the embedded one."`
	EtcdCA         string        `group:"Outside etcd" name:"etcd-ca" placeholder:"FILE" help:"CA that verifies etcd. Turns on TLS."`
	EtcdCert       string        `group:"Outside etcd" placeholder:"FILE" help:"Client certificate for etcd."`
	EtcdKey        string        `group:"Outside etcd" placeholder:"FILE" help:"Key of that certificate."`
	EtcdServerName string        `group:"Outside etcd" placeholder:"NAME" help:"Name to expect in etcd's certificate, if not its host."`
	EtcdCompaction time.Duration `group:"Outside etcd" placeholder:"DURATION" help:"Compact all of etcd's history this often, such as 1m, and free etcd when it is full. Only for an etcd that no other program uses."`

	Access     access.Flags `group:"Access" embed:""`
	CAFile     string       `group:"Access" name:"ca-file" placeholder:"FILE" help:"CA that verifies the leader when a standby forwards an admin request."`
	ServerName string       `group:"Access" placeholder:"NAME" help:"Name to expect in the leader's certificate then, if not its host."`
}

// Listeners are a replica's open ports.
type Listeners struct{ Agents, HTTP net.Listener }

// Serve listens and runs a replica until ctx ends, and then hands over.
func (c *Config) Serve(ctx context.Context, log *zap.Logger) error {
	guard, err := access.New(c.Access, log, c.Listen, c.HTTP)
	if err != nil {
		return err
	}
	var listeners Listeners
	if listeners.Agents, err = serve.Listen(c.Listen, maxAgentConns); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listeners.Agents.Close()
	if listeners.HTTP, err = serve.Listen(c.HTTP, maxHTTPConns); err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	defer listeners.HTTP.Close()
	return c.ServeOn(ctx, listeners, guard, log)
}

package leader

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/base/dial"
	"github.com/ration-limiter/ration/internal/leader/etcdserver"
)

func (c *Config) embedded() bool { return len(c.Etcd) == 0 }

// embeddedCompaction is what the write budget of checkpoints is sized for.
const embeddedCompaction = time.Minute

// compaction is how often to compact etcd, or zero. It drops every program's
// history, so an outside etcd is left alone unless the operator asks.
func (c *Config) compaction() time.Duration {
	if c.embedded() {
		return embeddedCompaction
	}
	return c.EtcdCompaction
}

// prefix is the same however its slashes were typed.
func (c *Config) prefix() (string, error) {
	name := strings.Trim(c.Prefix, "/ ")
	if name == "" {
		return "", errors.New("--prefix must not be empty")
	}
	return "/" + name, nil
}

// openEtcd starts the embedded etcd, or returns a client of the outside one
// without waiting for it.
func (c *Config) openEtcd(ctx context.Context, log *zap.Logger) (client *clientv3.Client, closeAll func(), err error) {
	files := credential.TLSFiles{CA: c.EtcdCA, Cert: c.EtcdCert, Key: c.EtcdKey, ServerName: c.EtcdServerName}
	if c.embedded() {
		if files != (credential.TLSFiles{}) {
			return nil, nil, errors.New("the TLS flags for etcd need --etcd")
		}
		server, err := etcdserver.Start(ctx, c.DataDir, log.Named("etcd"))
		if err != nil {
			return nil, nil, err
		}
		return server.Client(), server.Close, nil
	}
	config := clientv3.Config{
		// Its log only repeats the errors that it returns.
		Logger:            zap.NewNop(),
		DialKeepAliveTime: 10 * time.Second,
		// This also bounds unacknowledged writes, so a dead host leaves the rotation in a second.
		DialKeepAliveTimeout: time.Second,
		// A restarted etcd keeps a term for a TTL, and gRPC's default backoff would miss that.
		DialOptions: []grpc.DialOption{dial.Direct(), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 3 * time.Second,
		})},
	}
	for _, endpoint := range c.Etcd {
		config.Endpoints = append(config.Endpoints, strings.TrimSpace(endpoint))
	}
	if files != (credential.TLSFiles{}) {
		transport, err := files.Transport()
		if err != nil {
			return nil, nil, fmt.Errorf("TLS to etcd: %w", err)
		}
		config.DialOptions = append(config.DialOptions, grpc.WithTransportCredentials(transport))
	}
	if client, err = clientv3.New(config); err != nil {
		return nil, nil, fmt.Errorf("--etcd: %w", err)
	}
	return client, func() { _ = client.Close() }, nil
}

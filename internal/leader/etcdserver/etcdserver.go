// Package etcdserver embeds a single-member etcd that only its own process can
// reach: it listens on nothing, and its client calls the server directly.
package etcdserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
)

// readyTimeout begins once etcd has loaded its database. A lone member then has
// only to replay the end of its log and elect itself.
const readyTimeout = time.Minute

var errBadData = errors.New("etcd cannot start from it")

// Server is a running embedded etcd.
type Server struct {
	client *clientv3.Client
	close  func()
}

// Config returns the settings of a lone member that keeps its data in dir and
// has no listener.
func Config(dir string, log *zap.Logger) *embed.Config {
	cfg := embed.NewConfig()
	cfg.Name = "ration"
	cfg.Dir = dir
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.ListenPeerUrls, cfg.ListenClientUrls = nil, nil
	cfg.EnableGRPCGateway = false
	// With no peer to hear from, a short election only speeds up the start.
	cfg.TickMs, cfg.ElectionMs = 20, 100
	cfg.AutoCompactionMode, cfg.AutoCompactionRetention = embed.CompactorModePeriodic, "1m"
	// Raft keeps entries in memory for slow followers. There are none, and
	// checkpoints are large.
	cfg.SnapshotCount, cfg.SnapshotCatchUpEntries = 100, 10
	// etcd logs errors on a healthy first start. Those that matter come back
	// through the client, or are fatal.
	if log.Level() > zap.DebugLevel {
		log = log.WithOptions(zap.IncreaseLevel(max(log.Level(), zap.DPanicLevel)))
	}
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(log)
	return cfg
}

// Start runs etcd on the data in dir, which it creates if need be, and returns
// once it serves. The data is readable by the current user alone.
func Start(ctx context.Context, dir string, log *zap.Logger) (*Server, error) {
	return start(ctx, dir, log, readyTimeout)
}

func start(ctx context.Context, dir string, log *zap.Logger, patience time.Duration) (*Server, error) {
	data := filepath.Join(dir, "etcd")
	if err := os.MkdirAll(data, 0o700); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	// Without this a second process would wait on etcd's own lock forever.
	lock, err := fileutil.TryLockFile(filepath.Join(dir, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("the data directory %s is in use by another leader", dir)
	}
	if err != nil {
		return nil, fmt.Errorf("lock the data directory: %w", err)
	}
	if err := check(data); err != nil {
		_ = lock.Close()
		return nil, Unusable(dir, err)
	}
	etcd, err := run(ctx, Config(data, log), patience)
	if err != nil {
		_ = lock.Close()
		if errors.Is(err, errBadData) {
			return nil, Unusable(dir, err)
		}
		return nil, err
	}
	client := v3client.New(etcd.Server)
	return &Server{client: client, close: sync.OnceFunc(func() {
		_ = client.Close() // an in-process client always reports its own cancellation
		etcd.Close()
		_ = lock.Close()
	})}, nil
}

// Unusable tells the operator what to do about a data directory that cannot be read.
func Unusable(dir string, cause error) error {
	err := fmt.Errorf("cannot use the data directory %s: %w", dir, cause)
	if errors.Is(cause, fs.ErrPermission) {
		return err
	}
	return fmt.Errorf("%w. Replace it with a backup, or move it aside to start afresh: "+
		"the --rules file is then read again, and usage and the rules made through the API are lost", err)
}

// Run starts etcd with cfg and waits until it serves.
func Run(ctx context.Context, cfg *embed.Config) (*embed.Etcd, error) {
	return run(ctx, cfg, readyTimeout)
}

func run(ctx context.Context, cfg *embed.Config, patience time.Duration) (etcd *embed.Etcd, err error) {
	// etcd panics when it cannot decode what it has stored.
	defer func() {
		if cause := recover(); cause != nil {
			etcd, err = nil, fmt.Errorf("%w: %v", errBadData, cause)
		}
	}()
	etcd, err = embed.StartEtcd(cfg)
	if err != nil {
		return nil, fmt.Errorf("start etcd in %s: %w", cfg.Dir, err)
	}
	select {
	case <-etcd.Server.ReadyNotify():
		return etcd, nil
	case <-time.After(patience):
		etcd.Close()
		return nil, fmt.Errorf("%w: it did not serve within %v", errBadData, patience)
	case <-ctx.Done():
		etcd.Close()
		return nil, fmt.Errorf("start etcd in %s: %w", cfg.Dir, ctx.Err())
	}
}

// Client returns the in-process client. Close closes it.
func (s *Server) Client() *clientv3.Client { return s.client }

// Close stops etcd. It may be called more than once.
func (s *Server) Close() { s.close() }

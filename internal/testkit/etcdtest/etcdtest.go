// Package etcdtest gives tests a real etcd on a free loopback port, and a
// proxy with which to cut them off from it.
package etcdtest

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/ration-limiter/ration/internal/leader/etcdserver"
)

func init() {
	// Each server would otherwise preallocate two files of 64 MB.
	wal.SegmentSizeBytes = 1 << 20
}

// Server is a single-member etcd that ends with its test.
type Server struct {
	t        testing.TB
	dir      string
	endpoint string
	options  []Option
	etcd     *embed.Etcd
}

// Option adjusts etcd's settings.
type Option func(*embed.Config)

// WithQuota makes etcd full at the given size.
func WithQuota(bytes int64) Option {
	return func(cfg *embed.Config) { cfg.QuotaBackendBytes = bytes }
}

// Start runs a fresh etcd.
func Start(t testing.TB, options ...Option) *Server {
	t.Helper()
	s := &Server{t: t, dir: filepath.Join(t.TempDir(), "etcd"), endpoint: "127.0.0.1:0", options: options}
	s.Restart()
	t.Cleanup(s.Stop)
	return s
}

// Endpoint is etcd's host:port. It stays the same across restarts.
func (s *Server) Endpoint() string { return s.endpoint }

// Client returns a new client, which ends with the test.
func (s *Server) Client() *clientv3.Client { return Dial(s.t, s.endpoint) }

// Stop stops etcd and keeps its data.
func (s *Server) Stop() {
	if s.etcd != nil {
		s.etcd.Close()
		s.etcd = nil
	}
}

// Restart stops etcd if it runs, and starts it on the same data and port.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	cfg := etcdserver.Config(s.dir, zap.NewNop())
	cfg.ListenClientUrls = []url.URL{{Scheme: "http", Host: s.endpoint}}
	cfg.AutoCompactionRetention = "0"
	cfg.UnsafeNoFsync = true
	for _, option := range s.options {
		option(cfg)
	}
	cfg.AdvertiseClientUrls = cfg.ListenClientUrls
	etcd, err := etcdserver.Run(s.t.Context(), cfg)
	require.NoError(s.t, err)
	s.etcd, s.endpoint = etcd, etcd.Clients[0].Addr().String()
}

// Snapshot copies etcd's data, restarting it to do so. Calling restore takes
// etcd back to that copy: its keys, its leases and its revision.
func (s *Server) Snapshot() (restore func()) {
	s.t.Helper()
	saved := s.t.TempDir()
	s.Stop()
	require.NoError(s.t, os.CopyFS(saved, os.DirFS(s.dir)))
	s.Restart()
	return func() {
		s.t.Helper()
		s.Stop()
		require.NoError(s.t, os.RemoveAll(s.dir))
		require.NoError(s.t, os.CopyFS(s.dir, os.DirFS(saved)))
		s.Restart()
	}
}

// Dial returns a client of the etcd, or the proxy, at endpoint. It reconnects
// quickly and ends with the test.
func Dial(t testing.TB, endpoint string) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{endpoint},
		Logger:    zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 2, MaxDelay: 100 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		})},
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

package etcdserver

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
)

func TestDataOutlivesTheServer(t *testing.T) {
	dir := t.TempDir()
	first, err := Start(t.Context(), dir, zap.NewNop())
	require.NoError(t, err)
	_, err = first.Client().Put(t.Context(), "key", "value")
	require.NoError(t, err)

	_, err = Start(t.Context(), dir, zap.NewNop())
	require.ErrorContains(t, err, "in use by another leader")
	first.Close()
	first.Close()

	second, err := Start(t.Context(), dir, zap.NewNop())
	require.NoError(t, err)
	defer second.Close()
	got, err := second.Client().Get(t.Context(), "key")
	require.NoError(t, err)
	require.Equal(t, "value", string(got.Kvs[0].Value))

	info, err := os.Stat(filepath.Join(dir, "etcd"))
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o700), info.Mode().Perm())
}

func TestListensOnNothing(t *testing.T) {
	etcd, err := Run(t.Context(), Config(t.TempDir(), zap.NewNop()))
	require.NoError(t, err)
	defer etcd.Close()
	require.Empty(t, etcd.Clients)
	require.Empty(t, etcd.Peers)
}

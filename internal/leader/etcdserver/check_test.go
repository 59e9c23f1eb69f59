package etcdserver

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
)

const (
	database = "etcd/member/snap/db"
	logDir   = "etcd/member/wal"
	firstLog = logDir + "/0000000000000000-0000000000000000.wal"
	// storedKeys is enough for etcd to take a snapshot.
	storedKeys = 150
)

func init() {
	// Each copy of a directory would otherwise take 64 MB.
	wal.SegmentSizeBytes = 1 << 20
}

// populate leaves the data of a stopped etcd in dir.
func populate(t *testing.T, dir string) {
	t.Helper()
	server, err := Start(t.Context(), dir, zap.NewNop())
	require.NoError(t, err)
	defer server.Close()
	for i := range storedKeys {
		_, err := server.Client().Put(t.Context(), fmt.Sprint("key", i), strings.Repeat("v", 200))
		require.NoError(t, err)
	}
}

func copyOf(t *testing.T, dir string) string {
	t.Helper()
	copied := t.TempDir()
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

// harm changes the file or directory at a path.
type harm func(path string) error

func rewrite(change func([]byte) []byte) harm {
	return func(path string) error {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, change(data), 0o600)
	}
}

func cutTo(size int) harm { return rewrite(func(data []byte) []byte { return data[:size] }) }

func scribble(from, to int) harm {
	return rewrite(func(data []byte) []byte {
		copy(data[from:], bytes.Repeat([]byte{0xa5}, to-from))
		return data
	})
}

// cutAtLast ends a file at the last place where it has text.
func cutAtLast(text string) harm {
	return rewrite(func(data []byte) []byte { return data[:bytes.LastIndex(data, []byte(text))] })
}

// lengthenPages makes each leaf of a database claim so many further pages.
func lengthenPages(overflow uint32) harm {
	return rewrite(func(data []byte) []byte {
		for page := range slices.Chunk(data, os.Getpagesize()) {
			if binary.NativeEndian.Uint16(page[flagsAt:]) == leafFlag {
				binary.NativeEndian.PutUint32(page[overflowAt:], overflow)
			}
		}
		return data
	})
}

// nestBuckets marks the first element of each leaf of a database as a bucket.
var nestBuckets = rewrite(func(data []byte) []byte {
	for page := range slices.Chunk(data, os.Getpagesize()) {
		if binary.NativeEndian.Uint16(page[flagsAt:]) == leafFlag {
			binary.NativeEndian.PutUint32(page[headerBytes:], 1)
		}
	}
	return data
})

func TestDamageIsNamedWithTheWayToRestore(t *testing.T) {
	whole := t.TempDir()
	populate(t, whole)
	page := os.Getpagesize()
	for name, c := range map[string]struct {
		path  string
		harm  harm
		cause string
	}{
		"no log":                     {logDir, os.RemoveAll, "the log is missing"},
		"no file in the log":         {firstLog, os.Remove, "the log is missing"},
		"an empty log":               {firstLog, cutTo(0), "the log"},
		"most of the log lost":       {firstLog, cutTo(1000), "the log is cut short"},
		"the last entry lost":        {firstLog, cutAtLast("key149"), "the log is cut short"},
		"a scribble in the log":      {firstLog, scribble(5000, 5100), "the log"},
		"no database":                {database, os.Remove, "missing or empty"},
		"an empty database":          {database, cutTo(0), "missing or empty"},
		"a database cut short":       {database, cutTo(5 * page), "cut short"},
		"a scribble on its head":     {database, scribble(0, 2*page), "the database"},
		"a scribble on its pages":    {database, scribble(2*page, 16*page), "corrupt"},
		"pages that overlap":         {database, lengthenPages(1), "corrupt"},
		"a value taken for a bucket": {database, nestBuckets, "it holds another"},
		"pages past its end":         {database, lengthenPages(1 << 30), "corrupt"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOf(t, whole)
			require.NoError(t, c.harm(filepath.Join(dir, c.path)))
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			// The second start shows that the first left the directory unlocked, and no better.
			for range 2 {
				_, err := Start(ctx, dir, zap.NewNop())
				require.ErrorContains(t, err, "cannot use the data directory "+dir)
				require.ErrorContains(t, err, c.cause)
				require.ErrorContains(t, err, "Replace it with a backup")
			}
		})
	}
}

func TestDamageThatOnlyEtcdFindsIsNamedToo(t *testing.T) {
	whole := t.TempDir()
	populate(t, whole)
	for cause, change := range map[string]func(*bbolt.Tx) error{
		"lease": func(tx *bbolt.Tx) error { return tx.Bucket(schema.Lease.Name()).Put([]byte("8 bytes."), []byte{0xff}) },
		"did not serve": func(tx *bbolt.Tx) error {
			members := tx.Bucket(schema.Members.Name()).Cursor()
			members.First()
			return members.Delete()
		},
	} {
		dir := copyOf(t, whole)
		db, err := bbolt.Open(filepath.Join(dir, database), 0o600, nil)
		require.NoError(t, err)
		require.NoError(t, errors.Join(db.Update(change), db.Close()))
		_, err = start(t.Context(), dir, zap.NewNop(), time.Second)
		require.ErrorContains(t, err, "cannot use the data directory "+dir)
		require.ErrorContains(t, err, cause)
	}
}

func TestWhatACrashLeavesIsNotDamage(t *testing.T) {
	whole := t.TempDir()
	populate(t, whole)
	for name, crash := range map[string]harm{
		"a torn write after the last entry": rewrite(func(data []byte) []byte {
			end := (len(bytes.TrimRight(data, "\x00")) + 7) &^ 7
			return append(data[:end], "\x00\x01\x00\x00\x00\x00\x00\x00half a record"...)
		}),
		// etcd does not wait for the disk when only the commit index has changed.
		"the last commit index lost": rewrite(func(data []byte) []byte { return data[:len(bytes.TrimRight(data, "\x00"))-4] }),
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOf(t, whole)
			require.NoError(t, crash(filepath.Join(dir, firstLog)))
			server, err := Start(t.Context(), dir, zap.NewNop())
			require.NoError(t, err)
			defer server.Close()
			got, err := server.Client().Get(t.Context(), "key", clientv3.WithPrefix(), clientv3.WithCountOnly())
			require.NoError(t, err)
			require.EqualValues(t, storedKeys, got.Count)
		})
	}
}

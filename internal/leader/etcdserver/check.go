package etcdserver

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

// check reads all of a member's data, changing nothing, and says what is wrong
// with it. etcd itself would panic in a goroutine of its own, or hang.
//
// etcd writes each change to its log before it applies it to its database. So
// the database is never ahead of the log, even after a crash. etcd's own verify
// package compares the log's commit index, which a crash can leave behind.
func check(dir string) (err error) {
	// bbolt maps its file and trusts it, so damage shows as a panic or a fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a file is corrupt: %v", cause)
		}
	}()

	logDir := datadir.ToWALDir(dir)
	hasLog := wal.Exist(logDir)
	applied, err := readDatabase(datadir.ToBackendFileName(dir))
	if !hasLog && (errors.Is(err, errNoDatabase) || err == nil && applied == 0) {
		return nil // etcd has never run here, or died while it first started.
	}
	if err != nil {
		return fmt.Errorf("the database: %w", err)
	}
	if !hasLog {
		return errors.New("the log is missing")
	}
	snapshot, last, err := readLog(logDir)
	switch {
	case err != nil:
		return fmt.Errorf("the log: %w", err)
	case last < applied:
		return fmt.Errorf("the log is cut short: it ends at entry %d, and the database has entry %d", last, applied)
	case applied < snapshot:
		return fmt.Errorf("the database is out of date: it ends at entry %d, and the log starts after entry %d", applied, snapshot)
	}
	return nil
}

// readLog returns the indexes of the log's last snapshot and last entry.
func readLog(dir string) (snapshot, last uint64, err error) {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return 0, 0, err
	}
	if len(snapshots) == 0 {
		return 0, 0, errors.New("its beginning is missing")
	}
	start := snapshots[len(snapshots)-1]
	log, err := wal.OpenForRead(zap.NewNop(), dir, start)
	if err != nil {
		return 0, 0, err
	}
	defer log.Close()
	_, _, entries, err := log.ReadAll()
	if len(entries) == 0 {
		return start.GetIndex(), start.GetIndex(), err
	}
	return start.GetIndex(), entries[len(entries)-1].GetIndex(), err
}

var errNoDatabase = errors.New("it is missing or empty")

// readDatabase returns the index of the last entry that was applied.
func readDatabase(path string) (applied uint64, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, errNoDatabase
	}
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if info.Size() == 0 {
		return 0, errNoDatabase
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return 0, err
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) error {
		if info.Size() < tx.Size() {
			return fmt.Errorf("it is cut short: it has %d of %d bytes", info.Size(), tx.Size())
		}
		if err := readBuckets(tx, file); err != nil {
			return err
		}
		if meta := tx.Bucket(schema.Meta.Name()); meta != nil {
			if index := meta.Get(schema.MetaConsistentIndexKeyName); index != nil {
				applied = binary.BigEndian.Uint64(index)
			}
		}
		return nil
	})
	return applied, err
}

// readBuckets checks the pages of each bucket before it lets bbolt follow them.
func readBuckets(tx *bbolt.Tx, file io.ReaderAt) error {
	size := int64(tx.DB().Info().PageSize)
	p := pages{file: file, size: uint64(size), taken: make([]bool, tx.Size()/size)}
	if err := p.claim(uint64(tx.Cursor().Bucket().Root())); err != nil {
		return err
	}
	return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
		// A small bucket lies inside its parent's page, and has no root.
		if root := uint64(bucket.Root()); root != 0 {
			if err := p.claim(root); err != nil {
				return err
			}
		}
		return readBucket(name, bucket)
	})
}

// readBucket reaches every key of a bucket, both in order and by searching.
func readBucket(name []byte, bucket *bbolt.Bucket) error {
	err := bucket.ForEachBucket(func([]byte) error {
		return fmt.Errorf("its bucket %q is corrupt: it holds another", name)
	})
	if err != nil {
		return err
	}
	holdsKeys := bytes.Equal(name, schema.Key.Name())
	var previous []byte
	return bucket.ForEach(func(key, value []byte) error {
		found, _ := bucket.Cursor().Seek(key)
		if bytes.Compare(previous, key) >= 0 || !bytes.Equal(found, key) {
			return fmt.Errorf("the keys of its bucket %q are out of order", name)
		}
		previous = key
		if holdsKeys {
			return proto.Unmarshal(value, new(mvccpb.KeyValue))
		}
		return nil
	})
}

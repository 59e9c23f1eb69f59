// Package rulefile reads a rules file and follows its edits.
//
// It polls by path. Unlike change notifications, that treats a rename, a
// swapped symlink, a replaced directory and a network file system alike.
package rulefile

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/base/latest"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

const (
	// pollEvery is also how long new content must stay the same to be taken,
	// so that a file which is being written is not mistaken for a shorter one.
	pollEvery = 100 * time.Millisecond
	// rereadEvery, in polls, catches an edit that kept the size and the time.
	rereadEvery = 5
)

// File is a watched rules file.
type File struct {
	path  string
	log   *zap.Logger
	rules latest.Value[*rules.Set]
	err   latest.Value[error]
	stop  context.CancelFunc
	done  chan struct{}
}

// Read parses a rules file once. Errors name the file.
func Read(path string) (*rules.Set, error) { return read(path).parse(path) }

// Open reads a rules file, which must be valid, and watches it until Close.
func Open(path string, log *zap.Logger) (*File, error) {
	first := read(path)
	set, err := first.parse(path)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	f := &File{path: path, log: log, stop: stop, done: make(chan struct{})}
	f.rules.Store(set)
	go f.watch(ctx, first)
	return f, nil
}

// Rules returns the last good rules and a channel that closes when they change.
func (f *File) Rules() (*rules.Set, <-chan struct{}) { return f.rules.Load() }

// Err says why the file as it is now is not in force, or is nil.
func (f *File) Err() error {
	err, _ := f.err.Load()
	return err
}

// Close stops watching.
func (f *File) Close() {
	f.stop()
	<-f.done
}

func (f *File) watch(ctx context.Context, taken content) {
	defer close(f.done)
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	last, settled := taken, true
	for polls := 1; ; polls++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if settled && polls%rereadEvery != 0 && last.looksCurrent(f.path) {
			continue
		}
		now := read(f.path)
		if settled, last = now.equal(last), now; settled && !now.equal(taken) {
			taken = now
			f.take(now)
		}
	}
}

func (f *File) take(c content) {
	set, err := c.parse(f.path)
	f.err.Store(err)
	if err != nil {
		f.log.Error("the rules file is not usable; the last good rules stay in force", zap.Error(err))
		return
	}
	f.log.Info("read the rules file", zap.String("path", f.path), zap.Int("rules", set.Len()))
	if old, _ := f.rules.Load(); ruleset.Digest(old) != ruleset.Digest(set) {
		f.rules.Store(set)
	}
}

// content is the outcome of one reading.
type content struct {
	data []byte
	info os.FileInfo
	err  error
}

func read(path string) (c content) {
	file, err := os.Open(path) // the operator names the file
	if err != nil {
		return content{err: err}
	}
	defer file.Close()
	if c.info, c.err = file.Stat(); c.err == nil {
		// One byte too many is enough for Parse to refuse it.
		c.data, c.err = io.ReadAll(io.LimitReader(file, rules.MaxBytes+1))
	}
	return c
}

func (c content) parse(path string) (*rules.Set, error) {
	if c.err != nil {
		return nil, fmt.Errorf("read the rules file: %w", c.err)
	}
	set, err := rules.Parse(c.data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return set, nil
}

func (c content) equal(other content) bool {
	return (c.err == nil) == (other.err == nil) && bytes.Equal(c.data, other.data)
}

func (c content) looksCurrent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && c.err == nil &&
		os.SameFile(info, c.info) && info.Size() == c.info.Size() && info.ModTime().Equal(c.info.ModTime())
}

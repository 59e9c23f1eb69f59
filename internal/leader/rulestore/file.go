package rulestore

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// FileAuthor is the author of the changes that come from the rules file.
const FileAuthor = "--rules"

// Fence applies operations only while its holder leads, as an *election.Term does.
type Fence interface {
	Commit(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error)
}

// SyncFile stores the leader's rules file, if the fence holds. Its rules then
// belong to the file, also those that the API had made. Overrides that were set
// one by one stay. A nil file hands the last one's rules over to the API.
func (s *Store) SyncFile(ctx context.Context, file *rules.Set, fence Fence) error {
	_, _, err := s.commit(ctx, FileAuthor, syncFile(file), fence)
	return err
}

// Source is a rules file as it changes, such as a *rulefile.File.
type Source interface {
	// Rules returns the rules and a channel that closes when they change.
	Rules() (*rules.Set, <-chan struct{})
}

// KeepFile calls SyncFile whenever the store and the file differ, after an edit
// or a restore of etcd, until ctx ends. Only the leader runs it. It calls report
// with the outcome of each attempt.
func (s *Store) KeepFile(ctx context.Context, source Source, fence Fence, report func(error)) {
	for failing := false; ctx.Err() == nil; {
		file, edited := source.Rules()
		state, changed := s.Current()
		var err error
		var retry <-chan time.Time
		if state == nil || ruleset.Digest(state.File) != ruleset.Digest(file) {
			attempt, cancel := context.WithTimeout(ctx, loadTimeout)
			err = s.SyncFile(attempt, file, fence)
			cancel()
		}
		if err != nil && ctx.Err() == nil {
			if retry = time.After(checkEvery); !failing {
				s.log.Error("cannot store the rules file; the stored rules stay in force", zap.Error(err))
			}
		}
		failing = err != nil
		report(err)
		select {
		case <-ctx.Done():
		case <-edited:
		case <-changed:
		case <-retry:
		}
	}
}

// Package rulestore keeps the rules in etcd, as a log of changes that every
// replica follows and any replica may add to.
package rulestore

import (
	"context"
	"crypto/rand"
	"iter"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/internal/base/latest"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

const (
	// checkEvery is how long a silent watch is trusted. One stays silent for
	// good after a restore moves etcd's revision back, or in a black hole.
	checkEvery = time.Second
	// probeTimeout bounds the small read that starts every operation, so that
	// a dead etcd is reported quickly; loadTimeout bounds reading all rules.
	probeTimeout = 3 * time.Second
	loadTimeout  = time.Minute
	// expireEvery batches expiries, each of which is sent to every agent.
	expireEvery = 250 * time.Millisecond
)

// Store is one replica's access to the rules.
type Store struct {
	journal journal
	log     *zap.Logger
	open    context.Context // ends with Close
	stop    context.CancelFunc
	running sync.WaitGroup
	trims   errgroup.Group // one at a time; it can take seconds, so no edit waits for it

	turn   chan struct{} // held while reading the log or adding to it; guards stored
	stored *stored

	publishing sync.Mutex // guards nextExpiry, and orders the stores to current
	current    latest.Value[*State]
	nextExpiry time.Time
}

// Open follows the rules under prefix until Close. It does not wait for etcd.
func Open(client *clientv3.Client, prefix string, log *zap.Logger) *Store {
	ctx, stop := context.WithCancel(context.Background())
	s := &Store{
		journal: journal{client, strings.TrimSuffix(prefix, "/") + "/"},
		log:     log, open: ctx, stop: stop, turn: make(chan struct{}, 1),
	}
	s.trims.SetLimit(1)
	s.running.Go(func() { s.follow(ctx) })
	s.running.Go(func() { s.expire(ctx) })
	return s
}

// Close stops following. It leaves the client open.
func (s *Store) Close() {
	s.stop()
	s.running.Wait()
	_ = s.trims.Wait() // a trim logs its own failure
}

// Current returns the newest state that this replica knows, nil until it has
// read one, and a channel that closes when there is another.
func (s *Store) Current() (*State, <-chan struct{}) { return s.current.Load() }

// Watch yields the rules in force, and again after each change, until ctx ends.
// A slow reader skips to the newest.
func (s *Store) Watch(ctx context.Context) iter.Seq[*rules.Set] {
	return func(yield func(*rules.Set) bool) {
		var last *rules.Set
		for {
			state, changed := s.Current()
			if state != nil && (last == nil || ruleset.Digest(last) != ruleset.Digest(state.Rules)) {
				if last = state.Rules; !yield(last) {
					return
				}
			}
			select {
			case <-ctx.Done():
				return
			case <-changed:
			}
		}
	}
}

// Read returns a state that holds every change made before the call.
func (s *Store) Read(ctx context.Context) (*State, error) {
	err := s.inTurn(ctx, func() error {
		_, err := s.refresh(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	state, _ := s.Current()
	return state, nil
}

// Preview says what Commit would change, and returns the state it starts from.
func (s *Store) Preview(ctx context.Context, author string, edit Edit) (Change, *State, error) {
	before, err := s.Read(ctx)
	if err != nil {
		return Change{}, nil, err
	}
	change, _, err := try(before, author, edit)
	return change, before, err
}

// Commit makes an edit, whole or not at all, and returns the state it leads to.
// An edit that changes nothing writes nothing.
func (s *Store) Commit(ctx context.Context, author string, edit Edit) (Change, *State, error) {
	return s.commit(ctx, author, edit, s.journal)
}

// try returns the state after an edit, or nil if the edit changes nothing.
func try(before *State, author string, edit Edit) (Change, *State, error) {
	now := time.Now()
	before, err := before.at(now)
	if err != nil {
		return Change{}, nil, err
	}
	d := newDraft(before, now)
	if err := edit.apply(d); err != nil {
		return Change{}, nil, err
	}
	drafted, err := d.result()
	if err != nil {
		return Change{}, nil, err
	}
	after, err := drafted.at(now)
	if err != nil {
		return Change{}, nil, err
	}
	change := Change{
		Revision: before.Revision, Time: now.UTC().Truncate(time.Millisecond), Author: author, Action: edit.action,
		Rules: describe(before.Rules, after.Rules),
		Notes: firstNotes(append(expiredNotes(drafted.Rules, now), d.notes...)),
	}
	if after.sameAs(before) {
		return change, nil, nil
	}
	return change, after, nil
}

func (s *Store) commit(ctx context.Context, author string, edit Edit, fence Fence) (change Change, state *State, err error) {
	var size int
	err = s.inTurn(ctx, func() error {
		// A lost race means that another edit succeeded, so retrying needs no pause.
		for {
			b, err := s.refresh(ctx)
			if err != nil {
				return err
			}
			before, _ := s.Current()
			size = 0
			change, state, err = try(before, author, edit)
			if err != nil || state == nil {
				state = before
				return err
			}
			change.Revision++
			state.Revision++
			next := &stored{State: *state, id: rand.Text()}
			var done bool
			size, done, err = s.journal.append(ctx, b.head, s.stored, next, change, fence)
			if done {
				s.adopt(next)
			}
			if done || err != nil {
				return err
			}
		}
	})
	if err == nil && size > 0 {
		s.afterChange(change, state, size)
	}
	return change, state, err
}

func (s *Store) afterChange(change Change, state *State, size int) {
	s.log.Info("changed the rules", zap.Int64("revision", change.Revision), zap.String("author", change.Author),
		zap.String("action", change.Action), zap.Int("rules", len(change.Rules)), zap.Strings("notes", change.Notes))
	if change.Revision%trimEvery != 0 && size <= largeChange {
		return
	}
	s.trims.TryGo(func() error {
		ctx, cancel := context.WithTimeout(s.open, loadTimeout)
		defer cancel()
		err := s.journal.trim(ctx, ruleset.TotalOverrides(state.Rules))
		if err != nil && s.open.Err() == nil {
			s.log.Warn("could not trim the history of rules; a later change will", zap.Error(err))
		}
		return nil
	})
}

func (s *Store) inTurn(ctx context.Context, work func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		return work()
	case <-ctx.Done():
		return unavailable(ctx.Err())
	}
}

// refresh catches up with the log and returns the bounds that it saw.
func (s *Store) refresh(ctx context.Context) (bounds, error) {
	b, err := s.journal.bounds(ctx)
	if err != nil {
		return bounds{}, err
	}
	if s.stored == nil || s.stored.id != b.head.ID {
		next, err := s.journal.load(ctx, b, s.stored, b.head.Revision)
		if err != nil {
			return bounds{}, err
		}
		s.adopt(next)
	}
	return b, nil
}

func (s *Store) adopt(next *stored) {
	s.stored = next
	s.publishing.Lock()
	defer s.publishing.Unlock()
	s.publish(&next.State)
}

func (s *Store) publish(state *State) {
	inForce, err := state.at(time.Now())
	if err != nil {
		s.log.Error("expired overrides stay in force", zap.Error(err))
		inForce, s.nextExpiry = state, time.Time{}
	} else {
		s.nextExpiry = inForce.nextExpiry()
	}
	s.current.Store(inForce)
}

func (s *Store) follow(ctx context.Context) {
	for failing := false; ctx.Err() == nil; {
		var seen bounds
		loading, cancel := context.WithTimeout(ctx, loadTimeout)
		err := s.inTurn(loading, func() (err error) {
			seen, err = s.refresh(loading)
			return err
		})
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			s.log.Warn("cannot read the rules; the last ones read stay in force", zap.Error(err))
		}
		failing = err != nil
		s.awaitChange(ctx, seen.etcdRevision)
	}
}

// awaitChange returns when the head moves after etcd's revision seen, or after checkEvery.
func (s *Store) awaitChange(ctx context.Context, seen int64) {
	ctx, cancel := context.WithTimeout(ctx, checkEvery)
	defer cancel()
	if seen > 0 {
		for response := range s.journal.client.Watch(ctx, s.journal.prefix+headKey, clientv3.WithRev(seen+1)) {
			if len(response.Events) > 0 {
				return
			}
		}
	}
	<-ctx.Done()
}

// expire compares wall clocks on a tick, since a timer would miss a clock that is set.
func (s *Store) expire(ctx context.Context) {
	ticker := time.NewTicker(expireEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		s.publishing.Lock()
		if state, _ := s.Current(); !s.nextExpiry.IsZero() && !time.Now().Before(s.nextExpiry) {
			s.publish(state)
		}
		s.publishing.Unlock()
	}
}

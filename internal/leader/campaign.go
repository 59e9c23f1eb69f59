package leader

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/election"
	"github.com/ration-limiter/ration/internal/base/budget"
	"github.com/ration-limiter/ration/internal/leader/checkpoint"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/rules"
)

const (
	// rulesTimeout is enough to store or read the largest rules.
	rulesTimeout = 15 * time.Second
	// flushTimeout bounds each of a handover's two checkpoints. What they miss
	// is forgotten only if the agents that saw it die too.
	flushTimeout = 3 * time.Second
)

// campaign leads one term after another until ctx ends.
func (r *replica) campaign(ctx context.Context) error {
	for ctx.Err() == nil {
		term, err := r.election.Campaign(ctx, r.self, election.WatchTCP)
		if err != nil {
			break
		}
		r.elections.Add(1)
		log := r.log.With(zap.Int64("term", term.Number()))
		err = r.lead(ctx, term, log)
		if err := term.Resign(); err != nil {
			log.Warn("the next leader must wait for this one's lease", zap.Error(err))
		}
		if errors.Is(err, checkpoint.ErrFormat) {
			return err
		}
		if ctx.Err() == nil {
			log.Warn("no longer leading", zap.Error(err))
		}
	}
	return nil //nolint:nilerr // a campaign fails only because ctx has ended
}

// lead serves a term until it is lost, or until ctx ends and it is ready to be resigned.
func (r *replica) lead(ctx context.Context, term *election.Term, log *zap.Logger) error {
	// The term's work outlasts ctx by the handover.
	held, release := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer release()
	running.Go(func() {
		select {
		case <-term.Lost():
			release()
		case <-held.Done():
		}
	})

	r.enter(loading, nil)
	abandon := context.AfterFunc(ctx, release)
	d, err := r.load(held, term, log)
	if abandon(); err != nil {
		r.enter(standingBy, nil)
		return err
	}
	d.confirm()
	running.Go(func() { d.store.Keep(held, d.ledger, d.now) })
	running.Go(func() { d.keepTime(held) })
	running.Go(func() { d.govern(held) })
	running.Go(func() { budget.PaceCollector(held, d.ledger.KeyMemory) })
	running.Go(func() { d.followRules(r.rules.Watch(held)) })
	if r.file != nil {
		running.Go(func() { r.rules.KeepFile(held, r.file, term, r.fileError.Store) })
	}
	log.Info("leading", zap.Int("rules", d.rules.Len()), zap.Int("roster", d.ledger.Status().Missing),
		zap.Bool("usurped", term.Usurped()), zap.Duration("load", d.now()))

	if !r.serveTerm(ctx, d, log) {
		d.stop()
		r.enter(standingBy, nil)
		r.fileError.Store(nil)
		return election.ErrLost
	}
	r.handOver(held, d, log)
	return nil
}

// load builds the term's ledger from the rules, the roster and the checkpoints.
func (r *replica) load(ctx context.Context, term *election.Term, log *zap.Logger) (d *driver, err error) {
	d = &driver{term: term, governor: r.governor, began: time.Now(), stopped: make(chan struct{})}
	if d.rules, err = r.loadRules(ctx, term, log); err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // without a name no downtime is credited
	d.store, err = checkpoint.Open(ctx, checkpoint.Config{Fence: term, Prefix: r.prefix, Host: host, Counters: &r.stored, Log: log})
	if err != nil {
		return nil, err
	}
	config := ledger.Config{Term: term.Number(), Rules: d.rules, Roster: d.store.Roster(), OnStore: d.store.Wanted}
	config.KeyBytes = budget.Leader.Size()
	if term.Usurped() {
		config.Overlap = election.TTL
	}
	d.ledger = ledger.New(d.now(), time.Now(), config)
	return d, d.store.Restore(ctx, d.ledger, d.now)
}

func (r *replica) loadRules(ctx context.Context, term *election.Term, log *zap.Logger) (*rules.Set, error) {
	if err := r.awaitRules(ctx); err != nil {
		return nil, err
	}
	var file *rules.Set
	if r.file != nil {
		file, _ = r.file.Rules()
	}
	call, cancel := context.WithTimeout(ctx, rulesTimeout)
	defer cancel()
	if err := r.rules.SyncFile(call, file, term); err != nil && ctx.Err() == nil {
		log.Error("cannot store the rules file; the stored rules stay in force", zap.Error(err))
	}
	current, _ := r.rules.Current()
	return current.Rules, nil
}

// serveTerm keeps the ledger and the phase in step with the term. It returns
// when ctx ends, or false when the term is lost.
func (r *replica) serveTerm(ctx context.Context, d *driver, log *zap.Logger) bool {
	for current := loading; ; {
		var expiry <-chan time.Time
		next := unconfirmed
		if left := d.confirm(); left > 0 {
			next, expiry = serving, time.After(left)
		}
		if next != current {
			r.enter(next, d)
			if next == unconfirmed {
				log.Warn("cannot confirm the term with etcd; serving on, flagged as an outage, except for rules with on_outage: deny")
			} else if current == unconfirmed {
				log.Info("the term is confirmed again")
			}
			current = next
		}
		select {
		case <-d.term.Confirmed():
		case <-expiry:
		case <-d.term.Lost():
			return false
		case <-ctx.Done():
			return true
		}
	}
}

// handOver stores what it can while it still serves, so that little is left to
// store while nobody does.
func (r *replica) handOver(ctx context.Context, d *driver, log *zap.Logger) {
	flush := func() error {
		ctx, cancel := context.WithTimeout(ctx, flushTimeout)
		defer cancel()
		if !d.term.Trusted(time.Now()) {
			return errUnconfirmed
		}
		return d.store.Flush(ctx)
	}
	// Only while streams are up can the ledger tell which agents have gone.
	d.ledger.NoteAbsent(d.now())
	_ = flush() // the second one says whether all was stored
	d.ledger.NoteAbsent(d.now())
	d.stop()
	r.enter(leaving, nil)
	if err := flush(); err != nil {
		log.Warn("handing over without a last checkpoint", zap.Error(err))
	}
	d.streams.Wait()
	log.Info("handing over")
}

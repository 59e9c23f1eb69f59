package leader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/leader/rulestore"
)

// diagnoseEvery is how often a replica without rules looks for the cause.
const diagnoseEvery = time.Second

// awaitRules returns once the stored rules have been read.
func (r *replica) awaitRules(ctx context.Context) error {
	for {
		current, changed := r.rules.Current()
		if current != nil {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// diagnoseRules runs until the stored rules have been read. If etcd answers and
// they are still unreadable, only an operator can help, so it tells the log and
// the readiness check how.
func (r *replica) diagnoseRules(ctx context.Context) {
	for ctx.Err() == nil {
		call, cancel := context.WithTimeout(ctx, rulesTimeout)
		_, err := r.rules.Read(call)
		cancel()
		if err == nil {
			return
		}
		if !errors.Is(err, rulestore.ErrUnavailable) {
			r.noteUnreadable(err)
		}
		select {
		case <-time.After(diagnoseEvery):
		case <-ctx.Done():
		}
	}
}

func (r *replica) noteUnreadable(cause error) {
	err := fmt.Errorf("cannot use the stored rules: %w. If a later release wrote them, run that release. "+
		"Otherwise restore etcd from a snapshot, or delete its keys under %s/rules/ to start afresh: "+
		"the --rules file is then read again, and the rules made through the API are lost", cause, r.prefix)
	last, _ := r.unreadable.Load()
	if last == nil || last.Error() != err.Error() {
		r.log.Error("this replica can serve no agent until the stored rules are mended", zap.Error(err))
		r.unreadable.Store(err)
	}
}

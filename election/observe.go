package election

import (
	"context"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ration-limiter/ration/backoff"
)

// relistEvery bounds how long a silent watch goes unnoticed. A watch says
// nothing in a black hole, nor after etcd is restored to an earlier revision.
const relistEvery = time.Second

// Observe calls changed with the first view, and each different one after it,
// until ctx ends. A view may be out of date: it says where to look for the
// leader, never who may act.
func (e *Election) Observe(ctx context.Context, changed func(View)) {
	var last View
	first := true
	e.follow(ctx, func(found listing, _ error) bool {
		if first || !slices.Equal(found.view, last) {
			first, last = false, found.view
			changed(found.view)
		}
		return true
	})
}

// follow lists the election after every change until see returns false or ctx ends.
func (e *Election) follow(ctx context.Context, see func(listing, error) bool) {
	retries := newRetries()
	for {
		found, err := e.list(ctx)
		if ctx.Err() != nil || !see(found, err) {
			return
		}
		if err == nil && e.awaitChange(ctx, found.revision) {
			retries.Progress()
		} else {
			pause(ctx, retries)
		}
	}
}

// awaitChange returns once a candidate has come or gone after revision, or it
// is time to look anyway. It returns false if the watch broke, as it does on
// compaction and when etcd has no leader.
func (e *Election) awaitChange(ctx context.Context, revision int64) bool {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), relistEvery)
	defer cancel()
	select {
	case response := <-e.client.Watch(ctx, e.candidates, clientv3.WithPrefix(), clientv3.WithRev(revision+1)):
		return len(response.Events) > 0 || ctx.Err() != nil
	case <-ctx.Done():
		return true
	}
}

// newRetries spaces out repeated failures. The first is retried at once.
func newRetries() *backoff.Retries {
	retries := backoff.Policy{Base: 10 * time.Millisecond, Max: 500 * time.Millisecond}.Start()
	retries.Progress()
	return retries
}

// pause returns when the next try is due or ctx has ended.
func pause(ctx context.Context, retries *backoff.Retries) {
	if retries.Wait(ctx) != nil {
		<-ctx.Done() // Wait gives up ahead of a deadline.
	}
}

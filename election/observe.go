package election

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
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
	var retry pacer
	for {
		found, err := e.list(ctx)
		if ctx.Err() != nil || !see(found, err) {
			return
		}
		if err == nil && e.awaitChange(ctx, found.revision) {
			retry = pacer{}
		} else {
			retry.wait(ctx)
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

// pacer spaces out repeated failures: not at all after the first, and then
// exponentially with full jitter.
type pacer struct{ ceiling time.Duration }

func (p *pacer) wait(ctx context.Context) {
	if p.ceiling > 0 {
		select {
		case <-time.After(rand.N(p.ceiling)):
		case <-ctx.Done():
		}
	}
	p.ceiling = min(max(2*p.ceiling, 10*time.Millisecond), 500*time.Millisecond)
}

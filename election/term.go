package election

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ration-limiter/ration/internal/base/wake"
)

const (
	// renewEvery is short so that nearly the whole TTL is left to ride out a
	// change of etcd's own leader.
	renewEvery = 200 * time.Millisecond
	// margin allows for clocks that run at different speeds, and for the time
	// between a check and the act that it permits.
	margin = 100 * time.Millisecond
)

// ErrLost means that the term is over for good.
var ErrLost = errors.New("the election's lease was lost")

// Term is one spell of leadership. It is trusted while renewals succeed. When
// they stop it is unconfirmed: etcd may be down, or somebody else may lead.
// From there it is either confirmed again, in which case nobody else has led
// meanwhile, or lost.
type Term struct {
	election *Election
	lease    clientv3.LeaseID
	key      string
	number   int64
	usurped  bool

	began     time.Time
	until     atomic.Int64 // nanoseconds after began; 0 once lost
	leading   atomic.Bool
	confirmed wake.Signal

	mu      sync.Mutex // orders a late renewal against the loss
	alive   context.Context
	end     context.CancelFunc
	running sync.WaitGroup
}

// newTerm starts renewing a lease that was asked for at the time sent.
func newTerm(e *Election, lease clientv3.LeaseID, key string, number int64, sent time.Time) *Term {
	t := &Term{election: e, lease: lease, key: key, number: number, began: sent, confirmed: wake.New()}
	t.alive, t.end = context.WithCancel(context.Background())
	t.extend(sent, TTL)
	t.running.Go(t.keepAlive)
	return t
}

// Number is the term. Each is higher than the last, unless etcd was restored.
func (t *Term) Number() int64 { return t.number }

// Usurped reports whether the previous leader was deposed, and so may have
// gone on acting for up to a TTL after this term began.
func (t *Term) Usurped() bool { return t.usurped }

// Trusted reports whether the leader may act as the only one at now, which must
// come from time.Now. It costs one atomic load.
func (t *Term) Trusted(now time.Time) bool {
	until := t.until.Load()
	return until > 0 && int64(now.Sub(t.began)) < until
}

// TrustedUntil is when the term becomes unconfirmed, failing another renewal.
func (t *Term) TrustedUntil() time.Time { return t.began.Add(time.Duration(t.until.Load())) }

// Confirmed receives after each renewal, for one waiter on an unconfirmed term.
func (t *Term) Confirmed() <-chan struct{} { return t.confirmed }

// Lost is closed when the term is over for good.
func (t *Term) Lost() <-chan struct{} { return t.alive.Done() }

// Over reports whether the term has been lost. It costs one atomic load.
func (t *Term) Over() bool { return t.until.Load() == 0 }

// Commit applies ops in one transaction if, by etcd's own account, this term
// leads. Otherwise it applies none and returns ErrLost. ctx needs a deadline.
func (t *Term) Commit(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	response, err := t.election.client.Txn(ctx).If(
		clientv3.Compare(clientv3.CreateRevision(t.key), "=", t.number),
		// A restored etcd can bring an older candidate back.
		clientv3.Compare(clientv3.CreateRevision(t.election.candidates), ">", t.number-1).WithPrefix(),
	).Then(ops...).Commit()
	if err != nil {
		return nil, err
	}
	if !response.Succeeded {
		t.lose()
		return nil, ErrLost
	}
	return response, nil
}

// Resign ends the term, so that the next candidate leads at once. It takes at
// most a second; after an error the successor waits for the lease to expire.
func (t *Term) Resign() error {
	t.lose()
	err := t.election.revoke(t.lease)
	t.running.Wait()
	if err != nil && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return fmt.Errorf("resign: %w", err)
	}
	return nil
}

func (t *Term) is(c Candidate) bool { return c.key == t.key && c.Term == t.number }

// lead marks the win, and from then on notices at once if the key is deleted.
func (t *Term) lead() {
	t.leading.Store(true)
	t.running.Go(func() {
		t.election.follow(t.alive, func(found listing, err error) bool { return err != nil || t.first(found) })
		t.lose()
	})
}

func (t *Term) first(found listing) bool {
	leader, ok := found.view.Leader()
	return ok && t.is(leader)
}

// keepAlive lets renewals overlap, so that one sent to a dead member of etcd
// does not delay the next.
func (t *Term) keepAlive() {
	ticker := time.NewTicker(renewEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			t.running.Go(t.renew)
		case <-t.alive.Done():
			return
		}
	}
}

func (t *Term) renew() {
	ctx, cancel := context.WithTimeout(t.alive, TTL)
	defer cancel()
	sent := time.Now()
	renewed, err := t.election.client.KeepAliveOnce(ctx, t.lease)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		t.lose()
	}
	if err != nil {
		return
	}
	// A live lease does not show that the key is still there: deposing deletes it.
	if t.leading.Load() {
		found, err := t.election.list(ctx)
		if err != nil {
			return
		}
		if !t.first(found) {
			t.lose()
			return
		}
	}
	// A slower etcd grants more than TTL, but a usurper waits out only that.
	t.extend(sent, min(TTL, time.Duration(renewed.TTL)*time.Second))
}

// extend counts from when the request was sent: etcd's count starts later.
func (t *Term) extend(sent time.Time, ttl time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.alive.Err() != nil {
		return
	}
	t.until.Store(max(t.until.Load(), int64(sent.Sub(t.began)+ttl-margin)))
	t.confirmed.Send()
}

func (t *Term) lose() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.until.Store(0)
	t.end()
}

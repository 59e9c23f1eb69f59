package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/testkit/fleet"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

const (
	poolRule = "pool"
	// Of the pool's ten permits, the victim's library holds these, and callers of its daemon the rest.
	permits, permitsInLibrary = 10, 4
	permitsByID               = permits - permitsInLibrary
	// holdMillis outlasts the drill.
	holdMillis = int64(10 * time.Minute / time.Millisecond)
	rivalEvery = 20 * time.Millisecond
	// freeWithin is how long a host tries for a permit that should be free.
	freeWithin = 1500 * time.Millisecond

	// A refund that counted twice would take from what was spent before.
	spentBefore, estimate, actual = 1000, 400, 100
	settleTries                   = 3
)

// holder has every permit of a key, and a reservation, on the victim's host.
type holder struct {
	*run
	report *report
	daemon *offer.HTTP
	key    string

	inLibrary   []*agent.Permit
	ids         []string
	reservation string
}

func holdPermits(ctx context.Context, r *run, report *report) error {
	daemon := offer.NewHTTP(r.fleet.Daemons[victim].URL())
	rollout := &holder{run: r, report: report, daemon: daemon, key: "a rollout"}
	if err := rollout.holdThrough(ctx, replaceEverything); err != nil {
		return err
	}
	kill := &holder{run: r, report: report, daemon: daemon, key: "a kill"}
	if err := kill.holdThrough(ctx, replaceDaemon); err != nil {
		return err
	}
	// The daemon that settled the first reservation is dead by now. Its successor
	// may answer that the id is gone, but must not count it again.
	_ = rollout.settle(ctx)
	return rollout.expectSettledOnce(ctx, "a third daemon")
}

func (h *holder) holdThrough(ctx context.Context, strike func(context.Context, *run) error) error {
	if err := h.take(ctx); err != nil {
		return err
	}
	contest, endContest := context.WithCancel(ctx)
	defer endContest()
	tries := make(chan counts, 1)
	go func() { tries <- h.contend(contest) }()
	if err := strike(ctx, h.run); err != nil {
		return err
	}
	// Half are renewed. The others must outlast the old daemon's lease by their ttl alone.
	renewed := h.postEach(ctx, "renew", h.ids[:permitsByID/2], offer.Request{TTLMillis: holdMillis})
	if err := fleet.Sleep(ctx, pastLease); err != nil {
		return err
	}
	endContest()
	n := <-tries
	h.report.expect(n.calls > 0 && n.admitted == 0, "Through %s, others got a permit in %.0f of %.0f tries (none)", h.key, n.admitted, n.calls)

	if err := errors.Join(renewed, h.postEach(ctx, "release", h.ids, offer.Request{}), h.settle(ctx)); err != nil {
		return fmt.Errorf("the next daemon does not take the old ids: %w", err)
	}
	if err := h.expectFree(ctx, permitsByID); err != nil {
		return err
	}
	for _, permit := range h.inLibrary {
		permit.Release()
	}
	if err := h.expectFree(ctx, permits); err != nil {
		return err
	}
	return h.expectSettledOnce(ctx, "the next daemon")
}

func (h *holder) take(ctx context.Context) error {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for range permitsInLibrary {
		permit, err := h.libraries[victim].Limiter(poolRule).Acquire(waiting, h.key)
		if err != nil {
			return err
		}
		h.inLibrary = append(h.inLibrary, permit)
	}
	for range permitsByID {
		id, err := h.obtain(ctx, "acquire", offer.Request{Rule: poolRule, Key: h.key, TTLMillis: holdMillis})
		if err != nil {
			return err
		}
		h.ids = append(h.ids, id)
	}
	if _, err := h.obtain(ctx, "check", offer.Request{Rule: planRule, Key: h.key, Cost: spentBefore}); err != nil {
		return err
	}
	var err error
	h.reservation, err = h.obtain(ctx, "reserve", offer.Request{Rule: planRule, Key: h.key, Cost: estimate, TTLMillis: holdMillis})
	return err
}

// obtain repeats a call until it is admitted, and returns its id.
func (h *holder) obtain(ctx context.Context, verb string, request offer.Request) (id string, err error) {
	err = fleet.Await(ctx, verb+" to be admitted", func(ctx context.Context) error {
		answer, err := h.daemon.Post(ctx, verb, request)
		if err == nil && !answer.Allowed {
			return errors.New("it is refused")
		}
		id = answer.ID
		return err
	})
	return id, err
}

// contend tries for one more permit through each host's library in turn, until ctx ends.
func (h *holder) contend(ctx context.Context) (n counts) {
	for turn := 0; fleet.Sleep(ctx, rivalEvery) == nil; turn++ {
		permit, err := h.libraries[turn%hosts].Limiter(poolRule).TryAcquire(ctx, h.key)
		if err != nil {
			continue
		}
		n.calls++
		if permit.Allowed {
			n.admitted++
		}
		permit.Release()
	}
	return n
}

// postEach returns the first error, after trying every id.
func (h *holder) postEach(ctx context.Context, verb string, ids []string, request offer.Request) (first error) {
	for _, id := range ids {
		request.ID = id
		_, err := h.daemon.Post(ctx, verb, request)
		first = cmp.Or(first, err)
	}
	return first
}

// expectFree has another host take all the permits that it can get, and give them back.
func (h *holder) expectFree(ctx context.Context, want int) error {
	got, lastGot := 0, h.now()
	for h.now()-lastGot < freeWithin && got <= permits {
		permit, err := h.libraries[0].Limiter(poolRule).TryAcquire(ctx, h.key)
		if err != nil {
			return err
		}
		defer permit.Release()
		if permit.Allowed {
			got, lastGot = got+1, h.now()
		} else if err := fleet.Sleep(ctx, rivalEvery); err != nil {
			return err
		}
	}
	h.report.expect(got == want, "With %d released, another host could take %d", want, got)
	return nil
}

// settle sends the same settlement several times.
func (h *holder) settle(ctx context.Context) error {
	return h.postEach(ctx, "settle", slices.Repeat([]string{h.reservation}, settleTries), offer.Request{Cost: actual})
}

func (h *holder) expectSettledOnce(ctx context.Context, daemon string) error {
	if err := fleet.Sleep(ctx, reportLag); err != nil {
		return err
	}
	shown, err := h.usage(ctx, planRule, h.key)
	if err != nil {
		return err
	}
	counted := shown.used - spentBefore
	h.report.expect(counted == actual,
		"A reservation of %d counts %d, after %s was told %d times to settle it at %d", estimate, counted, daemon, settleTries, actual)
	return nil
}

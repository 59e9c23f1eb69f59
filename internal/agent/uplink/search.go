package uplink

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/backoff"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/wire"
)

// probeSpacing times what a core needs to accept the whole fleet is the longest
// wait between probes. Those that a replica refuses then take a fifth of a core.
const probeSpacing = 10

// search looks for a confirmed leader while the agent stays with one that is
// not. It probes all other addresses at once, since a standby holds a probe until
// it has news. It believes only a leader that names itself, so that the agent
// never leaves for one that it cannot reach.
type search struct {
	*Config
	// unconfirmed is the name by which the replicas know the agent's leader.
	unconfirmed string
	others      []string
	turn        time.Duration
	retries     backoff.Policy
}

func newSearch(config *Config, replicas []string, seats []protocol.Seat) *search {
	s := &search{Config: config, turn: turnOf(seats)}
	if len(replicas) > 0 {
		s.unconfirmed = replicas[0]
	}
	s.others = slices.DeleteFunc(config.known(replicas), func(address string) bool { return address == s.unconfirmed })
	var acceptFleet time.Duration
	if len(seats) > 0 {
		acceptFleet = time.Duration(seats[len(seats)-1].Count) * turnPerSeat
	}
	s.retries = backoff.Policy{Base: max(minBackoff, acceptFleet), Max: max(maxBackoff, probeSpacing*acceptFleet)}
	return s
}

// run returns a confirmed leader when it is the agent's turn to go there, or
// false when ctx ends.
func (s *search) run(ctx context.Context) (leader string, found bool) {
	pause(ctx, s.turn)
	began := time.Now()
	leader = s.find(ctx)
	// Probes that were held are all answered together, and must spread out again.
	pause(ctx, min(s.turn, time.Since(began)))
	return leader, ctx.Err() == nil
}

// find returns the first confirmed leader that answers, unless ctx ends.
func (s *search) find(ctx context.Context) string {
	var probing sync.WaitGroup
	defer probing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	leaders := make(chan string, len(s.others))
	for _, address := range s.others {
		probing.Go(func() {
			for retries := s.retries.Start(); ; {
				if leader, found := s.follow(ctx, address); found {
					leaders <- leader
					return
				}
				if retries.Wait(ctx) != nil {
					return
				}
			}
		})
	}
	select {
	case leader := <-leaders:
		return leader
	case <-ctx.Done():
		return ""
	}
}

// follow probes address, and then whichever new address each answer names.
func (s *search) follow(ctx context.Context, address string) (leader string, found bool) {
	for range maxRedirects {
		err := s.probe(ctx, address)
		var named *wire.RedirectError
		switch {
		case !errors.As(err, &named):
			s.Log.Debug("looking for a confirmed leader", zap.String("address", address), zap.Error(err))
			return "", false
		case named.Address == address:
			return address, true
		case named.Address == s.unconfirmed || slices.Contains(s.others, named.Address):
			return "", false
		}
		address = named.Address
	}
	return "", false
}

// probe returns how the replica at address ended a probe.
func (s *search) probe(ctx context.Context, address string) error {
	conn, err := s.connect(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	_, _, err = awaitAnswer(cancel, maxPatience, func() (*wire.Client, error) {
		return wire.Probe(ctx, conn, s.Hello, s.unconfirmed)
	})
	return err
}

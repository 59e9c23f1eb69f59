package leader

import (
	"errors"
	"time"

	"github.com/ration-limiter/ration/election"
	"github.com/ration-limiter/ration/internal/protocol/stream"
)

const (
	// electionHold is how long a standby keeps a stream while it expects a new
	// leader: the old one's lease, and etcd's sweep of expired leases.
	electionHold = election.TTL + 600*time.Millisecond
	// blindHold applies instead while it knows of no candidate at all. It may be
	// the one that is cut off from etcd, so the agent should try elsewhere.
	blindHold = 250 * time.Millisecond
	// waitingEvery is how often a held agent hears that this replica is alive.
	// Thousands are held while a new leader loads, so it is as seldom as their
	// patience allows.
	waitingEvery = 3 * time.Second
)

var (
	errNoLeader    = errors.New("this replica knows of no leader")
	errUnconfirmed = errors.New("this replica cannot confirm with etcd that it leads")
)

// route serves a stream, redirects it, or holds it until it can do either.
func (r *replica) route(s *stream.Stream) error {
	opened := time.Now()
	first, _ := r.state.Load()
	suspect, _ := first.view.Leader()
	var told time.Time
	for {
		now, changed := r.state.Load()
		leader, known := now.view.Leader()
		hold := electionHold - time.Since(opened)
		patient := hold > 0
		switch {
		case now.phase == serving:
			return r.serve(s, now)
		case now.phase == unconfirmed:
			return errUnconfirmed
		case now.phase == leaving:
			return r.passOn(s)
		case now.phase == loading:
			hold = waitingEvery
		case !known:
			if hold = blindHold - time.Since(opened); hold <= 0 {
				return errNoLeader
			}
		case leader.Address == r.self.Address:
			if !patient {
				return errNoLeader
			}
		case !patient || leader != suspect || leader.Address != s.Failed:
			return s.Redirect(leader.Address)
		}
		if time.Since(told) >= waitingEvery {
			if err := s.Waiting(); err != nil {
				return err
			}
			told = time.Now()
		}
		select {
		case <-changed:
		case <-time.After(min(hold, waitingEvery-time.Since(told))):
		case <-s.Context().Done():
			return s.Context().Err()
		}
	}
}

func (r *replica) serve(s *stream.Stream, now state) error {
	s.Replicas = func() []string {
		current, _ := r.state.Load()
		return current.addresses
	}
	err := now.driver.serve(s, now.halt)
	if errors.Is(err, stream.ErrStopped) {
		return r.passOn(s)
	}
	return err
}

// passOn sends an agent to the first other replica, which leads or is about
// to, and will hold the stream until it does.
func (r *replica) passOn(s *stream.Stream) error {
	now, _ := r.state.Load()
	for _, address := range now.addresses {
		if address != r.self.Address {
			return s.Redirect(address)
		}
	}
	return stream.ErrStopped
}

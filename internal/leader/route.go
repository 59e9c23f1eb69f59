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
	// blindHold applies instead while it sees no candidate and has nowhere to send
	// the agent. It may be the one that is cut off from etcd, so the agent should
	// try elsewhere.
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
		hold := waitingEvery
		switch {
		case now.phase == serving && s.Probe:
			return s.Redirect(r.self.Address)
		case now.phase == unconfirmed && s.Probe:
			return errUnconfirmed
		case now.phase == serving || now.phase == unconfirmed:
			return r.serve(s, now.driver)
		case now.phase == leaving:
			return r.passOn(s)
		case now.phase == loading:
		case s.Probe:
			// Its agent is being served, so it can wait for as long as etcd is down.
			// A whole fleet that asked again and again would swamp this replica.
			if known && r.worthTrying(s, leader.Address) {
				return s.Redirect(leader.Address)
			}
		case !known:
			// The last leader serves on without etcd.
			if len(now.addresses) > 0 && r.worthTrying(s, now.addresses[0]) {
				return s.Redirect(now.addresses[0])
			}
			hold = blindHold - time.Since(opened)
		default:
			hold = electionHold - time.Since(opened)
			awaitsSuccessor := hold > 0 && leader == suspect && leader.Address == s.Failed
			if leader.Address != r.self.Address && !awaitsSuccessor {
				return s.Redirect(leader.Address)
			}
		}
		if hold <= 0 {
			return errNoLeader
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

// worthTrying reports whether address is another replica's, and has not just failed the agent.
func (r *replica) worthTrying(s *stream.Stream, address string) bool {
	return address != r.self.Address && address != s.Failed
}

func (r *replica) serve(s *stream.Stream, d *driver) error {
	s.Replicas = func() []string {
		current, _ := r.state.Load()
		return current.addresses
	}
	err := d.serve(s)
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

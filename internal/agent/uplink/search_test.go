package uplink_test

import (
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol/stream"
)

var errNoLeader = errors.New("no leader")

// unconfirmed serves a term that it cannot confirm, until confirm is called.
func unconfirmed(term int64, replicas ...string) (serve replica, confirm func()) {
	const now = time.Second
	book := ledger.New(0, time.Now(), ledger.Config{Term: term})
	book.Confirm(0)
	book.Tick(now, time.Now())
	serve = func(s *stream.Stream) error {
		s.Replicas = func() []string { return replicas }
		return s.Serve(nil, book, func() (time.Duration, bool) { return now, true })
	}
	return serve, func() {
		book.Confirm(math.MaxInt64)
		roster, _ := book.Roster(now)
		book.RosterStored(roster.Present)
		book.Tick(now, time.Now())
	}
}

// after holds each stream until an event, and then acts as next.
func after(event <-chan struct{}, next replica) replica {
	return func(s *stream.Stream) error {
		for {
			if err := s.Waiting(); err != nil {
				return err
			}
			select {
			case <-event:
				return next(s)
			case <-time.After(3 * time.Second):
			case <-s.Context().Done():
				return nil
			}
		}
	}
}

func confirmed(t *testing.T, term int64, self, replaced string) replica {
	return func(s *stream.Stream) error {
		assert.Equal(t, replaced, s.Failed)
		if s.Probe {
			return s.Redirect(self)
		}
		return leads(term, nil, self)(s)
	}
}

func TestAnAgentStaysWithAnUnconfirmedLeaderUntilAnotherIsConfirmed(t *testing.T) {
	for name, successor := range map[string]string{"the standby": "standby:1", "a replica that it has not heard of": "new:1"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				elected := make(chan struct{})
				old, _ := unconfirmed(1, "old:1", "frozen:1", "standby:1")
				replicas := map[string]replica{"old:1": old, "frozen:1": frozen, "standby:1": after(elected, redirects("new:1"))}
				replicas[successor] = after(elected, confirmed(t, 2, successor, "old:1"))
				terms, _ := run(t, replicas, "old:1")
				require.EqualValues(t, 1, <-terms)
				time.Sleep(10 * time.Minute)
				require.Empty(t, terms)

				began := time.Now()
				close(elected)
				require.EqualValues(t, 2, <-terms)
				require.Zero(t, time.Since(began))
			})
		})
	}
}

func TestAHeldProbeIsNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, _ := unconfirmed(1, "old:1", "standby:1")
		_, dials := run(t, map[string]replica{"old:1": old, "standby:1": after(nil, nil)}, "old:1")
		time.Sleep(10 * time.Minute)
		require.Equal(t, []time.Duration{0, 0}, dials())
	})
}

func TestFruitlessProbesBackOffAndEndWithTheConfirmation(t *testing.T) {
	for name, standby := range map[string]replica{
		"a refusal":                  func(*stream.Stream) error { return errNoLeader },
		"a leader out of reach":      redirects("dead:1"),
		"the leader that it is with": redirects("old:1"),
		"a loop":                     redirects("a:1"),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				old, confirm := unconfirmed(1, "old:1", "standby:1")
				terms, dials := run(t, map[string]replica{
					"old:1": old, "standby:1": standby, "a:1": redirects("b:1"), "b:1": redirects("a:1"),
				}, "old:1")
				time.Sleep(30 * time.Second)
				confirm()
				synctest.Wait()
				times := dials()
				require.Less(t, len(times), 300)
				require.Greater(t, times[len(times)-1], 27*time.Second)

				time.Sleep(30 * time.Second)
				require.Equal(t, times, dials())
				require.Len(t, terms, 1, "the first session goes on")
			})
		})
	}
}

func TestADaemonIsLeftToSearchForItsProcesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		daemon, _ := unconfirmed(-1)
		terms, dials := run(t, map[string]replica{"daemon:1": daemon}, "daemon:1")
		time.Sleep(time.Minute)
		require.Len(t, terms, 1)
		require.Len(t, dials(), 1)
	})
}

func TestAProbeThatReachesTheAgentsOwnLeaderDoesNotReplaceItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, _ := unconfirmed(1, "old:1")
		terms, dials := run(t, map[string]replica{"alias:1": old}, "alias:1")
		time.Sleep(time.Minute)
		require.Greater(t, len(dials()), 1, "another replica may come to answer at that address")
		require.Len(t, terms, 1)
	})
}

func TestALeaderThatAStandbyNamesOnlyOnceIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hiccuped atomic.Bool
		terms, _ := run(t, map[string]replica{"standby:1": func(s *stream.Stream) error {
			if s.Failed == "leader:1" {
				return errNoLeader
			}
			return s.Redirect("leader:1")
		}, "leader:1": func(s *stream.Stream) error {
			if !hiccuped.Swap(true) {
				return errNoLeader
			}
			return leads(1, nil)(s)
		}}, "standby:1")
		time.Sleep(time.Second)
		require.Len(t, terms, 1)
	})
}

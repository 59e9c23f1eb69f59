// Package uplink keeps an agent connected to whichever replica leads, or to
// its daemon. A redirect or a first failure moves on at once, unless the fleet
// is so large that it must take turns; only a whole round of failures backs off.
// While its leader cannot confirm its term, an agent stays and searches for one that can.
package uplink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ration-limiter/ration/backoff"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/wire"
	"github.com/ration-limiter/ration/rules"
)

const (
	// A server's silence ends an attempt. The limit doubles each time, because
	// giving up on a leader that thousands are joining only adds to its work.
	minPatience, maxPatience = 2 * time.Second, 8 * time.Second
	// retryPatience is for the server that has just failed, which may be frozen.
	retryPatience          = 500 * time.Millisecond
	minBackoff, maxBackoff = 20 * time.Millisecond, 2 * time.Second
	// settled is how long a session must last not to count as a failure.
	settled = time.Second
	// maxRedirects in one round ends a loop between replicas that disagree.
	maxRedirects = 4
	// A large fleet returns in the order of its seats, at a pace that one core
	// can take: all at once, it would keep the leader from renewing its term.
	// The first freeSeats do not wait, and nobody for longer than maxTurn, which
	// leaves time to renew a lease.
	freeSeats, turnPerSeat, maxTurn = 250, 600 * time.Microsecond, 3 * time.Second
)

// turnOf returns how long an agent waits before it returns.
func turnOf(seats []protocol.Seat) time.Duration {
	if len(seats) == 0 {
		return 0
	}
	seat := seats[len(seats)-1]
	if seat.Position <= freeSeats || seat.Position >= seat.Count {
		return 0
	}
	return time.Duration(seat.Position-freeSeats) * min(turnPerSeat, maxTurn/time.Duration(seat.Count))
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// Config says where and as whom to connect.
type Config struct {
	// Addresses are "host:port" or "unix:///path". There is at least one.
	Addresses   []string
	DialOptions []grpc.DialOption
	Hello       protocol.Hello
	// Log may be nil.
	Log *zap.Logger
	// OnError, if set, is told why each attempt or session failed.
	OnError func(error)
}

// Stream is a connection to a server that has answered. One goroutine may
// send while another receives.
type Stream interface {
	// Send keeps nothing of the report. It blocks while the server does not read.
	Send(*protocol.Report) error
	// Recv gives the whole set in Update.Rules. An update's answers, grants and
	// levels are valid until the next call.
	Recv() (protocol.Update, error)
	// Close ends the stream, so that Send and Recv return.
	Close()
}

// Run calls session with one stream after another until ctx ends. A stream's
// first update is ready when session begins, and the stream ends with ctx or
// when session returns. Noticing that a server has fallen silent is session's job.
func Run(ctx context.Context, config Config, session func(context.Context, Stream) error) {
	if config.Log == nil {
		config.Log = zap.NewNop()
	}
	u := uplink{Config: config, session: session, patience: minPatience}
	policy := backoff.Policy{Base: minBackoff, Max: maxBackoff}
	retries := policy.Start()
	for ctx.Err() == nil {
		if u.round(ctx) {
			retries = policy.Start()
		} else if retries.Wait(ctx) != nil {
			<-ctx.Done() // Wait gives up ahead of a deadline.
		}
	}
}

type uplink struct {
	Config
	session func(context.Context, Stream) error

	rules    *rules.Set
	replicas []string
	// first is where the next round starts: where the last session was, or
	// was sent. Most breaks are not the leader's death, and a dead one refuses
	// at once.
	first    string
	retrying bool
	// suspect is a leader that has since failed to serve. A standby that hears
	// of it waits for another.
	suspect string
	// referred is where the last redirect since a session pointed. A standby that
	// cannot see etcd does not name a suspect again, so each round tries it directly.
	referred string
	patience time.Duration
	// turn is the wait that the last session's seat calls for.
	turn time.Duration
	// warned has the kinds of failure that were logged since the last session. A
	// refused token or version must not hide behind an earlier dead address.
	warned []codes.Code
	// brokeEarly is set if the last session did not settle.
	brokeEarly bool
}

// round tries each known address, and reports whether the next round may start at once.
func (u *uplink) round(ctx context.Context) bool {
	queue, leader := u.candidates()
	for redirects := 0; len(queue) > 0 && ctx.Err() == nil; {
		address := queue[0]
		queue = queue[1:]
		patience := u.patience
		if u.retrying {
			patience, u.retrying = retryPatience, false
		}
		lasted, err := u.attempt(ctx, address, patience)

		var redirect *wire.RedirectError
		redirected := errors.As(err, &redirect)
		if redirected {
			u.referred = redirect.Address
		} else if ctx.Err() == nil {
			u.failed(address, err)
		}
		if lasted > 0 && len(u.replicas) > 0 {
			leader = u.replicas[0]
		}
		// A leader that redirects is handing over, which its standby may not know yet.
		if leader != "" && (redirected || lasted == 0) {
			u.suspect = leader
		}
		if leader = ""; lasted > 0 && u.turn > 0 {
			pause(ctx, u.turn)
		}
		// One early break is no reason to wait, but two in a row are.
		again := lasted > 0 && lasted < settled && u.brokeEarly
		if lasted > 0 {
			u.brokeEarly = lasted < settled
		}
		switch {
		case lasted > 0 && !again:
			if u.first, u.retrying = address, !redirected; redirected {
				u.first, u.replicas = redirect.Address, inFront(redirect.Address, u.replicas)
			}
			return true
		case redirected && redirects < maxRedirects:
			redirects++
			queue = inFront(redirect.Address, queue)
			leader = redirect.Address
		}
	}
	return false
}

// candidates returns the addresses to try and, if the first of them led, the
// name by which the other replicas know it.
func (u *uplink) candidates() (queue []string, leader string) {
	queue = u.known(u.replicas)
	if u.referred != "" && !slices.Contains(queue, u.referred) {
		queue = append(queue, u.referred)
	}
	if u.first != "" {
		queue, u.first = inFront(u.first, queue), ""
		if len(u.replicas) > 0 {
			leader = u.replicas[0]
		}
	}
	return queue, leader
}

// known returns the given addresses, and then those that a leader listed.
func (c *Config) known(replicas []string) []string {
	addresses := slices.Clone(c.Addresses)
	// A lone leader's own address adds nothing, and may be one that only it can use.
	for _, address := range replicas {
		if len(replicas) > 1 && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func inFront(address string, list []string) []string {
	return append([]string{address}, slices.DeleteFunc(slices.Clone(list), func(a string) bool { return a == address })...)
}

func (u *uplink) failed(address string, err error) {
	if err == nil {
		return
	}
	err = fmt.Errorf("%s: %w", address, err)
	level := zap.DebugLevel
	if code := status.Code(err); !slices.Contains(u.warned, code) {
		level, u.warned = zap.WarnLevel, append(u.warned, code)
	}
	u.Log.Log(level, "looking for a leader", zap.Error(err))
	if u.OnError != nil {
		u.OnError(err)
	}
}

package scale

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ration-limiter/ration/internal/agent/uplink"
	"github.com/ration-limiter/ration/internal/base/wake"
	"github.com/ration-limiter/ration/internal/protocol"
)

// crowd is synthetic agents, which only ask. They speak the real protocol over
// real connections but keep no state, since one core of real agents cannot ask
// as fast as a leader answers.
type crowd struct {
	rule string
	// names holds every key, end to end, so that the collector has nothing to follow.
	names  string
	cursor atomic.Int64
	// end is where the cursor stops, if it is set.
	end   atomic.Int64
	epoch time.Time
	// batch is the asks in each report. Agents ask again on each answer or,
	// if period is set, at that period whatever the leader does.
	batch  atomic.Int64
	period time.Duration

	// useful counts each agent's asks that were decided before a caller would have given up.
	useful []atomic.Int64
}

// resting is how often an agent reports when it has nothing to ask.
const resting = 200 * time.Millisecond

// startCrowd connects agents that ask for the rule's keys in turn, once batch is set.
func (s *site) startCrowd(ctx context.Context, agents int, rule string, keys int, period time.Duration) (*crowd, error) {
	var names strings.Builder
	for n := range keys {
		names.WriteString(keyName(n))
	}
	c := &crowd{rule: rule, names: names.String(), epoch: time.Now(), period: period, useful: make([]atomic.Int64, agents)}
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	s.Defer(func() { stop(); running.Wait() })
	for i := range agents {
		a := &asker{crowd: c, useful: &c.useful[i]}
		running.Go(func() {
			uplink.Run(ctx, uplink.Config{
				Addresses: []string{s.leader.Address}, Hello: protocol.Hello{ID: protocol.AgentID(rand.Uint64() | 1)},
				DialOptions: []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())},
			}, a.session)
		})
	}
	return c, awaitMetric(ctx, s.leader, "ration_leader_agents", float64(agents))
}

func (c *crowd) now() time.Duration { return time.Since(c.epoch) }

// take returns each agent's useful asks, and their sum, since it was last called.
func (c *crowd) take() (each []int64, sum float64) {
	for i := range c.useful {
		each = append(each, c.useful[i].Swap(0))
		sum += float64(each[i])
	}
	return each, sum
}

// asker is one synthetic agent.
type asker struct {
	*crowd
	useful *atomic.Int64
	seq    uint64
	// offset is what to add to this clock for the least that the leader's can read.
	offset       atomic.Int64
	blockedUntil atomic.Int64
	// unanswered counts its asks, which an overloaded leader limits to maxAsks.
	unanswered, maxAsks atomic.Int64
}

func (a *asker) session(ctx context.Context, stream uplink.Stream) (err error) {
	var first protocol.Update
	for len(first.Seats) == 0 {
		if first, err = stream.Recv(); err != nil {
			return err
		}
	}
	a.offset.Store(int64(first.Clock - a.now()))
	a.unanswered.Store(0)
	a.maxAsks.Store(int64(first.MaxAsks))
	answered := wake.New()
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, stream.Close)()
	group.Go(func() error { return a.send(ctx, stream, first.Term, answered) })
	group.Go(func() error { return a.receive(stream, answered) })
	return group.Wait()
}

func (a *asker) send(ctx context.Context, stream uplink.Stream, term int64, answered <-chan struct{}) error {
	asks, parts := make([]protocol.Ask, protocol.MaxItems), make([]protocol.Part, protocol.MaxItems)
	width, every := len(keyName(0)), resting
	if a.period > 0 {
		every = a.period
	}
	time.Sleep(rand.N(every))
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for opening := true; ; opening = false {
		now := a.now()
		batch := a.mayAsk(now, int(a.batch.Load()))
		first := int(a.cursor.Add(int64(batch))) - batch
		if end := int(a.end.Load()); end > 0 {
			batch = max(min(batch, end-first), 0)
		}
		for i := range batch {
			at := (first + i) * width % len(a.names)
			parts[i] = protocol.Part{Key: protocol.Key{Rule: a.rule, Name: a.names[at : at+width]}, Cost: 1}
			asks[i] = protocol.Ask{ID: uint64(now), Parts: parts[i : i+1]} // The answer brings the time back.
		}
		a.unanswered.Add(int64(batch))
		if a.seq++; batch > 0 || opening || a.period == 0 || a.seq%uint64(time.Second/every) == 0 {
			if err := stream.Send(&protocol.Report{
				Seq: a.seq, Term: term, Sent: now, Clock: now + time.Duration(a.offset.Load()), Opened: opening, Complete: true, Asks: asks[:batch],
			}); err != nil {
				return err
			}
		}
		next, answer := ticker.C, answered
		if a.period > 0 {
			answer = nil
		} else if batch > 0 {
			next = nil
		}
		select {
		case <-next:
		case <-answer:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// mayAsk returns how many of the wanted asks a real agent would send. It would
// leave the other calls to their outage policies.
func (a *asker) mayAsk(now time.Duration, wanted int) int {
	most := a.maxAsks.Load()
	switch {
	case now < time.Duration(a.blockedUntil.Load()):
		return 0
	case most > 0:
		return min(wanted, int(max(most-a.unanswered.Load(), 0)))
	}
	return wanted
}

func (a *asker) receive(stream uplink.Stream, answered wake.Signal) error {
	for {
		update, err := stream.Recv()
		if err != nil {
			return err
		}
		now := a.now()
		a.offset.Store(max(a.offset.Load(), int64(update.Clock-now)))
		var useful, shed int64
		for i := range update.Answers {
			switch answer := &update.Answers[i]; {
			case answer.Verdict == protocol.Undecided:
				if shed++; shed == 1 {
					a.blockedUntil.Store(int64(now + answer.Block))
				}
			case now-time.Duration(answer.ID) <= protocol.MinAskTimeout:
				useful++
			}
		}
		a.useful.Add(useful)
		a.maxAsks.Store(int64(update.MaxAsks))
		a.unanswered.Add(-int64(len(update.Answers)))
		if len(update.Answers) > 0 {
			answered.Send()
		}
	}
}

package leader

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/ration-limiter/ration/internal/base/wake"
	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/internal/protocol"
)

var errUndecided = errors.New("the leader cannot decide just now: try again")

// Check implements admin.Live.
func (r *replica) Check(ctx context.Context, rule, key string, cost int64) (admin.Decision, error) {
	now, _ := r.state.Load()
	if now.phase == unconfirmed {
		return admin.Decision{}, errUnconfirmed
	}
	if now.phase != serving {
		return admin.Decision{}, errUndecided
	}
	answer, err := now.driver.askOnce(ctx, protocol.Part{Key: protocol.Key{Rule: rule, Name: key}, Cost: cost})
	if err != nil {
		return admin.Decision{}, err
	}
	if answer.Verdict == protocol.Undecided {
		return admin.Decision{}, errUndecided
	}
	decision := admin.Decision{Rule: rule, Allowed: answer.Verdict == protocol.Admitted, Outage: answer.Outage}
	if len(answer.States) > 0 {
		decision.Remaining = max(answer.States[0].Level, 0)
	}
	if decision.Allowed {
		return decision, nil
	}
	current, _ := r.rules.Current()
	if definition := current.Rules.Get(rule); definition != nil && definition.Shadow {
		decision.Allowed, decision.Shadowed = true, true
	} else {
		decision.RetryAfterMillis = (answer.Wait - 1).Milliseconds() + 1
	}
	return decision, nil
}

// askOnce joins as an agent for the length of one ask. A lasting agent here
// would die with the leader, and make its successor wait out a lease.
func (d *driver) askOnce(ctx context.Context, part protocol.Part) (protocol.Answer, error) {
	pending := wake.New()
	link, err := d.Join(0, protocol.Hello{ID: protocol.AgentID(rand.Uint64() | 1), Name: "admin check"}, pending.Send)
	if err != nil {
		return protocol.Answer{}, err
	}
	var seq uint64
	send := func(report protocol.Report) error {
		seq++
		report.Seq, report.Term, report.Clock, report.Complete = seq, d.term.Number(), d.now(), true
		return d.Report(0, link, &report)
	}
	defer link.Close()
	defer func() { _ = send(protocol.Report{Closing: true}) }() // its lease ends it otherwise

	for {
		if !d.term.Trusted(time.Now()) {
			return protocol.Answer{}, errUnconfirmed
		}
		switch update, ok := link.Drain(d.now()); {
		case len(update.Answers) > 0:
			return update.Answers[0], nil
		case len(update.Seats) > 0 && seq == 0:
			err = send(protocol.Report{Opened: true, Asks: []protocol.Ask{{ID: 1, Parts: []protocol.Part{part}}}})
		case !ok:
			select {
			case <-pending:
				err = link.Err()
			case <-time.After(protocol.Lease):
				err = errUndecided
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		if err != nil {
			return protocol.Answer{}, err
		}
	}
}

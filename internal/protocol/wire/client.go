package wire

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/ruleset"
	rationv1 "github.com/ration-limiter/ration/proto/ration/v1"
	"github.com/ration-limiter/ration/rules"
)

const (
	// maxDeltaBytes is well above the encoding of the largest set of rules.
	maxDeltaBytes = 8 * rules.MaxBytes
	// maxReplicas is the most addresses that an agent learns.
	maxReplicas = 16
)

// RedirectError ends a stream by naming the leader.
type RedirectError struct{ Address string }

func (e *RedirectError) Error() string { return "the leader is at " + e.Address }

// Client is an agent's end of a stream. One goroutine may send while another
// receives.
type Client struct {
	stream   messageStream
	rules    *rules.Set
	delta    []byte
	replicas []string
	// last and states are the room of the last update, which the next one uses again.
	last   protocol.Update
	states []protocol.State
}

// Open starts a stream, which ends with ctx. held is the agent's rules, if it
// has any, and failed the address of a leader that has just failed it, if one has.
func Open(ctx context.Context, conn grpc.ClientConnInterface, hello protocol.Hello, held *rules.Set, failed string) (*Client, error) {
	stream, err := rationv1.NewRationClient(conn).Connect(ctx)
	if err != nil {
		return nil, err
	}
	f := newFrame()
	start := f.begin(helloField)
	f.uint(1, uint64(hello.ID))
	f.string(2, hello.Name)
	f.uint(3, ruleset.Digest(held))
	f.string(4, failed)
	f.end(start)
	// After io.EOF the server's reason comes from Recv.
	if err := f.send(stream); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return &Client{stream: stream, rules: held}, nil
}

// Send sends a report and keeps nothing of it. It blocks while the server does
// not read. If the stream has ended it returns io.EOF, and Recv says why.
func (c *Client) Send(report *protocol.Report) error {
	f := newFrame()
	f.report(reportField, report)
	return f.send(c.stream)
}

// Recv waits for the next message. Without ok it was only a sign of life: a
// standby waits for a leader, or large rules are on their way. An error, which
// may be a *RedirectError, ends the stream. The update's answers, grants and
// levels are valid until the next call.
func (c *Client) Recv() (update protocol.Update, ok bool, err error) {
	message, err := receive(c.stream)
	if err != nil {
		return update, false, err
	}
	switch message.field {
	case updateField:
		d := decoder{states: c.states[:0]}
		update = protocol.Update{Answers: c.last.Answers[:0], Grants: c.last.Grants[:0], Levels: c.last.Levels[:0]}
		d.update(message.bytes, &update)
		if c.last, c.states = update, d.states; d.err == nil && c.delta != nil {
			update.Rules, d.err = c.applyDelta()
		}
		return update, d.err == nil, d.err
	case rulesField:
		if c.delta = append(c.delta, message.bytes...); len(c.delta) > maxDeltaBytes {
			err = fmt.Errorf("%w: the rules are too large", ErrMalformed)
		}
	case redirectField:
		err = &RedirectError{string(message.bytes)}
	case replicasField:
		var d decoder
		c.replicas = nil
		for list := (cursor{rest: message.bytes}); d.next(&list) && len(c.replicas) < maxReplicas; {
			c.replicas = append(c.replicas, string(list.bytes))
		}
		err = d.err
	}
	return update, false, err
}

// Replicas returns the addresses that Recv last learned, the leader's first.
func (c *Client) Replicas() []string { return c.replicas }

func (c *Client) applyDelta() (*rules.Set, error) {
	var delta ruleset.Delta
	if err := delta.UnmarshalBinary(c.delta); err != nil {
		return nil, fmt.Errorf("read the rules: %w", err)
	}
	c.delta = nil
	if c.rules != nil && delta.From == delta.To && delta.To == ruleset.Digest(c.rules) {
		return c.rules, nil
	}
	base := c.rules
	if delta.From == 0 {
		base = nil
	}
	set, err := ruleset.Apply(base, delta)
	if err != nil {
		return nil, fmt.Errorf("apply the rules: %w", err)
	}
	c.rules = set
	return set, nil
}

// Rules returns the rules that Recv last gave, or else those given to Open.
func (c *Client) Rules() *rules.Set { return c.rules }

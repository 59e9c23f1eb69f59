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

// maxDeltaBytes is well above the encoding of the largest set of rules.
const maxDeltaBytes = 8 * rules.MaxBytes

// RedirectError ends a stream by naming the leader.
type RedirectError struct{ Address string }

func (e *RedirectError) Error() string { return "the leader is at " + e.Address }

// Client is an agent's end of a stream. One goroutine may send while another
// receives.
type Client struct {
	stream messageStream
	// matched is set once the server has stated this end's version.
	matched bool
	last    serverMessage
	rules   *rules.Set
	// delta gathers the pieces of a change to the rules.
	delta []byte
}

// Open starts a stream, which ends with ctx. held is the agent's rules, if it
// has any, and failed the address of a leader that has just failed it, if one has.
func Open(ctx context.Context, conn grpc.ClientConnInterface, hello protocol.Hello, held *rules.Set, failed string) (*Client, error) {
	return greet(ctx, conn, Greeting{Hello: hello, RulesDigest: ruleset.Digest(held), Failed: failed}, held)
}

// Probe starts a stream that only asks for a confirmed leader other than the one
// at the address unconfirmed. Recv gives the answer as a *RedirectError.
func Probe(ctx context.Context, conn grpc.ClientConnInterface, hello protocol.Hello, unconfirmed string) (*Client, error) {
	return greet(ctx, conn, Greeting{Hello: hello, Failed: unconfirmed, Probe: true}, nil)
}

func greet(ctx context.Context, conn grpc.ClientConnInterface, greeting Greeting, held *rules.Set) (*Client, error) {
	stream, err := rationv1.NewRationClient(conn).Connect(ctx, grpc.ForceCodecV2(newCodec()))
	if err != nil {
		return nil, err
	}
	greeting.Version = Version
	// After io.EOF the server's reason comes from Recv.
	if err := stream.SendMsg(&greeting); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return &Client{stream: stream, rules: held}, nil
}

// Send sends a report and keeps nothing of it. It blocks while the server does
// not read. If the stream has ended it returns io.EOF, and Recv says why.
func (c *Client) Send(report *protocol.Report) error {
	return c.stream.SendMsg((*outgoingReport)(report))
}

// Recv waits for the next message. Without ok it was only a sign of life: a
// standby waits for a leader, or large rules are on their way. An error, which
// may be a *RedirectError, ends the stream. The update's answers, grants and
// levels are valid until the next call.
func (c *Client) Recv() (update protocol.Update, ok bool, err error) {
	if err := c.receive(); err != nil {
		return update, false, err
	}
	switch c.last.field {
	case updateField:
		update = c.last.update
		if c.delta != nil {
			update.Rules, err = c.applyDelta()
		}
		return update, err == nil, err
	case rulesField:
		c.delta = append(c.delta, c.last.rules...)
		if len(c.delta) > maxDeltaBytes {
			err = fmt.Errorf("%w: the rules are too large", ErrMalformed)
		}
	case redirectField:
		err = &RedirectError{c.last.redirect}
	}
	return update, false, err
}

// receive reads the next message into c.last, after the version if that is still to come.
func (c *Client) receive() error {
	if !c.matched {
		var version incomingVersion
		if err := c.stream.RecvMsg(&version); err != nil {
			return err
		}
		if err := matchVersions(Version, uint64(version)); err != nil {
			return err
		}
		c.matched = true
	}
	if err := c.stream.RecvMsg(&c.last); err != nil {
		return err
	}
	return c.last.err
}

// Replicas returns the addresses that Recv last learned, the leader's first.
func (c *Client) Replicas() []string { return c.last.replicas }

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

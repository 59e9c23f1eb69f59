package stream_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/stream"
	"github.com/ration-limiter/ration/internal/protocol/wire"
	"github.com/ration-limiter/ration/internal/ruleset"
	rationv1 "github.com/ration-limiter/ration/proto/ration/v1"
	"github.com/ration-limiter/ration/rules"
)

const (
	everyRule = "every-rule-token-0"
	shopOnly  = "shop-only-token-00"
	reader    = "reader-token-00000"
	twoRules  = "rules: [{name: shop.api, limit: 10/hour}, {name: bank.api, limit: 10/hour}]"
)

// server is a real ledger behind real gRPC, on simulated time.
type server struct {
	t        *testing.T
	ledger   *ledger.Ledger
	began    time.Time
	listener *bufconn.Listener
	tokens   string
	halted   atomic.Bool
}

func parse(t testing.TB, text string) *rules.Set {
	set, err := rules.Parse([]byte(text))
	require.NoError(t, err)
	return set
}

func withServer(t *testing.T, test func(*testing.T, *server)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{t: t, began: time.Now(), listener: bufconn.Listen(64 << 10), tokens: filepath.Join(t.TempDir(), "tokens")}
		s.setTokens("all use " + everyRule + "\nshop use " + shopOnly + " shop.\nviewer read " + reader)
		guard, err := access.New(access.Flags{Tokens: s.tokens}, zap.NewNop())
		require.NoError(t, err)
		s.ledger = ledger.New(0, s.began, ledger.Config{Term: 1, Rules: parse(t, twoRules)})

		rpc := grpc.NewServer(wire.ServerCodec())
		stream.Register(rpc, guard, zap.NewNop(), func(agent *stream.Stream) error {
			return agent.Serve(nil, s.ledger, func() (time.Duration, bool) { return s.now(), !s.halted.Load() })
		})
		go func() { _ = rpc.Serve(s.listener) }()
		t.Cleanup(rpc.Stop)
		test(t, s)
	})
}

func (s *server) now() time.Duration { return time.Since(s.began) }

func (s *server) setTokens(text string) {
	require.NoError(s.t, os.WriteFile(s.tokens, []byte(text), 0o600))
}

func (s *server) dial(token string) (context.Context, *grpc.ClientConn) {
	conn, err := grpc.NewClient("passthrough:///server", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(wire.Window),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return s.listener.DialContext(ctx) }))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return metadata.AppendToOutgoingContext(s.t.Context(), "authorization", "Bearer "+token), conn
}

type agent struct {
	*wire.Client
	t   *testing.T
	seq uint64
}

func (s *server) open(id protocol.AgentID, token string, held *rules.Set) *agent {
	ctx, conn := s.dial(token)
	client, err := wire.Open(ctx, conn, protocol.Hello{ID: id}, held, "")
	require.NoError(s.t, err)
	return &agent{Client: client, t: s.t}
}

// join returns an agent that has its rules and may ask.
func (s *server) join(id protocol.AgentID, token string) *agent {
	a := s.open(id, token, nil)
	a.next(hasRules)
	if roster, changed := s.ledger.Roster(0); changed {
		s.ledger.RosterStored(roster.Present)
	}
	require.NoError(s.t, a.send(protocol.Report{Opened: true}))
	return a
}

func hasRules(u protocol.Update) bool { return u.Rules != nil }

func (a *agent) send(report protocol.Report) error {
	a.seq++
	report.Seq, report.Term = a.seq, 1
	return a.Send(&report)
}

func (a *agent) next(wanted func(protocol.Update) bool) protocol.Update {
	for {
		update, ok, err := a.Recv()
		require.NoError(a.t, err)
		if ok && wanted(update) {
			return update
		}
	}
}

func (a *agent) ending() codes.Code {
	for {
		if _, _, err := a.Recv(); err != nil {
			return status.Code(err)
		}
	}
}

func asks(n int, rule string, cost int64) protocol.Report {
	var report protocol.Report
	for i := range n {
		report.Asks = append(report.Asks, protocol.Ask{ID: uint64(i + 1), Parts: []protocol.Part{{Key: protocol.Key{Rule: rule}, Cost: cost}}})
	}
	return report
}

func (a *agent) ask(rule string, cost int64) protocol.Verdict {
	require.NoError(a.t, a.send(asks(1, rule, cost)))
	return a.next(func(u protocol.Update) bool { return len(u.Answers) > 0 }).Answers[0].Verdict
}

func TestOnlyTheUseRoleConnects(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		require.Equal(t, codes.Unauthenticated, s.open(1, "unknown", nil).ending())
		require.Equal(t, codes.PermissionDenied, s.open(1, reader, nil).ending())
		require.Zero(t, s.ledger.Agents())
	})
}

func TestAConfinedTokenSeesAndTouchesOnlyItsRules(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		bank, shop := s.join(1, everyRule), s.join(1, shopOnly)
		require.Nil(t, shop.Rules().Get("bank.api"))
		require.NoError(t, shop.send(protocol.Report{Usages: []protocol.Usage{{Key: protocol.Key{Rule: "bank.api"}, Charges: []protocol.Charge{{Tokens: 10, Source: protocol.Adjustment}}}}}))
		require.Equal(t, protocol.Refused, shop.ask("bank.api", 1))
		require.Equal(t, protocol.Admitted, shop.ask("shop.api", 1))
		require.Equal(t, protocol.Admitted, bank.ask("bank.api", 10), "the same id did not replace its stream")

		s.ledger.Reset(s.now(), protocol.Key{Rule: "bank.api", Name: "secret"})
		s.ledger.Reset(s.now(), protocol.Key{Rule: "shop.api", Name: "own"})
		for _, level := range shop.next(func(u protocol.Update) bool { return len(u.Levels) > 0 }).Levels {
			require.Equal(t, "shop.api", level.Key.Rule)
		}
	})
}

func TestChangingATokenEndsItsStreams(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		revoked, narrowed := s.join(1, everyRule), s.join(2, shopOnly)
		s.setTokens("shop use " + shopOnly + " shop.web.")
		require.Equal(t, codes.Unauthenticated, revoked.ending())
		require.Equal(t, codes.Aborted, narrowed.ending())
		require.LessOrEqual(t, s.now(), 2*time.Second)
	})
}

func TestLargeRulesArriveWholeAndThenOnlyTheirChanges(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		var text strings.Builder
		text.WriteString("rules:\n- name: big\n  limit: 1/s\n  overrides:\n")
		for i := range 500 {
			fmt.Fprintf(&text, "  - {key: k%0500d, limit: 2/s}\n", i)
		}
		a := s.join(1, everyRule)
		s.ledger.SetRules(s.now(), parse(t, text.String()))
		before := a.next(hasRules).Rules
		require.Equal(t, 500, ruleset.TotalOverrides(before))

		s.ledger.SetRules(s.now(), parse(t, text.String()+"- {name: small, limit: 1/s}"))
		after := a.next(hasRules).Rules
		require.NotNil(t, after.Get("small"))
		require.Same(t, before.Get("big"), after.Get("big"))

		require.Same(t, after, s.open(1, everyRule, after).next(hasRules).Rules)
		require.Equal(t, ruleset.Digest(after), ruleset.Digest(s.open(1, everyRule, before).next(hasRules).Rules))
	})
}

func TestAnAgentThatNeverReadsIsHeldBackAndThenDropped(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		deaf, polite := s.join(1, everyRule), s.join(2, everyRule)
		flooded := make(chan struct{})
		go func() {
			defer close(flooded)
			for deaf.send(asks(protocol.MaxItems, "shop.api", 0)) == nil {
				continue
			}
		}()
		synctest.Wait()
		require.Less(t, s.ledger.Status().Agents[0].Backlog, 6*protocol.MaxItems)

		for range 8 {
			require.Equal(t, protocol.Admitted, polite.ask("bank.api", 1))
			time.Sleep(time.Second)
			s.ledger.Tick(s.now(), time.Now())
		}
		require.Equal(t, 1, s.ledger.Agents())
		require.Equal(t, codes.Aborted, deaf.ending())
		<-flooded
	})
}

func TestNonsenseEndsOnlyItsOwnStream(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		polite := s.join(1, everyRule)
		key := protocol.Key{Rule: "bank.api"}
		for name, report := range map[string]protocol.Report{
			"negative": {Seq: 2, Usages: []protocol.Usage{{Key: key, Charges: []protocol.Charge{{Tokens: -5}}}}},
			"huge":     {Seq: 2, Usages: []protocol.Usage{{Key: key, Charges: []protocol.Charge{{Tokens: 1 << 62, Source: protocol.Adjustment}}}}},
			"repeated": {Seq: 0, Usages: []protocol.Usage{{Key: key, Charges: []protocol.Charge{{Tokens: 5, Source: protocol.Adjustment}}}}},
			"too many": {Seq: 2, Cancels: make([]protocol.Cancel, protocol.MaxItems+1)},
		} {
			a := s.join(protocol.AgentID(100+s.ledger.Agents()), everyRule)
			require.NoError(t, a.Send(&report))
			require.Equal(t, codes.InvalidArgument, a.ending(), name)
		}
		require.Equal(t, protocol.Admitted, polite.ask("bank.api", 10))
	})
}

func TestAStreamMustStartWithAHello(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		ctx, conn := s.dial(everyRule)
		for want, first := range map[codes.Code]*rationv1.AgentMessage{
			codes.DeadlineExceeded: nil,
			codes.InvalidArgument:  {Message: &rationv1.AgentMessage_Report{Report: &rationv1.Report{}}},
		} {
			raw, err := rationv1.NewRationClient(conn).Connect(ctx)
			require.NoError(t, err)
			if first != nil {
				require.NoError(t, raw.Send(first))
			}
			_, err = raw.Recv()
			require.Equal(t, want, status.Code(err))
		}
	})
}

func TestAnAgentOfAnotherVersionIsRefused(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		ctx, conn := s.dial(everyRule)
		for stated, want := range map[uint64]string{
			0: "the agent speaks version 1 of Ration's protocol and the server speaks version 2: upgrade the agent",
			3: "the agent speaks version 3 of Ration's protocol and the server speaks version 2: upgrade the server",
		} {
			raw, err := rationv1.NewRationClient(conn).Connect(ctx)
			require.NoError(t, err)
			hello := &rationv1.Hello{Id: 1, Version: stated}
			require.NoError(t, raw.Send(&rationv1.AgentMessage{Message: &rationv1.AgentMessage_Hello{Hello: hello}}))
			_, err = raw.Recv()
			require.Equal(t, codes.FailedPrecondition, status.Code(err))
			require.ErrorContains(t, err, want)
		}
		require.Zero(t, s.ledger.Agents())
	})
}

func TestNothingIsSpentOnceTheClockSaysNotToServe(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		a := s.join(1, everyRule)
		s.halted.Store(true)
		_ = a.send(asks(1, "bank.api", 1)) // the stream may have ended already
		require.Equal(t, codes.Unavailable, a.ending())
		key, _ := s.ledger.Explain(s.now(), protocol.Key{Rule: "bank.api"})
		require.EqualValues(t, 10, key.Level)
	})
}

func TestHeartbeatsAreReadWhileUpdatesNeverRunOut(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		a, name := s.join(1, everyRule), strings.Repeat("k", 200)
		flood := protocol.Report{Usages: make([]protocol.Usage, protocol.MaxItems)}
		for i := range flood.Usages {
			flood.Usages[i].Key = protocol.Key{Rule: "shop.api", Name: name}
		}
		// The answers to these fill the window, so that the reader's own send blocks.
		for range 3 {
			synctest.Wait()
			require.NoError(t, a.send(flood))
		}
		const length = 4 * time.Second
		var beats sync.WaitGroup
		defer beats.Wait()
		beats.Go(func() {
			for ; s.now() < length; time.Sleep(protocol.DefaultInterval) {
				for range protocol.MaxItems {
					s.ledger.Reset(s.now(), flood.Usages[0].Key)
				}
				assert.NoError(t, a.send(protocol.Report{Sent: s.now()}))
			}
		})
		var update protocol.Update
		for s.now() < length {
			update = a.next(func(protocol.Update) bool { return true })
			time.Sleep(time.Duration(len(update.Levels)) * 100 * time.Microsecond)
		}
		require.Greater(t, update.Echo, length/2)
	})
}

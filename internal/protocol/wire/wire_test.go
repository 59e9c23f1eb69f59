package wire

import (
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/ration-limiter/ration/internal/protocol"
	rationv1 "github.com/ration-limiter/ration/proto/ration/v1"
)

// fill gives every field a random value, so that one added to the allocator's
// messages and forgotten here fails the tests.
func fill(v reflect.Value, random *rand.Rand) {
	switch {
	case v.Type() == reflect.TypeFor[protocol.Verdict]():
		v.SetUint(random.Uint64N(uint64(len(rationv1.Verdict_name))))
	case v.CanInt():
		v.SetInt(int64(random.Uint64()) >> random.IntN(64))
	case v.CanUint():
		v.SetUint(random.Uint64() >> random.IntN(64))
	case v.Kind() == reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case v.Kind() == reflect.String:
		v.SetString(strings.Repeat("\xffk", random.IntN(100)))
	case v.Kind() == reflect.Slice:
		n := 1 + random.IntN(3)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			fill(v.Index(i), random)
		}
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), random)
		}
	}
}

// requireMirror compares one of the allocator's structs with the generated
// one, field by field of the same name.
func requireMirror(t *testing.T, ours, generated reflect.Value, path string) {
	generated = reflect.Indirect(generated)
	require.True(t, generated.IsValid(), "%s is not in the schema", path)
	switch ours.Kind() {
	case reflect.Struct:
		for i := range ours.NumField() {
			if name := ours.Type().Field(i).Name; name != "Rules" {
				twin := generated.FieldByNameFunc(func(other string) bool { return other[0] < 'a' && strings.EqualFold(name, other) })
				requireMirror(t, ours.Field(i), twin, path+"."+name)
			}
		}
	case reflect.Slice:
		require.Equal(t, ours.Len(), generated.Len(), path)
		for i := range ours.Len() {
			requireMirror(t, ours.Index(i), generated.Index(i), path)
		}
	default:
		require.Equal(t, ours.Interface(), generated.Convert(ours.Type()).Interface(), path)
	}
}

// loop is a stream that receives what was last sent, through protobuf's codec.
type loop struct{ data []byte }

func (l *loop) SendMsg(message any) (err error) {
	l.data, err = proto.Marshal(message.(proto.Message))
	return err
}

func (l *loop) RecvMsg(message any) error { return proto.Unmarshal(l.data, message.(proto.Message)) }

func TestReportsFollowTheSchema(t *testing.T) {
	for seed := range uint64(100) {
		var report protocol.Report
		fill(reflect.ValueOf(&report).Elem(), rand.New(rand.NewPCG(seed, 0)))
		stream := new(loop)
		require.NoError(t, (&Client{stream: stream}).Send(&report))

		var generated rationv1.AgentMessage
		require.NoError(t, stream.RecvMsg(&generated))
		requireMirror(t, reflect.ValueOf(report), reflect.ValueOf(generated.GetReport()), "Report")
		require.NoError(t, stream.SendMsg(&generated))
		require.NoError(t, Server{stream}.Recv(func(got *protocol.Report) error {
			require.Equal(t, report, *got)
			return nil
		}))
	}
}

func TestUpdatesFollowTheSchema(t *testing.T) {
	for seed := range uint64(100) {
		var update protocol.Update
		fill(reflect.ValueOf(&update).Elem(), rand.New(rand.NewPCG(seed, 0)))
		stream := new(loop)
		require.NoError(t, Server{stream}.Send(&update))

		var generated rationv1.ServerMessage
		require.NoError(t, stream.RecvMsg(&generated))
		requireMirror(t, reflect.ValueOf(update), reflect.ValueOf(generated.GetUpdate()), "Update")
		require.NoError(t, stream.SendMsg(&generated))
		got, ok, err := (&Client{stream: stream}).Recv()
		require.NoError(t, err)
		require.True(t, ok)
		require.Equal(t, update, got)
	}
}

func TestTheLargestMessagesFitGRPC(t *testing.T) {
	const big = math.MinInt64
	key := protocol.Key{Rule: strings.Repeat("r", 256), Name: strings.Repeat("k", 1024)}
	state := protocol.State{
		Term: big, Serial: math.MaxUint64, Level: big, Progress: math.MaxUint32, Burst: big,
		TurnsAt: big, Drains: big, Hidden: big, HiddenFor: big, Pause: big, InUse: big,
	}
	answer := protocol.Answer{ID: math.MaxUint64, Wait: big, Block: big}
	for range protocol.MaxParts {
		answer.States = append(answer.States, state)
	}
	var answers, levels protocol.Update
	for range protocol.MaxItems {
		answers.Answers = append(answers.Answers, answer)
		levels.Levels = append(levels.Levels, protocol.Level{Key: key, State: state, Counted: big})
	}
	for _, update := range []*protocol.Update{&answers, &levels} {
		stream := new(loop)
		require.NoError(t, Server{stream}.Send(update))
		require.Less(t, len(stream.data), 4<<20)
		_, _, err := (&Client{stream: stream}).Recv()
		require.NoError(t, err)
	}
}

func TestDecodingStopsAtTheItemLimit(t *testing.T) {
	for _, emptyItem := range []string{"\x52\x00", "\x5a\x00", "\x62\x00", "\x6a\x00"} {
		var report protocol.Report
		require.ErrorIs(t, DecodeReport([]byte(strings.Repeat(emptyItem, 1<<20)), &report), ErrMalformed)
		require.LessOrEqual(t, len(report.Records)+len(report.Usages)+len(report.Asks)+len(report.Cancels), protocol.MaxItems+1)
	}
}

// BenchmarkAsks is the whole cost of coding 100 asks and their answers, both ways.
func BenchmarkAsks(b *testing.B) {
	var report protocol.Report
	var update protocol.Update
	for i := range uint64(100) {
		report.Asks = append(report.Asks, protocol.Ask{ID: 1e6 + i, Parts: []protocol.Part{{Key: protocol.Key{Rule: "api", Name: "tenant-123456"}, Cost: 1}}})
		update.Answers = append(update.Answers, protocol.Answer{ID: 1e6 + i, Verdict: protocol.Admitted, States: []protocol.State{{Term: 9, Serial: 1e6, Level: 99, Burst: 100}}})
	}
	stream := new(loop)
	client, server := &Client{stream: stream}, Server{stream}
	b.ReportAllocs()
	for b.Loop() {
		require.NoError(b, client.Send(&report))
		require.NoError(b, server.Recv(func(*protocol.Report) error { return server.Send(&update) }))
		_, _, err := client.Recv()
		require.NoError(b, err)
	}
}

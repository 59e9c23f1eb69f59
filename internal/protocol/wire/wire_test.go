package wire

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	rationv1 "github.com/ration-limiter/ration/proto/ration/v1"
)

// fill gives every field a random value, so that one added to the protocol's
// messages and forgotten here fails the tests.
func fill(v reflect.Value, random *rand.Rand) {
	switch {
	case v.Type() == reflect.TypeFor[protocol.Verdict]():
		v.SetUint(random.Uint64N(uint64(len(rationv1.Verdict_name))))
	case v.Type() == reflect.TypeFor[protocol.Source]():
		v.SetUint(random.Uint64N(uint64(len(rationv1.Source_name))))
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

// requireMirror compares one of the protocol's structs with the generated
// one, field by field of the same name.
func requireMirror(t *testing.T, ours, generated reflect.Value, path string) {
	generated = reflect.Indirect(generated)
	require.True(t, generated.IsValid(), "%s is not in the schema", path)
	switch ours.Kind() {
	case reflect.Struct:
		for field := range generated.Type().Fields() {
			_, found := ours.Type().FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, field.Name) })
			require.True(t, found || !field.IsExported(), "%s.%s is only in the schema", path, field.Name)
		}
		for _, field := range reflect.VisibleFields(ours.Type()) {
			if name := field.Name; name != "Rules" && !field.Anonymous {
				twin := generated.FieldByNameFunc(func(other string) bool { return other[0] < 'a' && strings.EqualFold(name, other) })
				requireMirror(t, ours.FieldByIndex(field.Index), twin, path+"."+name)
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

// loop is a stream that receives what was last sent, through the codec. That
// codes the generated types too, as it does any other service's.
type loop struct{ data []byte }

func (l *loop) SendMsg(message any) error {
	data, err := newCodec().Marshal(message)
	l.data = data.Materialize()
	data.Free()
	return err
}

// RecvMsg spoils the buffer afterwards, as gRPC may by using it again.
func (l *loop) RecvMsg(message any) error {
	buffer := slices.Clone(l.data)
	defer clear(buffer)
	return newCodec().Unmarshal(mem.BufferSlice{mem.SliceBuffer(buffer)}, message)
}

func (l *loop) client() *Client { return &Client{stream: l, matched: true} }

func TestReportsFollowTheSchema(t *testing.T) {
	for seed := range uint64(100) {
		var report protocol.Report
		fill(reflect.ValueOf(&report).Elem(), rand.New(rand.NewPCG(seed, 0)))
		stream := new(loop)
		require.NoError(t, stream.client().Send(&report))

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
		got, ok, err := stream.client().Recv()
		require.NoError(t, err)
		require.True(t, ok)
		require.Equal(t, update, got)
	}
}

func TestTheLargestMessagesFitGRPC(t *testing.T) {
	const big = math.MinInt64
	key := protocol.Key{Rule: strings.Repeat("r", 256), Name: strings.Repeat("k", 1024)}
	state := protocol.State{
		Term: big, Serial: math.MaxUint64, Pause: big, InUse: big,
		Snapshot: tokens.Snapshot{
			Level: big, Progress: math.MaxUint32, Burst: big, TurnsAt: big, Drains: big, Former: big, FormerFor: big, FormerSteady: true,
		},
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
		_, _, err := stream.client().Recv()
		require.NoError(t, err)
	}
}

// floods returns a message for each list that the schema has in field, however
// deep. In each, that list has a million empty entries.
func floods(field protoreflect.FieldDescriptor) map[protoreflect.FullName][]byte {
	found := map[protoreflect.FullName][]byte{}
	if field.Message() == nil {
		return found
	}
	wrap := func(content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, field.Number(), protowire.BytesType), content)
	}
	if field.IsList() {
		found[field.FullName()] = bytes.Repeat(wrap(nil), 1<<20)
	}
	inner := field.Message().Fields()
	for i := range inner.Len() {
		for name, content := range floods(inner.Get(i)) {
			found[name] = wrap(content)
		}
	}
	return found
}

func TestDecodingStopsAtEachListsLimitBeforeItHasSpentMemory(t *testing.T) {
	check := func(message proto.Message, field protoreflect.Name, receive func(*loop) error) {
		lists := floods(message.ProtoReflect().Descriptor().Fields().ByName(field))
		require.NotEmpty(t, lists)
		for name, data := range lists {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			require.ErrorIs(t, receive(&loop{data}), ErrMalformed, name)
			runtime.ReadMemStats(&after)
			require.Less(t, int(after.TotalAlloc-before.TotalAlloc)-len(data), 4<<20, name)
		}
	}
	check(new(rationv1.AgentMessage), "report", func(stream *loop) error {
		return Server{stream}.Recv(func(*protocol.Report) error { return nil })
	})
	check(new(rationv1.ServerMessage), "update", func(stream *loop) error {
		_, _, err := stream.client().Recv()
		return err
	})
}

func TestGreetingsFollowTheSchema(t *testing.T) {
	stream := new(loop)
	sent := Greeting{Hello: protocol.Hello{ID: 7, Name: "pod"}, RulesDigest: 8, Failed: "a:1", Version: Version, Probe: true}
	require.NoError(t, stream.SendMsg(&sent))
	var hello rationv1.AgentMessage
	require.NoError(t, stream.RecvMsg(&hello))
	want := &rationv1.Hello{Id: 7, Name: []byte("pod"), RulesDigest: 8, Failed: []byte("a:1"), Version: Version, Probe: true}
	require.True(t, proto.Equal(want, hello.GetHello()), "%v", &hello)

	got, err := Server{stream}.Greeting()
	require.NoError(t, err)
	require.Equal(t, sent, got)
	var answer rationv1.ServerMessage
	require.NoError(t, stream.RecvMsg(&answer))
	require.EqualValues(t, Version, answer.GetVersion())
}

func TestStoredRecordsKeepTheirEncoding(t *testing.T) {
	const stored = "\x0a\x27" + "\x0a\x06\x0a\x01r\x12\x01k" + "\x12\x19" +
		"\x08\x02\x10\x02\x18\x05\x20\x04\x28\x0a\x30\x0c\x38\x0e\x40\x10\x48\x12\x50\x14\x58\x16" +
		"\xa0\x06\x01" + // a field of some later version
		"\x18\x18\x20\x01"
	var read []protocol.Record
	require.NoError(t, ReadRecords([]byte(stored), func(record protocol.Record) { read = append(read, record) }))
	require.Equal(t, []protocol.Record{{
		Key: protocol.Key{Rule: "r", Name: "k"}, Age: 12, Hashed: true,
		State: protocol.State{
			Term: 1, Serial: 2, Pause: 10, InUse: 11,
			Snapshot: tokens.Snapshot{Level: -3, Progress: 4, Burst: 5, TurnsAt: 6, Drains: 7, Former: 8, FormerFor: 9},
		},
	}}, read)
}

package daemon_test

import (
	"context"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

const (
	tokens = `
use     use   token-of-the-use
read    read  token-of-the-read
admin   admin token-of-the-admin
own     use   token-of-the-own   hu po
other   use   token-of-the-other team/
`
	admitted, noToken, forbidden = "admitted", "no token", "forbidden"
)

var callers = []string{"", "stranger", "use", "read", "admin", "own", "other"}

// endpoint is something to call, and the callers that may.
type endpoint struct {
	allowed string
	call    func(token string) (outcome string)
}

const (
	everyone   = " stranger use read admin own other"
	anyUser    = "use admin own other"
	usersOfIts = "use admin own"
)

// secured is a daemon with TLS and tokens.
type secured struct {
	door
	conn *grpc.ClientConn
}

func startSecured(t *testing.T) secured {
	t.Helper()
	dir := t.TempDir()
	_, err := access.Generate(dir, nil)
	require.NoError(t, err)
	guard, _ := daemontest.Guard(t, access.Flags{TLSCert: filepath.Join(dir, "server.crt"), TLSKey: filepath.Join(dir, "server.key")}, tokens)
	trust, err := credential.TLSFiles{CA: filepath.Join(dir, "ca.crt")}.Config()
	require.NoError(t, err)
	d := start(t, daemon.Config{Guard: guard})
	d.scheme, d.client.Transport = "https://", &http.Transport{TLSClientConfig: trust}
	return secured{d, d.Dial(t, grpc.WithTransportCredentials(credentials.NewTLS(trust)))}
}

func (s secured) overHTTP(method, path, body, tokenHeader, prefix string) func(string) string {
	return func(token string) string {
		header := []string{"X-Forwarded-For", "192.0.2.1"}
		if token != "" {
			header = append(header, tokenHeader, prefix+token)
		}
		switch got := s.send(method, path, body, header...); got.status {
		case 200, 429, 410:
			return admitted
		case 401:
			return noToken
		case 403:
			return forbidden
		default:
			return got.text
		}
	}
}

// overGRPC calls any method as a stream, which is all the same on the wire.
func (s secured) overGRPC(method string, request proto.Message) func(string) string {
	return func(token string) string {
		ctx, cancel := context.WithCancel(s.t.Context())
		defer cancel()
		if token != "" {
			ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
		}
		stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
		require.NoError(s.t, err)
		_ = stream.SendMsg(request) // RecvMsg has the error
		switch err := stream.RecvMsg(&emptypb.Empty{}); status.Code(err) {
		case codes.OK, codes.NotFound:
			return admitted
		case codes.Unauthenticated:
			return noToken
		case codes.PermissionDenied:
			return forbidden
		default:
			return err.Error()
		}
	}
}

func (s secured) endpoints() map[string]endpoint {
	get := func(path string) func(string) string { return s.overHTTP("GET", path, "", "Authorization", "Bearer ") }
	all := map[string]endpoint{
		"healthz":      {everyone, get("/healthz")},
		"readyz":       {everyone, get("/readyz")},
		"openapi":      {everyone, get("/openapi.yaml")},
		"metrics":      {"read admin", get("/metrics")},
		"forward-auth": {usersOfIts, s.overHTTP("GET", "/v1/forward-auth?rule=huge", "", "Ration-Token", "")},
		"all":          {usersOfIts, s.overHTTP("POST", "/v1/check", `{"all": [{"rule": "huge"}]}`, "Authorization", "Bearer ")},
		"health":       {everyone, s.overGRPC("/grpc.health.v1.Health/Check", &emptypb.Empty{})},
		"batch":        {anyUser, s.overGRPC(daemonv1.DaemonService_Batch_FullMethodName, &emptypb.Empty{})},
		"reflection":   {anyUser, s.overGRPC("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", listServices())},
		"envoy": {usersOfIts, s.overGRPC(ratelimitv3.RateLimitService_ShouldRateLimit_FullMethodName, &ratelimitv3.RateLimitRequest{
			Domain: "shop", Descriptors: []*commonv3.RateLimitDescriptor{{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "user", Value: "a"}}}},
		})},
	}
	for _, method := range unaryMethods() {
		verb, allowed, body := strings.ToLower(string(method.Name())), usersOfIts, `{"rule": "huge"}`
		switch verb {
		case "acquire":
			body = `{"rule": "pool"}`
		case "pause":
			body = `{"rule": "huge", "key": "paused", "duration_ms": 1}`
		case "settle":
			allowed, body = anyUser, `{"id": "x", "cost": 1}`
		case "renew", "release":
			allowed, body = anyUser, `{"id": "x"}`
		}
		request := dynamicpb.NewMessage(method.Input())
		require.NoError(s.t, protojson.Unmarshal([]byte(body), request))
		all["HTTP "+verb] = endpoint{allowed, s.overHTTP("POST", "/v1/"+verb, body, "Authorization", "Bearer ")}
		all["gRPC "+verb] = endpoint{allowed, s.overGRPC("/ration.daemon.v1.DaemonService/"+string(method.Name()), request)}
	}
	return all
}

func TestEveryEndpointWithEveryRoleAndNone(t *testing.T) {
	all := startSecured(t).endpoints()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		for _, caller := range callers {
			want, token := forbidden, "token-of-the-"+caller
			if caller == "" {
				token = ""
			}
			if slices.Contains(strings.Split(all[name].allowed, " "), caller) {
				want = admitted
			} else if caller == "" || caller == "stranger" {
				want = noToken
			}
			assert.Equal(t, want, all[name].call(token), "%s as %q", name, caller)
		}
	}
}

func TestAConfinedTokenReachesNothingOfAnotherRule(t *testing.T) {
	s := startSecured(t)
	as := func(caller, verb, body string) reply {
		return s.post(verb, body, "Authorization", "Bearer token-of-the-"+caller)
	}
	permit := as("own", "acquire", `{"rule": "pool"}`).fields.ID
	assert.Equal(t, 410, as("other", "renew", withID(permit, "")).status)
	as("other", "release", withID(permit, ""))
	assert.Equal(t, 429, as("own", "acquire", `{"rule": "pool"}`).status, "the permit is still held")

	reservation := as("own", "reserve", `{"rule": "huge"}`).fields.ID
	assert.Equal(t, 410, as("other", "settle", withID(reservation, `, "cost": 0`)).status)
	assert.Equal(t, 403, as("own", "check", `{"all": [{"rule": "huge"}, {"rule": "api"}]}`).status)
	assert.Equal(t, 403, as("own", "check", `{"rule": "no-such-rule"}`).status)
}

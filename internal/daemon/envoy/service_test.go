package envoy_test

import (
	"context"
	"math"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/daemon/envoy"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
)

const (
	ok   = ratelimitv3.RateLimitResponse_OK
	over = ratelimitv3.RateLimitResponse_OVER_LIMIT

	testRules = `
rules:
  - {name: group, limit: 10/day, envoy: {domain: shop, descriptor: [{key: group}]}}
  - {name: route, limit: 3/day, envoy: {domain: shop, descriptor: [{key: route}]}}
  - {name: closed, limit: 0/s, envoy: {domain: shop, descriptor: [{key: route, value: admin}]}}
  - {name: free, limit: unlimited, envoy: {domain: shop, descriptor: [{key: route, value: health}]}}
  - {name: trial, limit: 1/day, shadow: true, envoy: {domain: shop, descriptor: [{key: trial}]}}
  - {name: bytes, limit: 10000000000/15min, envoy: {domain: shop, descriptor: [{key: bytes}]}}
  - {name: plan, quota: 5/month, envoy: {domain: shop, descriptor: [{key: plan}]}}
`
)

// proxy stands in for Envoy, with its generated client.
type proxy struct {
	t      *testing.T
	client ratelimitv3.RateLimitServiceClient
}

func start(t *testing.T, config daemon.Config) proxy {
	t.Helper()
	if config.Agent == nil {
		config.Agent = agenttest.Local(t, testRules)
	}
	return proxy{t, ratelimitv3.NewRateLimitServiceClient(daemontest.Start(t, config).Dial(t))}
}

func entry(key, value string) *commonv3.RateLimitDescriptor {
	return &commonv3.RateLimitDescriptor{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: key, Value: value}}}
}

func costing(hits uint64, descriptor *commonv3.RateLimitDescriptor) *commonv3.RateLimitDescriptor {
	descriptor.HitsAddend = wrapperspb.UInt64(hits)
	return descriptor
}

func (p proxy) send(hits uint32, descriptors ...*commonv3.RateLimitDescriptor) (*ratelimitv3.RateLimitResponse, error) {
	ctx, cancel := context.WithTimeout(p.t.Context(), 10*time.Second)
	defer cancel()
	return p.client.ShouldRateLimit(ctx, &ratelimitv3.RateLimitRequest{Domain: "shop", HitsAddend: hits, Descriptors: descriptors})
}

func (p proxy) expect(overall ratelimitv3.RateLimitResponse_Code, descriptors ...*commonv3.RateLimitDescriptor) []*ratelimitv3.RateLimitResponse_DescriptorStatus {
	p.t.Helper()
	response, err := p.send(0, descriptors...)
	require.NoError(p.t, err)
	require.Equal(p.t, overall, response.GetOverallCode(), response)
	require.Len(p.t, response.GetStatuses(), len(descriptors))
	return response.GetStatuses()
}

func TestEachDescriptorGetsItsStatusAndARefusalCostsNothing(t *testing.T) {
	p := start(t, daemon.Config{})
	request := []*commonv3.RateLimitDescriptor{entry("unmatched", "x"), entry("group", "g"), entry("route", "r")}
	for range 3 {
		p.expect(ok, request...)
	}
	p.expect(over, request...)
	statuses := p.expect(over, request...)
	assert.Equal(t, ok, statuses[0].GetCode())
	assert.Nil(t, statuses[0].GetCurrentLimit())
	assert.Equal(t, ok, statuses[1].GetCode())
	assert.EqualValues(t, 7, statuses[1].GetLimitRemaining())
	assert.Equal(t, over, statuses[2].GetCode())
	assert.InDelta(t, 8*3600, statuses[2].GetDurationUntilReset().GetSeconds(), 60)

	statuses = p.expect(over, entry("route", "fresh"), entry("route", "r"))
	assert.Equal(t, ok, statuses[0].GetCode(), "another key of the rule that refused")
	assert.Equal(t, over, statuses[1].GetCode())
}

func TestHitsAddends(t *testing.T) {
	p := start(t, daemon.Config{})
	response, err := p.send(4, entry("group", "g"), costing(2, entry("route", "r")))
	require.NoError(t, err)
	assert.EqualValues(t, 6, response.GetStatuses()[0].GetLimitRemaining())
	assert.EqualValues(t, 1, response.GetStatuses()[1].GetLimitRemaining())

	look := costing(0, entry("route", "r"))
	assert.EqualValues(t, 1, p.expect(ok, look)[0].GetLimitRemaining())
	p.expect(ok, entry("route", "r"))
	p.expect(over, look)

	refund := costing(2, entry("route", "r"))
	refund.IsNegativeHits = true
	p.expect(ok, refund)
	assert.EqualValues(t, 2, p.expect(ok, look)[0].GetLimitRemaining())
}

func TestWhatCanNeverFitIsOverTheLimitAndNoError(t *testing.T) {
	p := start(t, daemon.Config{})
	p.expect(over, entry("group", "g"), entry("route", "admin"))
	p.expect(over, costing(math.MaxUint64, entry("group", "g")))
	assert.EqualValues(t, 9, p.expect(ok, entry("group", "g"))[0].GetLimitRemaining())
}

func TestShadowAndUnlimitedRulesAdmit(t *testing.T) {
	p := start(t, daemon.Config{})
	for hits := range uint64(4) {
		statuses := p.expect(ok, entry("trial", "t"), costing(hits, entry("trial", "u")), entry("route", "health"))
		assert.EqualValues(t, uint32(math.MaxUint32), statuses[2].GetLimitRemaining())
	}
}

func TestLimitsAreReportedInEnvoysUnitsAndSaturate(t *testing.T) {
	statuses := start(t, daemon.Config{}).expect(ok, entry("bytes", "b"), entry("plan", "p"), entry("group", "g"))
	assert.EqualValues(t, uint32(math.MaxUint32), statuses[0].GetLimitRemaining())
	assert.EqualValues(t, uint32(math.MaxUint32), statuses[0].GetCurrentLimit().GetRequestsPerUnit())
	assert.Equal(t, ratelimitv3.RateLimitResponse_RateLimit_MINUTE, statuses[0].GetCurrentLimit().GetUnit())
	assert.EqualValues(t, 15, statuses[0].GetCurrentLimit().GetUnitMultiplier().GetValue())
	assert.Equal(t, ratelimitv3.RateLimitResponse_RateLimit_MONTH, statuses[1].GetCurrentLimit().GetUnit())
	assert.EqualValues(t, 5, statuses[1].GetCurrentLimit().GetRequestsPerUnit())
	assert.Equal(t, ratelimitv3.RateLimitResponse_RateLimit_DAY, statuses[2].GetCurrentLimit().GetUnit())
	assert.Equal(t, "group", statuses[2].GetCurrentLimit().GetName())
}

func TestADescriptorMayCarryItsOwnLimit(t *testing.T) {
	p := start(t, daemon.Config{})
	own := entry("group", "g")
	own.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 1, Unit: typev3.RateLimitUnit_HOUR, UnitMultiplier: wrapperspb.UInt32(2)}
	p.expect(ok, own)
	assert.InDelta(t, 2*3600, p.expect(over, own)[0].GetDurationUntilReset().GetSeconds(), 60)
}

func TestChargeRefusedCountsCostsReportedAfterwards(t *testing.T) {
	p := start(t, daemon.Config{Envoy: envoy.Options{ChargeRefused: true}})
	p.expect(ok, costing(6, entry("group", "g")))
	p.expect(over, costing(6, entry("group", "g")))
	p.expect(over, costing(0, entry("group", "g")))
}

func TestErrorsAreLeftToEnvoysFailureMode(t *testing.T) {
	_, err := start(t, daemon.Config{Agent: agenttest.NotReady(t)}).send(0, entry("group", "g"))
	assert.Equal(t, codes.Unavailable, status.Code(err))
	_, err = start(t, daemon.Config{}).send(0)
	assert.Equal(t, codes.InvalidArgument, status.Code(err))
}

func TestOnlyADescriptorCarriesALimit(t *testing.T) {
	host := agenttest.Local(t, testRules)
	p := start(t, daemon.Config{Agent: host})
	carrying := entry("group", "alice")
	carrying.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 5000, Unit: typev3.RateLimitUnit_DAY}
	assert.EqualValues(t, 4999, p.expect(ok, carrying)[0].GetLimitRemaining())

	const key = "@5000/day|alice"
	text, err := host.Limiter("group").Allow(t.Context(), key)
	require.NoError(t, err)
	assert.EqualValues(t, 9, text.Remaining)

	stored, err := verbs.Behind(host).WithStoredKeys().Limiter("group").Peek(t.Context(), key)
	require.NoError(t, err)
	assert.EqualValues(t, 4999, stored.Remaining, "usage in etcd is kept under this spelling")
}

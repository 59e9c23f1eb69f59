package envoy

import (
	"context"
	"fmt"
	"math"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/edge"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

const (
	maxDescriptors = 256
	day            = 24 * time.Hour
	// longestPeriodMicros is the longest period that a rule can have.
	longestPeriodMicros = 1000 * int64(365*day/time.Microsecond)
)

// unit is one of Envoy's units of time, as each side names it.
type unit struct {
	length   time.Duration
	asked    typev3.RateLimitUnit
	answered ratelimitv3.RateLimitResponse_RateLimit_Unit
	calendar rules.CalendarUnit
}

// units runs from the longest to the shortest. A request cannot name a week.
var units = []unit{
	{365 * day, typev3.RateLimitUnit_YEAR, ratelimitv3.RateLimitResponse_RateLimit_YEAR, 0},
	{30 * day, typev3.RateLimitUnit_MONTH, ratelimitv3.RateLimitResponse_RateLimit_MONTH, rules.Month},
	{7 * day, typev3.RateLimitUnit_UNKNOWN, ratelimitv3.RateLimitResponse_RateLimit_WEEK, rules.Week},
	{day, typev3.RateLimitUnit_DAY, ratelimitv3.RateLimitResponse_RateLimit_DAY, rules.Day},
	{time.Hour, typev3.RateLimitUnit_HOUR, ratelimitv3.RateLimitResponse_RateLimit_HOUR, rules.Hour},
	{time.Minute, typev3.RateLimitUnit_MINUTE, ratelimitv3.RateLimitResponse_RateLimit_MINUTE, 0},
	{time.Second, typev3.RateLimitUnit_SECOND, ratelimitv3.RateLimitResponse_RateLimit_SECOND, 0},
}

// hit is a descriptor that a limit applies to.
type hit struct {
	ration.Check
	refund int64
	// ownCost says that the descriptor named its cost itself.
	ownCost bool
	rule    *rules.Rule
	burst   int64
	// status is the descriptor's place in the response.
	status *ratelimitv3.RateLimitResponse_DescriptorStatus
}

func (h hit) neverFits() bool { return h.Cost > h.burst }

func (h hit) refused() bool { return h.status.GetCode() == ratelimitv3.RateLimitResponse_OVER_LIMIT }

// refuse does nothing under a shadow rule.
func (h hit) refuse(retryAfter time.Duration) {
	if h.rule.Shadow {
		return
	}
	h.status.Code = ratelimitv3.RateLimitResponse_OVER_LIMIT
	if retryAfter > 0 && retryAfter != edge.Never {
		// Envoy's headers show only the whole seconds.
		h.status.DurationUntilReset = &durationpb.Duration{Seconds: edge.RoundUp(retryAfter, time.Second)}
	}
}

// match finds a request's hits, and a response in which everything is OK.
func match(ctx context.Context, set *rules.Set, request *ratelimitv3.RateLimitRequest) ([]hit, *ratelimitv3.RateLimitResponse, error) {
	asked := request.GetDescriptors()
	if request.GetDomain() == "" || len(asked) == 0 || len(asked) > maxDescriptors {
		return nil, nil, fmt.Errorf("%w: a request needs a domain and 1 to %d descriptors", ration.ErrInvalid, maxDescriptors)
	}
	descriptors := make([]ruleset.Descriptor, len(asked))
	for i, descriptor := range asked {
		descriptors[i] = convert(descriptor)
	}
	caller := access.From(ctx)
	hits := make([]hit, 0, len(asked))
	response := &ratelimitv3.RateLimitResponse{OverallCode: ratelimitv3.RateLimitResponse_OK}
	for i, found := range ruleset.MatchDescriptors(set, request.GetDomain(), descriptors) {
		status := &ratelimitv3.RateLimitResponse_DescriptorStatus{Code: ratelimitv3.RateLimitResponse_OK}
		response.Statuses = append(response.Statuses, status)
		if found.Rule == nil {
			continue
		}
		if !caller.Sees(found.Rule.Name) {
			return nil, nil, fmt.Errorf("%w: the token does not cover the rule of descriptor %d", ration.ErrForbidden, i)
		}
		limit := found.Rule.Match(found.Key).Limit
		if limit.Kind == rules.Unlimited {
			status.LimitRemaining = math.MaxUint32
			continue
		}
		status.CurrentLimit = describe(found.Rule.Name, limit)
		h := hit{Check: ration.Check{Rule: found.Rule.Name, Key: found.Key}, rule: found.Rule, burst: limit.Burst, status: status}
		h.price(request, asked[i])
		hits = append(hits, h)
	}
	return hits, response, nil
}

// price follows Envoy: a request's 0 means 1, but a descriptor's means a look.
func (h *hit) price(request *ratelimitv3.RateLimitRequest, descriptor *commonv3.RateLimitDescriptor) {
	h.Cost = int64(max(request.GetHitsAddend(), 1))
	if own := descriptor.GetHitsAddend(); own != nil {
		h.Cost, h.ownCost = int64(min(own.GetValue(), rules.MaxTokens)), true
	}
	if descriptor.GetIsNegativeHits() {
		h.Cost, h.refund = 0, h.Cost
	}
}

func convert(descriptor *commonv3.RateLimitDescriptor) ruleset.Descriptor {
	converted := ruleset.Descriptor{Entries: make([]ruleset.Entry, len(descriptor.GetEntries()))}
	for i, entry := range descriptor.GetEntries() {
		converted.Entries[i] = ruleset.Entry{Key: entry.GetKey(), Value: entry.GetValue()}
	}
	own := descriptor.GetLimit()
	if own.GetUnit() == typev3.RateLimitUnit_UNKNOWN {
		return converted
	}
	for _, u := range units {
		if u.asked == own.GetUnit() {
			micros := u.length.Microseconds()
			count := min(int64(max(own.GetUnitMultiplier().GetValue(), 1)), longestPeriodMicros/micros)
			converted.Limit = rules.Rate{Tokens: int64(own.GetRequestsPerUnit()), Micros: micros * count}
		}
	}
	return converted
}

// describe states a limit in the longest unit that divides its period.
func describe(name string, limit *rules.Limit) *ratelimitv3.RateLimitResponse_RateLimit {
	described := &ratelimitv3.RateLimitResponse_RateLimit{Name: name}
	tokens, seconds := limit.Burst, int64(0)
	if limit.Kind != rules.Quota {
		tokens, seconds = edge.InWholeSeconds(limit.Rate)
	}
	described.RequestsPerUnit = saturate(tokens)
	for _, u := range units {
		length := int64(u.length / time.Second)
		if seconds > 0 && seconds%length == 0 || seconds == 0 && u.calendar == limit.Calendar.Unit {
			described.Unit = u.answered
			if seconds > length {
				described.UnitMultiplier = wrapperspb.UInt32(saturate(seconds / length))
			}
			break
		}
	}
	return described
}

func saturate(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }

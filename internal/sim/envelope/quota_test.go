package envelope_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/rules"
)

func TestQuotaJudgesEachPeriodByItself(t *testing.T) {
	set, err := rules.Parse([]byte("rules: [{name: plan, quota: 10/day}]"))
	require.NoError(t, err)
	limit, minuteToMidnight := set.Get("plan").Limit, time.Date(2030, time.March, 5, 23, 59, 0, 0, time.UTC)
	admissions := []envelope.Admission{
		{Call: 0, Return: time.Second, Cost: 10},
		{Call: time.Minute, Return: time.Minute, Cost: 10},
	}
	require.False(t, envelope.Quota(admissions, limit, minuteToMidnight).Over())

	admissions = append(admissions, envelope.Admission{Call: time.Hour, Return: time.Hour, Cost: 2})
	want := envelope.Span{From: time.Minute, To: time.Hour, Cost: 12, Excess: 2}
	require.Equal(t, want, envelope.Quota(admissions, limit, minuteToMidnight))
}

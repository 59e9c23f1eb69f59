package rules_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/rules"
)

func TestCalendarEnd(t *testing.T) {
	for _, c := range []struct {
		why      string
		unit     rules.CalendarUnit
		zone     string
		at, want string
	}{
		{"a period holds its start", rules.Day, "", "2027-01-02T00:00:00Z", "2027-01-03T00:00:00Z"},
		{"Sunday ends the week", rules.Week, "", "2027-01-03T23:59:59.5Z", "2027-01-04T00:00:00Z"},
		{"Monday starts it", rules.Week, "", "2027-01-04T00:00:00Z", "2027-01-11T00:00:00Z"},
		{"a long month before a short one", rules.Month, "", "2028-01-31T12:00:00Z", "2028-02-01T00:00:00Z"},
		{"a leap year's last day", rules.Month, "Europe/Berlin", "2040-12-31T12:00:00+01:00", "2041-01-01T00:00:00+01:00"},
		{"a day of 23 hours", rules.Day, "Europe/Berlin", "2026-03-29T00:00:00+01:00", "2026-03-30T00:00:00+02:00"},
		{"a day of 25 hours", rules.Day, "Europe/Berlin", "2026-10-25T00:00:00+02:00", "2026-10-26T00:00:00+01:00"},
		{"a repeated hour", rules.Hour, "Europe/Berlin", "2026-10-25T02:30:00+02:00", "2026-10-25T02:00:00+01:00"},
		{"a zone off the hour", rules.Hour, "Asia/Kathmandu", "2026-05-01T10:59:00+05:45", "2026-05-01T11:00:00+05:45"},
		{"midnight is skipped", rules.Day, "America/Sao_Paulo", "2018-11-03T23:30:00-03:00", "2018-11-04T01:00:00-02:00"},
		{"midnight is put back", rules.Day, "America/Sao_Paulo", "2018-02-17T12:00:00-02:00", "2018-02-18T00:00:00-03:00"},
		{"midnight comes twice", rules.Day, "America/Havana", "2023-11-04T12:00:00-04:00", "2023-11-05T00:00:00-04:00"},
		{"a whole day is skipped", rules.Day, "Pacific/Apia", "2011-12-29T12:00:00-10:00", "2011-12-31T00:00:00+14:00"},
	} {
		at, err := time.Parse(time.RFC3339, c.at)
		require.NoError(t, err)
		assert.Equal(t, c.want, rules.Calendar{Unit: c.unit, Zone: c.zone}.End(at).Format(time.RFC3339), c.why)
	}
}

func TestPeriodsTileTime(t *testing.T) {
	zones := []string{"", "Europe/Berlin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Pacific/Chatham"}
	rapid.Check(t, func(t *rapid.T) {
		calendar := rules.Calendar{
			Unit: rapid.SampledFrom([]rules.CalendarUnit{rules.Day, rules.Week, rules.Month}).Draw(t, "unit"),
			Zone: rapid.SampledFrom(zones).Draw(t, "zone"),
		}
		start := calendar.End(time.Unix(rapid.Int64Range(1.6e9, 4e9).Draw(t, "time"), 0))
		for range 400 {
			end := calendar.End(start)
			last := end.Add(-time.Nanosecond)
			if end.Sub(start) < 23*time.Hour || !calendar.End(last).Equal(end) || last.Day() == end.Day() {
				t.Fatalf("%s to %s is not a period", start, end)
			}
			start = end
		}
	})
}

package rules

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Periods, in microseconds.
const (
	millisecond = 1000
	second      = 1000 * millisecond
	minute      = 60 * second
	hour        = 60 * minute
	day         = 24 * hour
	week        = 7 * day
	month       = 30 * day
	year        = 365 * day
	maxPeriod   = 1000 * year
)

const numberSyntax = `\d[\d_]{0,30}(?:\.\d{1,18})?|\.\d{1,18}`

var (
	rateSyntax = regexp.MustCompile(
		`(?i)^(` + numberSyntax + `)(?:\s*/\s*|\s+per\s+)(` + numberSyntax + `)?\s*(\pL+)$`)
	// 1.000 is one to some people and a thousand to others.
	groupedNumber = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
)

// ParseLimit reads what a rule's limit field takes, such as "100/min",
// "20 per 15 minutes" or "unlimited", and gives it the default burst.
func ParseLimit(text string) (Limit, error) {
	if strings.EqualFold(strings.TrimSpace(text), unlimitedText) {
		return Limit{Kind: Unlimited}, nil
	}
	count, period, err := splitRate(text)
	if err != nil {
		return Limit{}, err
	}
	// A fractional count becomes a whole one over a longer period: 2.5/s is 5/2s.
	tokens := count.Num()
	micros := new(big.Rat).Mul(period, new(big.Rat).SetInt(count.Denom()))
	switch {
	case !micros.IsInt():
		return Limit{}, fmt.Errorf("%s: the period is not a whole number of microseconds", quote(text))
	case micros.Num().Cmp(big.NewInt(maxPeriod)) > 0:
		return Limit{}, fmt.Errorf("%s: the period, once the count is made whole, is longer than 1000 years", quote(text))
	case tokens.Cmp(big.NewInt(MaxTokens)) > 0:
		return Limit{}, fmt.Errorf("%s: the count is above %d", quote(text), int64(MaxTokens))
	case new(big.Rat).Quo(count, period).Cmp(big.NewRat(MaxPerSecond, second)) > 0:
		return Limit{}, fmt.Errorf("%s is faster than %d/s: write unlimited", quote(text), int64(MaxPerSecond))
	}
	return Limit{
		Rate:  Rate{Tokens: tokens.Int64(), Micros: micros.Num().Int64()},
		Burst: max(tokens.Int64()/count.Denom().Int64(), min(tokens.Int64(), 1)),
	}, nil
}

// splitRate returns the count of a rate and its period in microseconds.
func splitRate(text string) (count, period *big.Rat, err error) {
	parts := rateSyntax.FindStringSubmatch(strings.Join(strings.Fields(text), " "))
	if parts == nil {
		return nil, nil, fmt.Errorf("%s is not a count per period: write it like 100/min, 1_000/s, 0.5/s or 20/15min", quote(text))
	}
	unit, err := parseUnit(parts[3])
	if err != nil {
		return nil, nil, err
	}
	if count, err = parseNumber(parts[1]); err != nil {
		return nil, nil, err
	}
	period = big.NewRat(unit, 1)
	if parts[2] != "" {
		units, err := parseNumber(parts[2])
		if err != nil {
			return nil, nil, err
		}
		period.Mul(period, units)
	}
	if period.Sign() == 0 {
		return nil, nil, fmt.Errorf("%s: the period is zero", quote(text))
	}
	return count, period, nil
}

func parseNumber(text string) (*big.Rat, error) {
	if groupedNumber.MatchString(text) {
		return nil, fmt.Errorf("%s is ambiguous: write %s for thousands, or %s0 for a fraction",
			text, strings.ReplaceAll(text, ".", "_"), text)
	}
	number, ok := new(big.Rat).SetString(strings.ReplaceAll(text, "_", ""))
	if !ok {
		return nil, fmt.Errorf("%s is not a number", quote(text))
	}
	return number, nil
}

func parseUnit(text string) (int64, error) {
	if text == "M" {
		return 0, errors.New(`the unit "M" is ambiguous: write min or month`)
	}
	switch strings.ToLower(text) {
	case "us", "µs", "microsecond", "microseconds":
		return 1, nil
	case "ms", "millisecond", "milliseconds":
		return millisecond, nil
	case "s", "sec", "secs", "second", "seconds":
		return second, nil
	case "m", "min", "mins", "minute", "minutes":
		return minute, nil
	case "h", "hr", "hrs", "hour", "hours":
		return hour, nil
	case "d", "day", "days":
		return day, nil
	case "w", "wk", "week", "weeks":
		return week, nil
	case "mo", "month", "months":
		return month, nil
	case "y", "yr", "year", "years":
		return year, nil
	}
	return 0, fmt.Errorf("unknown unit %s: use ms, s, min, hour, day, week, month or year", quote(text))
}

// parseQuota reads a count per calendar unit, such as 1000/month.
func parseQuota(text string) (Limit, error) {
	count, period, err := splitRate(text)
	if err != nil {
		return Limit{}, err
	}
	if !count.IsInt() || count.Num().Cmp(big.NewInt(MaxTokens)) > 0 {
		return Limit{}, fmt.Errorf("%s: the count must be a whole number up to %d", quote(text), int64(MaxTokens))
	}
	// 30 days are not a calendar month, nor 24 hours a calendar day.
	multiple := strings.ContainsAny(strings.TrimLeft(strings.TrimSpace(text), "0123456789_."), "023456789")
	for unit, micros := range []int64{Hour: hour, Day: day, Week: week, Month: month} {
		if !multiple && period.Cmp(big.NewRat(micros, 1)) == 0 {
			return Limit{Kind: Quota, Burst: count.Num().Int64(), Calendar: Calendar{Unit: CalendarUnit(unit)}}, nil
		}
	}
	return Limit{}, fmt.Errorf("%s: a quota is per hour, day, week or month; for other periods use limit", quote(text))
}

// String writes the rate as ParseLimit reads it.
func (r Rate) String() string {
	units := [...]struct {
		micros int64
		name   string
	}{{year, "year"}, {week, "week"}, {day, "day"}, {hour, "hour"}, {minute, "min"}, {second, "s"}, {millisecond, "ms"}}
	count, name := r.Micros, "us"
	for _, unit := range units {
		if r.Micros%unit.micros == 0 {
			count, name = r.Micros/unit.micros, unit.name
			break
		}
	}
	if count != 1 {
		name = strconv.FormatInt(count, 10) + name
	}
	return strconv.FormatInt(r.Tokens, 10) + "/" + name
}

// PerSecond is the rate as a float, for display.
func (r Rate) PerSecond() float64 {
	return float64(r.Tokens) * second / float64(max(r.Micros, 1))
}

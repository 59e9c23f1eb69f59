package rules

import (
	"fmt"
	"strconv"
	"strings"
)

const unlimitedText = "unlimited"

// Mode says whether an agent without a token asks before it admits.
type Mode uint8

const (
	// Exact never admits beyond the limit.
	Exact Mode = iota
	// Optimistic never asks; overshoot becomes debt.
	Optimistic
)

// OnOutage says what an agent does while no leader is reachable.
type OnOutage uint8

const (
	// Local keeps to this host's part of the limit.
	Local OnOutage = iota
	// Allow admits everything.
	Allow
	// Deny spends only what is validly held.
	Deny
)

func (k Kind) String() string {
	return nameOf(k, "bucket", "strict", "quota", "concurrency", unlimitedText)
}

func (m Mode) String() string { return nameOf(m, "exact", "optimistic") }

func (o OnOutage) String() string { return nameOf(o, "local", "allow", "deny") }

// String describes the limit to a person.
func (l Limit) String() string {
	switch l.Kind {
	case Bucket:
		if l.Burst != l.Rate.Tokens {
			return fmt.Sprintf("%s, burst %d", l.Rate, l.Burst)
		}
		return l.Rate.String()
	case Strict:
		return l.Rate.String() + ", strict"
	case Quota:
		return fmt.Sprintf("quota %d/%s", l.Burst, l.Calendar)
	case Concurrency:
		if l.TargetLatency > 0 {
			return fmt.Sprintf("concurrency %d, target latency %s", l.Burst, l.TargetLatency)
		}
		return fmt.Sprintf("concurrency %d", l.Burst)
	default:
		return l.Kind.String()
	}
}

func nameOf[T ~uint8](value T, names ...string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return strconv.Itoa(int(value))
}

// choose returns the choice that text names, or the fallback for no text.
func choose[T fmt.Stringer](text string, fallback T, choices ...T) (T, error) {
	if text == "" {
		return fallback, nil
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		if names[i] = choice.String(); strings.EqualFold(strings.TrimSpace(text), names[i]) {
			return choice, nil
		}
	}
	return fallback, fmt.Errorf("%s is not one of %s", quote(text), strings.Join(names, ", "))
}

// quote makes a user's text safe and short enough for a message.
func quote(text string) string {
	const longest = 80
	if len(text) > longest {
		return strconv.Quote(strings.ToValidUTF8(text[:longest], "")) + "…"
	}
	return strconv.Quote(text)
}

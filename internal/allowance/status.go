package allowance

import "github.com/ration-limiter/ration/rules"

// State says that a rule has allowances, or why it has none. Metrics and the admin API show its text.
type State string

// Granted means that some subscriber has an allowance.
const Granted State = "granted"

// These follow from the rule alone.
const (
	Strict      State = "strict"
	Quota       State = "quota"
	Concurrency State = "concurrency"
	Unlimited   State = "unlimited"
	Optimistic  State = "optimistic"
	// SmallBurst is a burst that is never split, or of which Ceiling leaves less than a token.
	SmallBurst State = "small_burst"
)

// These pass.
const (
	NoSubscribers State = "no_subscribers"
	// TooManyHosts means that an even part of the ceiling is less than a call.
	TooManyHosts State = "too_many_hosts"
	// Withheld means that it is so only until what dead subscribers held has refilled.
	Withheld State = "withheld"
	// Resting follows allowances that cost too many notices, or a key that there was no room to close.
	Resting State = "resting"
	// NoRoom means that some of the rule's keys share hashed buckets.
	NoRoom State = "no_room"
	Edited State = "edited"
	// Unconfirmed means that the leader cannot reach etcd.
	Unconfirmed State = "unconfirmed"
	// Starting covers a recovery, the search for low keys, and the return of earlier allowances.
	Starting State = "starting"
)

// RuledOut returns why a rule can have no allowances, if it cannot.
func RuledOut(rule *rules.Rule) (why State, ruledOut bool) {
	switch kind := rule.Limit.Kind; {
	case Ceiling(rule) > 0:
		return "", false
	case kind == rules.Strict:
		return Strict, true
	case kind == rules.Quota:
		return Quota, true
	case kind == rules.Concurrency:
		return Concurrency, true
	case kind == rules.Unlimited:
		return Unlimited, true
	case rule.Mode == rules.Optimistic:
		return Optimistic, true
	}
	return SmallBurst, true
}

// Status describes a book.
type Status struct {
	// Subscribers want an allowance for Callers processes, whose largest usual cost is Cost.
	Subscribers   int
	Callers, Cost int64
	// Served of them have one, of from Smallest to Largest tokens.
	Served            int
	Smallest, Largest int64
	ClosedKeys        int
}

// Status returns the book's status.
func (b *Book) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	status := Status{ClosedKeys: len(b.closed)}
	status.Callers, status.Cost = b.wanted()
	for _, s := range b.list {
		if s.callers == 0 || !s.link.Reachable() {
			continue
		}
		status.Subscribers++
		if s.granted == 0 {
			continue
		}
		if status.Served == 0 || s.granted < status.Smallest {
			status.Smallest = s.granted
		}
		status.Largest = max(status.Largest, s.granted)
		status.Served++
	}
	return status
}

// Fits reports whether room has a call for each caller.
func (s *Status) Fits(room int64) bool { return room/max(s.Callers, 1) >= s.Cost }

package tokens

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// steady is the kind of a bucket rule: tokens come back at a steady rate.
//
// News of spending and of refunds comes late. With a history, the count becomes
// what it would be had the news come on time. Without one, it errs low.
type steady struct {
	count Bucket
	// fullAt is when the count was last full, and chargedAt when it last fell.
	fullAt, chargedAt time.Duration
	history           *history
}

// history is what late news needs of the past.
type history struct {
	waste waste
	peaks peaks
}

// remember starts a history. For the time before, it takes all refill up to when
// the count was last full to have been wasted. That is generous only to
// overdrafts: shares are lent, and so spent, only once there is a history.
func (s *steady) remember() *history {
	if s.history == nil {
		s.history = &history{}
		s.history.waste.add(LongAgo, s.fullAt)
		s.history.peaks.add(s.chargedAt, 0)
	}
	return s.history
}

func (s *steady) level() int64 { return s.count.Level }

func (s *steady) advance(at Moment, limit *rules.Limit) {
	before := s.count
	s.count.Advance(at.Now, limit.Rate, limit.Burst)
	if s.count.Level < limit.Burst {
		return
	}
	s.fullAt = s.count.at
	if s.history != nil {
		filledAt := Add(before.at, before.Until(limit.Burst, limit.Rate))
		s.history.waste.add(filledAt, s.fullAt)
	}
}

func (s *steady) charge(limit *rules.Limit, amount int64, when time.Duration, floor int64) int64 {
	var wasted time.Duration
	if when < s.count.at && limit.Rate.Tokens > 0 {
		// On time, the charge would have made room for refill that was wasted after it.
		needed := TimeFor(limit.Rate, amount)
		wasted = s.remember().waste.take(when, needed)
		if wasted == needed {
			return 0
		}
	}
	s.notePeak(limit)
	s.count.Level -= amount
	if wasted > 0 {
		s.count.gain(wasted.Microseconds(), limit.Rate)
	}
	return s.keepAbove(floor)
}

// notePeak comes before the count falls.
func (s *steady) notePeak(limit *rules.Limit) {
	s.chargedAt = s.count.at
	if s.history != nil {
		s.history.peaks.add(s.count.at, limit.Burst-s.count.Ceiling())
	}
}

func (s *steady) keepAbove(floor int64) (leftOut int64) {
	leftOut = max(floor-s.count.Level, 0)
	s.count.Raise(floor)
	return leftOut
}

// refund may give back no more than the count has lacked at every moment since
// the tokens were spent, or the bucket would have overflowed. The peaks say how
// little it lacked. They can be passed over up to any moment, at the price of
// the refill until then, since the tokens themselves were lacking at first.
//
// At 1/s with a burst of 10, let 8 be spent at 0 s and 6 more at 5 s, when the
// count is 7 and so lacks 3. A refund of all 8 then brings back only those 3.
func (s *steady) refund(_ Moment, limit *rules.Limit, amount int64, when time.Duration) {
	peaks := &s.remember().peaks
	when = s.firstSpending(limit, when)
	best := s.count
	try := func(from time.Duration, lacked int64) {
		raised := s.count
		raised.Level += amount
		raised.lose(from.Microseconds()-when.Microseconds(), limit.Rate)
		most := s.count
		most.Level += lacked
		if most.Below(&raised) {
			raised = most
		}
		if best.Below(&raised) {
			best = raised
		}
	}
	from := when
	for _, peak := range *peaks {
		if peak.at >= when {
			try(from, peak.lacked)
			from = peak.at
		}
	}
	try(from, amount)
	best.Lower(limit.Burst)
	peaks.raise(when, best.Ceiling()-s.count.Level)
	s.count = best
}

// firstSpending sharpens a time before which some tokens were not spent. Had any
// been spent just before the count was last full, it would not have been full.
func (s *steady) firstSpending(limit *rules.Limit, notBefore time.Duration) time.Duration {
	if s.fullAt-notBefore >= TimeFor(limit.Rate, 1) {
		return notBefore
	}
	return max(notBefore, s.history.waste.end())
}

func (s *steady) until(_ Moment, limit *rules.Limit, level int64) time.Duration {
	return s.count.Until(level, limit.Rate)
}

func (s *steady) untilBack(_ Moment, limit *rules.Limit) time.Duration {
	return TimeFor(limit.Rate, max(limit.Burst, 1))
}

func (s *steady) edit(_ Moment, from, to *rules.Limit) {
	s.notePeak(from)
	progress := s.count.Progress(from.Rate)
	s.count.Level = AfterEdit(s.count.Level, from.Burst, to.Burst)
	s.count.SetProgress(progress, to.Rate)
	s.count.Lower(to.Burst)
	if s.history != nil && ShareRate(to.Rate) > ShareRate(from.Rate) {
		s.history.waste = nil // It is kept as time, which would now be worth more.
	}
}

// inherit compares the count with the snapshot's bucket, had that paid for
// everything since and never overflowed. One central bucket is the lower of them.
func (s *steady) inherit(at Moment, limit *rules.Limit, past *Past, floor int64) int64 {
	then := NewBucket(at.Now-past.Age, limit.Burst-past.spent()-past.Since)
	then.SetProgress(past.Progress, limit.Rate)
	then.Advance(s.count.at, limit.Rate, limit.Burst)
	// What was wasted before, the snapshot's bucket may have needed.
	s.fullAt, s.chargedAt, s.history = LongAgo, s.count.at, nil
	if then.Below(&s.count) {
		s.count = then
	}
	return s.keepAbove(floor)
}

func (s *steady) describe(limit *rules.Limit, snapshot *Snapshot) {
	snapshot.Progress = s.count.Progress(limit.Rate)
}

func (s *steady) clone(room *steady) kind {
	*room = steady{count: s.count, fullAt: LongAgo, chargedAt: s.count.at}
	return room
}

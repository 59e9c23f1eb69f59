package sim

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/rules"
)

// churnJudge holds a churn trial to the second promise, and a slow key's count to the truth.
type churnJudge struct {
	*world
	key       protocol.Key
	limit     rules.Limit
	termBegan time.Duration
	// calls and refused are the healthy hosts'.
	calls, refused int64

	// refill is the tokens that come back each second. Of slow keys, only a bucket's do within a trial.
	refill float64
	// spent is what one central count would lack at spentAt.
	spent   float64
	spentAt time.Duration
	// unanswered counts the calls that are under way, or were when their process died.
	unanswered int64
	// mayWithhold is the bound for one death, and withheld the most seen so far.
	mayWithhold  float64
	withheld     float64
	recentlyDead int

	failure error
}

// newChurnJudge needs the calls a second of the processes that will die.
func newChurnJudge(w *world, key protocol.Key, perSecond float64) *churnJudge {
	j := &churnJudge{world: w, key: key, limit: w.rules.Get(key.Rule).Limit}
	if j.limit.Kind == rules.Bucket {
		j.refill = envelope.PerSecond(j.limit.Rate)
	}
	held := max(float64(j.limit.Burst)/1000, perSecond/2)
	j.mayWithhold = held + j.refill*protocol.Lease.Seconds()
	return j
}

func (j *churnJudge) fail(format string, values ...any) {
	if j.failure == nil {
		j.failure = fmt.Errorf("at %v: %s", j.now, fmt.Sprintf(format, values...))
	}
}

// finish notes a call's result.
func (j *churnJudge) finish(p *caller, r result) {
	if errors.Is(r.err, ration.ErrClosed) {
		j.after(closeTimeout, func() { j.unanswered-- }) // Close has that long to give its token back.
		return
	}
	j.unanswered--
	if r.err != nil && (p.healthy || !errors.Is(r.err, ration.ErrNotReady)) {
		j.fail("a call failed: %v", r.err)
	}
	if r.Allowed {
		j.spent, j.spentAt = j.reallySpent()+1, j.now
	}
	if !p.healthy || j.justHandedOver() {
		return
	}
	j.calls++
	if !r.Allowed {
		j.refused++
	}
}

// justHandedOver reports whether a fast key may rightly be empty. A new leader withholds what a dead
// holder's share has yet to gain, and a strict rule's tokens all come back with the last of them.
func (j *churnJudge) justHandedOver() bool {
	span := protocol.DefaultInterval
	if j.limit.Kind == rules.Strict {
		span += envelope.Period(j.limit)
	}
	return !protocol.Slow(&j.limit) && j.termBegan > 0 && j.now-j.termBegan <= span
}

// newLosses returns for how many deaths tokens can have been withheld since the last look. Leases end
// one at a time, but a new leader does not wait for those that are still running.
func (j *churnJudge) newLosses() float64 {
	if j.now-j.termBegan > 2*protocol.DefaultInterval {
		return 1
	}
	return float64(j.recentlyDead)
}

func (j *churnJudge) noteDeath() {
	j.recentlyDead++
	j.after(protocol.Lease+protocol.Heartbeat, func() { j.recentlyDead-- })
}

func (j *churnJudge) reallySpent() float64 {
	return max(j.spent-j.refill*(j.now-j.spentAt).Seconds(), 0)
}

// blur is how far a bucket's count may be from the truth: its clock drifts, its level is
// rounded down, and a share's spending is dated to within the time between two reports.
// That is an interval, or up to two when a handover holds a report up.
func (j *churnJudge) blur() float64 {
	if j.refill == 0 {
		return 0
	}
	between := protocol.DefaultInterval
	if j.termBegan > 0 {
		between *= 2
	}
	return 1 + j.refill*(maxDrift*j.now.Seconds()+between.Seconds())
}

// shown returns the leader's count. It reports false for a fast key, or without a leader.
func (j *churnJudge) shown() (used, withheld float64, ok bool) {
	l := j.leader()
	if !l.serving() || !protocol.Slow(&j.limit) {
		return 0, 0, false
	}
	status, _ := l.ledger.Explain(l.clock(), j.key)
	return float64(j.limit.Burst - status.Level - status.Withheld), float64(status.Withheld), true
}

// keepWatching checks that the count is not too high, several times between any two deaths.
func (j *churnJudge) keepWatching() {
	j.after(protocol.DefaultInterval, j.keepWatching)
	used, withheld, ok := j.shown()
	if !ok {
		return
	}
	if most := j.reallySpent() + float64(j.unanswered) + j.blur(); used > most {
		j.fail("%.0f tokens are shown as used, but at most %.0f were spent", used, math.Floor(most))
	}
	if more, deaths := withheld-j.withheld, j.newLosses(); more > deaths*j.mayWithhold {
		j.fail("%.0f tokens are withheld for %.0f deaths, of which each may withhold %.1f", more, deaths, j.mayWithhold)
	}
	j.withheld = max(j.withheld, withheld)
}

// requireAllCounted checks that the count is not too low, once every report has come and every dead lease has ended.
func (j *churnJudge) requireAllCounted() {
	used, withheld, ok := j.shown()
	if least := j.reallySpent() - j.blur(); ok && used+withheld < least {
		j.fail("%.0f tokens are shown as used and %.0f as withheld, but at least %.0f were spent", used, withheld, math.Ceil(least))
	}
}

func (j *churnJudge) verdict() error {
	if 100*j.refused > j.calls {
		j.fail("%d of the healthy hosts' %d calls were refused", j.refused, j.calls)
	}
	return j.failure
}

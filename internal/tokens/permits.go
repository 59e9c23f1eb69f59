package tokens

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// permits is the kind of a concurrency rule. Permits are lent and never spent, so
// the level is how many there are, and only a target latency changes it.
type permits struct{ count int64 }

func (p *permits) level() int64                                           { return p.count }
func (p *permits) advance(Moment, *rules.Limit)                           {}
func (p *permits) charge(*rules.Limit, int64, time.Duration, int64) int64 { return 0 }
func (p *permits) refund(Moment, *rules.Limit, int64, time.Duration)      {}
func (p *permits) until(Moment, *rules.Limit, int64) time.Duration        { return 0 }
func (p *permits) untilBack(Moment, *rules.Limit) time.Duration           { return 0 }
func (p *permits) edit(_ Moment, _, to *rules.Limit)                      { p.count = to.Burst }
func (p *permits) describe(*rules.Limit, *Snapshot)                       {}
func (p *permits) clone(*steady) kind                                     { return &permits{p.count} }

func (p *permits) inherit(_ Moment, limit *rules.Limit, past *Past, _ int64) int64 {
	if limit.TargetLatency > 0 && past.Burst == limit.Burst {
		p.count = min(p.count, max(past.Level, 1))
	}
	return 0
}

package sim

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

const (
	// One seed in crowdEvery is a crowd trial: its rule has many keys, most of them quiet.
	crowdEvery = 4
	crowdKeys  = 24
	// crowdPerSecond is the calls on all keys together, besides those on a hot one.
	crowdPerSecond = 40
	// subscribed is by when every host has kept asking for long enough.
	subscribed = 3 * time.Second
)

// crowdSubjects are of each sort of bucket that allowances tell apart, and a quota with standing stock.
// Some edits only give keys overrides.
func crowdSubjects() []subject {
	const overrides = ", overrides: [{key: k1, limit: 20/min}, {key: k2*, limit: 3/10s}]"
	return []subject{
		{name: "minute", limit: "limit: 120/min", lowered: "limit: 30/min", options: "on_outage: deny", perSecond: 10, maxCost: 1},
		{name: "hour", limit: "limit: 3000/h", lowered: "limit: 3000/h" + overrides, options: "on_outage: deny", perSecond: 10, maxCost: 1},
		{name: "brief", limit: "limit: 40/10s", lowered: "limit: 40/10s" + overrides, options: "on_outage: deny", perSecond: 10, maxCost: 1},
		{name: "fast", limit: "limit: 20/s, burst: 60", lowered: "limit: 10/s, burst: 20", options: "on_outage: deny", perSecond: 20, maxCost: 1},
		{name: "second", limit: "limit: 60/s", lowered: "limit: 30/s", options: "on_outage: local", perSecond: 60, maxCost: 1},
		{name: "tokens", limit: "limit: 900/min", lowered: "quota: 300/month", options: "on_outage: local", perSecond: 10, maxCost: 9},
		{name: "plan", limit: "quota: 8000/day", lowered: "quota: 2000/day", options: "on_outage: deny", perSecond: 10, maxCost: 2},
	}
}

func (w *world) crowd(log io.Writer) error {
	all := crowdSubjects()
	s := &all[w.rand.IntN(len(all))]
	s.keys = crowdKeys
	t := w.newTrial(log)
	t.calm = 2 * calmSpan           // What dead subscribers held must refill too.
	t.audited = t.rand.IntN(8) == 0 // An audit looks at every key.
	if err := t.begin([]*subject{s}); err != nil {
		return err
	}
	t.offerQuietly(s)
	t.run(subscribed)
	t.moveHotKey(s)
	t.drainKeys(s)
	if err := t.undergoFaults(); err != nil {
		return err
	}
	return t.requireLocality(s)
}

func (s *subject) key(index int) protocol.Key {
	if s.keys == 0 {
		return protocol.Key{Rule: s.name, Name: trialKey}
	}
	return protocol.Key{Rule: s.name, Name: trialKey + strconv.Itoa(index)}
}

func (t *trial) anyCaller() *agent {
	a, _, _ := t.victim()
	return a
}

func (t *trial) offerQuietly(s *subject) {
	if !t.faulting {
		return
	}
	t.after(t.exponential(crowdPerSecond), func() { t.offerQuietly(s) })
	if a := t.anyCaller(); a.running() {
		a.do(func() { t.call(a, s, s.key(t.rand.IntN(s.keys))) })
	}
}

// moveHotKey sends the subject's usual load to another key now and then.
func (t *trial) moveHotKey(s *subject) {
	if t.faulting {
		s.hot = t.rand.IntN(s.keys)
		t.after(t.between(0, 3*time.Second), func() { t.moveHotKey(s) })
	}
}

// drainKeys spends all that one key after another has, which shows any token that was
// counted twice. It goes on until dead subscribers have been written off.
func (t *trial) drainKeys(s *subject) {
	if t.now > subscribed+faultSpan+2*protocol.Lease {
		return
	}
	t.after(t.between(0, 1500*time.Millisecond), func() { t.drainKeys(s) })
	key, wait := s.key(t.rand.IntN(s.keys)), time.Duration(0)
	for cost := s.rule.Limit.Burst; cost > 0; cost /= 2 {
		for range 2 {
			wait += t.between(0, 20*time.Millisecond)
			t.after(wait, func() { t.spend(t.anyCaller(), s, protocol.Part{Key: key, Cost: cost}) })
		}
	}
}

func (t *trial) spend(a *agent, s *subject, part protocol.Part) {
	a.do(func() {
		c := &trialCall{trial: t, agent: a, subject: s, began: t.now, parts: []protocol.Part{part}}
		a.openCalls++
		a.decide(core.Spend, c.parts, c.finish)
	})
}

// requireLocality checks that quiet keys are decided in memory again.
func (t *trial) requireLocality(s *subject) error {
	const calls, gap = 240, 50 * time.Millisecond
	keys, mayAsk, asked := 2*calls, 0, 0
	if s.kind() == rules.Quota {
		// Only customers who return are local, and a daemon has few tokens for three callers.
		keys, mayAsk = 4, calls/4
	}
	for i := range 2 * calls {
		a := t.anyCaller()
		parts := []protocol.Part{{Key: s.key(s.keys + i%keys), Cost: 1}}
		a.do(func() {
			a.decide(core.Spend, parts, func(r result) {
				if i >= 3*calls/2 && (r.asked || !r.Allowed) {
					asked++
				}
			})
		})
		t.run(gap / 2)
	}
	if asked > mayAsk {
		return fmt.Errorf("after the faults, %d of %d calls on new keys of rule %s ask or are refused", asked, calls/2, s.name)
	}
	return nil
}

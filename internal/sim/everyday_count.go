package sim

import "time"

// Counting says which calls count towards the local share. The zero value
// counts all. Accuracy and the envelope always count every call.
type Counting struct {
	// From leaves out the calls before this time.
	From time.Duration
	// SeenWithin, if set, leaves out a call unless its host had one for the same key this recently.
	SeenWithin time.Duration
}

// callCounter applies a Counting to the calls of one run.
type callCounter struct {
	Counting
	lastSeen  map[hostKey]time.Duration
	uncounted int64
}

type hostKey struct {
	host int
	key  string
}

func newCallCounter(counting Counting) *callCounter {
	return &callCounter{Counting: counting, lastSeen: map[hostKey]time.Duration{}}
}

// counts notes a call, and reports whether it counts. Calls come in order of time.
func (c *callCounter) counts(call Arrival) bool {
	counted := call.At >= c.From
	if c.SeenWithin > 0 {
		key := hostKey{call.Host, call.Key}
		last, seen := c.lastSeen[key]
		c.lastSeen[key] = call.At
		counted = counted && seen && call.At-last <= c.SeenWithin
	}
	if !counted {
		c.uncounted++
	}
	return counted
}

// itemCounter observes the items that pass between hosts and the leader.
type itemCounter struct{ items int64 }

func (c *itemCounter) upward(s *stream, message *upward) {
	if !s.counted {
		return
	}
	c.items += int64(len(message.report.Usages) + len(message.report.Subscriptions))
	for i := range message.report.Draws {
		for range message.report.Draws[i].All() {
			c.items++
		}
	}
	for _, ask := range message.report.Asks {
		c.items += int64(len(ask.Parts))
	}
}

func (c *itemCounter) downward(s *stream, message *downward) {
	if !s.counted {
		return
	}
	update := &message.update
	c.items += int64(len(update.Answers) + len(update.Levels) + len(update.Grants) + len(update.Notices))
}

func (*itemCounter) handled(*leader) {}

package core

import (
	"slices"

	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol"
)

// draft is a report that is being filled.
type draft struct {
	protocol.Report
	// room is how many more items it may hold.
	room int
	// charges backs those of all its usages.
	charges []protocol.Charge
}

// addUsage adds a locked entry's usage.
func (d *draft) addUsage(e *entry) {
	d.Usages = append(d.Usages, protocol.Usage{})
	d.charges = e.takeUsage(d.Sent, d.Seq, &d.Usages[len(d.Usages)-1], d.charges)
	d.room--
}

// addRecord adds what a locked entry remembers of its key.
func (d *draft) addRecord(e *entry) {
	d.Records = append(d.Records, e.parts.Load().heard.record(d.Sent, e.key(), d.Seq))
	d.room--
}

func (d *draft) hasRefund() bool {
	return slices.ContainsFunc(d.Usages, func(u protocol.Usage) bool {
		return slices.ContainsFunc(u.Charges, func(c protocol.Charge) bool { return c.Tokens < 0 })
	})
}

// addSubscription takes room that was kept for it.
func (d *draft) addSubscription(said protocol.Subscription) {
	d.Subscriptions = append(d.Subscriptions, said)
	d.room--
}

// addListed adds the usage of entries that were taken from one of the agenda's lists.
func (d *draft) addListed(entries []*entry, from list) {
	d.Usages = slices.Grow(d.Usages, len(entries))
	if cap(d.charges)-len(d.charges) < len(entries) {
		d.charges = make([]protocol.Charge, 0, len(entries))
	}
	for _, e := range entries {
		e.mu.Lock()
		e.unlist(from)
		if e.is(dirty) { // Refreshing any other would take back its batch for nothing.
			e.refresh(d.Sent)
			d.addUsage(e)
		}
		e.mu.Unlock()
	}
}

// addAll takes entries from a list while there is room for a usage and a record,
// and calls add with each, locked. It reports whether that has emptied the list.
func (d *draft) addAll(entries *[]*entry, add func(*entry)) bool {
	for len(*entries) > 0 && d.room >= 2 {
		e := fifo.Take(entries, 1)[0]
		e.with(d.Sent, func() { add(e) })
	}
	return len(*entries) == 0
}

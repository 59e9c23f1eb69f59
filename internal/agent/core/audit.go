package core

import (
	"fmt"
)

// Audit checks the invariant of every book that the agent keeps. It changes nothing.
func (c *Core) Audit() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var room [4]*entry
	for _, e := range c.host.agenda.appendListed(room[:0], active) {
		if err := e.audit(); err != nil {
			return err
		}
	}
	return nil
}

func (a *agenda) appendListed(entries []*entry, of list) []*entry {
	a.mu.Lock()
	defer a.mu.Unlock()
	return append(entries, a.entries[of]...)
}

// audit takes the lock itself.
func (e *entry) audit() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	h := e.holding()
	if h == nil {
		return nil
	}
	if err := h.book.Audit(); err != nil {
		return fmt.Errorf("rule %s, key %q: %w", e.table().name, e.Name(), err)
	}
	return nil
}

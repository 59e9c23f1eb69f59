package sim

import (
	"errors"
	"fmt"
)

// audit is the one place where a leader's invariants are checked. In trials and
// scenarios it runs after every event of the leader's process, and nothing else
// changes its ledger.
func (l *leader) audit() error {
	if l.silent == nil && l.ledger.Recovering() {
		return errors.New("it waits for agents again, after it had stopped")
	}
	return l.ledger.Audit()
}

// auditAlways has an agent's books checked after each of its messages and timers.
func (a *agent) auditAlways() {
	a.process.settle = func() {
		a.settle()
		w := a.world
		if err := a.core.Audit(); err != nil && w.broken == nil {
			w.broken = fmt.Errorf("at %v: agent %d: %w", w.now, a.id, err)
		}
	}
}

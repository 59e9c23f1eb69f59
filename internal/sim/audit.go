package sim

import "errors"

// audit is the one place where a leader's invariants are checked. In trials and
// scenarios it runs after every event of the leader's process, and nothing else
// changes its ledger.
func (l *leader) audit() error {
	if l.silent == nil && l.ledger.Recovering() {
		return errors.New("it waits for agents again, after it had stopped")
	}
	return l.ledger.Audit()
}

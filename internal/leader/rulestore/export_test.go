package rulestore

// AwaitTrim returns when no trim is running.
func (s *Store) AwaitTrim() { _ = s.trims.Wait() }

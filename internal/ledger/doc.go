// Package ledger is what a leader knows during one term: every key's count, and
// who holds which part of it. It is a pure state machine. Time comes in as an
// argument, effects wait in each agent's session.Link, and it starts no
// goroutine, so the simulator runs the very code that the leader does.
//
// Start with count.go, which owns a key's tokens and states the invariant. Then
// report.go and ask.go take an agent's message, review.go moves shares, and
// recovery.go begins a term. shelf.go says how accounts are kept, and hashed.go
// what limits the keys that there is no room for. allowances.go lets agents spend
// a little of every key without asking.
//
// Its driver must:
//
//   - read now from one monotonic clock;
//   - pass every checkpointed Record to Restore, and then each absent agent to
//     RestoreAbsent, before anything else;
//   - call Confirm before it serves, and whenever the term has been renewed;
//   - carry each stream as session.Server says;
//   - call Tick at the time that Due gives;
//   - when Config.OnStore fires, and about once a second, store the Roster if
//     it has changed and run a Checkpoint, fenced by the term.
//
// Every method may be called from any goroutine. Locks are taken in the order
// Ledger.mu, those of package session that a Handler runs under, and shards by
// their index.
package ledger

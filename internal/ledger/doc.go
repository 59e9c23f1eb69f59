// Package ledger is the leader's ledger: it counts every key's tokens and
// divides them among agents. It is a pure state machine. Time comes in as an
// argument, effects wait in each agent's Link, and it starts no goroutine, so
// the simulator runs the very code that the leader does. Keys are spread over
// locked shards, so every method may be called from any goroutine.
//
// Each key has an account with two counts. Its pool is the one central bucket
// that the fleet imitates, charged when usage is reported. Its Partition says
// what can be spent right now without asking anybody: the shares that agents
// hold, and the reserve that is left.
//
// One Ledger serves one term. Its driver must:
//
//   - read now from one monotonic clock;
//   - call Join, Report, Drain and Wake only while the term is confirmed,
//     reading now before it checks;
//   - before the first Join, pass every checkpointed Record to Restore;
//   - for each stream, call Join, pass its reports to Report in order, and
//     whenever it is notified send what Link.Drain yields. It stops reading
//     while Link.Backlog is high, ends the stream when Report or Link.Err
//     gives an error, and calls Link.Close when the stream has ended;
//   - call Tick once every Interval, and Wake at the time that Due gives;
//   - when Config.OnStore fires, and about once a second, store the Roster if
//     it has changed and run a Checkpoint, fenced by the term.
package ledger

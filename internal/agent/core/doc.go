// Package core is an agent's side of the protocol: it decides from shares, asks
// on a miss, reports usage and applies outage policies. Like the ledger it is
// pure: it has no clock of its own and starts no goroutine.
//
// A key is an entry (entry.go), made of parts that each own their fields: its
// batch, holding, waiters, unreported usage, fallback, and what the server last
// said of it. plan.go chooses which part pays for a call. Across keys, the asker
// has the asks in flight, the reporter builds reports, and package upstream
// follows the server. On a daemon, the Relay serves the host's processes.
//
// Its driver must:
//
//   - read now from one monotonic clock;
//   - keep one stream open, calling Apply with each update and Disconnected when
//     the stream ends, and end the stream when Apply fails or Tick says so;
//   - on OnReport, send what NextReport yields until it yields nothing;
//   - call Tick at the time that Due gives.
//
// Every method may be called from any goroutine. Locks are taken in the order
// Core.mu, Relay.mu, those of package session that a Handler runs under, entries
// by rule and key, and last the agenda.
package core

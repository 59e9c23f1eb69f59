// Package allocator is the split: a pure function from a limit and its holders'
// demands to the share that each should have. A leader splits a key's limit among
// hosts with it, and a daemon splits its host's share among processes.
//
// It only names targets. Whoever moves shares towards them must shrink before
// growing, so that the parts never exceed the whole; nothing that is tuned here
// can therefore make the fleet admit too much.
package allocator

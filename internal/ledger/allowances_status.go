package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/allowance"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// This file is what operators see of allowances.

// AllowanceStatus describes a rule's allowances.
type AllowanceStatus struct {
	State allowance.State
	allowance.Status
	// Ceiling is the most that they may come to in all.
	Ceiling int64
	// Rest is how much longer they are Resting.
	Rest time.Duration
}

// Allowances describes a rule's allowances. It returns the zero value for a rule that does not exist.
func (l *Ledger) Allowances(now time.Duration, rule string) AllowanceStatus {
	t := l.rulebook.Load().tables[rule]
	if t == nil {
		return AllowanceStatus{}
	}
	status := AllowanceStatus{Status: t.allowances.book.Status(), Ceiling: allowance.Ceiling(t.rule.Load())}
	status.State = l.allowanceState(now, t, &status)
	if status.State == allowance.Resting {
		status.Rest = time.Duration(t.allowances.restUntil.Load()) - now
	}
	return status
}

// allowanceState names the cause that will last longest, where there are several.
func (l *Ledger) allowanceState(now time.Duration, t *table, status *AllowanceStatus) allowance.State {
	if why, ruledOut := allowance.RuledOut(t.rule.Load()); ruledOut {
		return why
	}
	al := &t.allowances
	editedUntil := al.editedUntil.Load()
	switch {
	case now >= l.confirmedUntil():
		return allowance.Unconfirmed // Agents spend none of what they have.
	case status.Served > 0:
		return allowance.Granted
	case t.hashed.live.Load() > 0:
		return allowance.NoRoom
	case !status.Fits(status.Ceiling):
		return allowance.TooManyHosts
	case al.restUntil.Load() > max(int64(now), editedUntil):
		return allowance.Resting
	case int64(now) < editedUntil:
		return allowance.Edited
	case status.Subscribers == 0:
		return allowance.NoSubscribers
	case !status.Fits(status.Ceiling - al.losses.Load().lacks(now)):
		return allowance.Withheld
	}
	return allowance.Starting
}

// KeyState says whether allowances may be spent on a key. The admin API shows its text.
type KeyState string

const (
	// Uncovered is a key with an override, or any key of a rule that has no allowances just now.
	Uncovered KeyState = ""
	// Open keys are spent from allowances.
	Open KeyState = "open"
	// Closed keys are served by asks and shares alone.
	Closed KeyState = "closed"
)

func (a *account) keyState() KeyState {
	book := &a.table.allowances.book
	switch {
	case max(book.Ceiling(), book.Booked()) == 0 || !a.underAllowances():
		return Uncovered
	case a.closed():
		return Closed
	}
	return Open
}

// reserveAndAside counts as set aside only what the key has, so that a reserve below zero still means debt.
func (a *account) reserveAndAside() (reserve, aside int64) {
	both := a.available() + a.aside
	aside = min(a.aside, max(both, 0))
	return both - aside, aside
}

// standIn returns the account that a key without one would start with, given its
// slot and the rule's losses. It belongs to no shelf, and is only to be read.
func (l *Ledger) standIn(at tokens.Moment, s *shard, t *table, name string, limit *rules.Limit) *account {
	a := &account{}
	a.BorrowName(name)
	a.table, a.shelf = t, t.parts[s.index].own
	a.pool.Fill(at, limit)
	a.payLossesOfNew(at)
	l.allowForSlots(at, a)
	if a.shelf != nil {
		a.startFromSlot(at)
	}
	return a
}

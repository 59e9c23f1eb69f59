// Package share keeps the book of a key that others hold parts of. A leader lends
// parts of a rule's limit to hosts. An agent keeps its own share in a book too,
// and a daemon lends parts of that to its processes.
//
// # The invariant
//
// The parts never exceed the whole: what is booked to holders, what the owner has
// pinned and the reserve together fit within the limit, in rate and in cap. A
// share is booked before its holder is told, and stays booked until the holder
// has said that it is smaller or its lease has ended, so shares shrink before
// others grow. Only a lowered limit or news of what is already held can leave too
// much booked; nothing is lent or spent until that has shrunk.
//
// holders.go, tokens.go and permits.go own the invariant. The other files are
// policy, and can change a share only through grant and cut.
package share

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/rules"
)

// Book divides a limit into shares that others hold, and a reserve. It is a
// *Tokens or a *Permits. It is not safe for concurrent use. Call Advance before
// anything else.
type Book interface {
	Owner
	Lender
	// Advance refills the reserve up to now.
	Advance(now time.Duration)
	// Audit checks the invariant.
	Audit() error
}

// Owner is what a book's owner does with its own part.
type Owner interface {
	Limit() allocator.Share
	// SetLimit changes the whole and adds tokens. It returns those that do not fit.
	SetLimit(limit allocator.Share, amount int64) (excess int64)
	// Reserve returns what the owner can spend at once. It is negative in debt.
	Reserve() int64
	// Until returns how long the reserve needs to hold cost.
	Until(cost int64) time.Duration
	// Spend takes from the reserve. Permits stay pinned until they are released.
	Spend(amount int64)
	// Pin sets some of the reserve aside, within the cap.
	Pin(amount int64)
	// Unpin undoes Pin, and returns the unspent tokens that no longer fit.
	Unpin(pinned, unspent int64) (excess int64)
	Pinned() int64
	// Describe says, to the owner's own server, what the owner and its holders have.
	Describe(now time.Duration, usage *protocol.Usage)
	// Held returns the limit, or more while too much is booked or in use.
	Held() allocator.Share
}

// Lender is what a book's owner does for its holders.
type Lender interface {
	// Note takes a holder's usage. A share that the book does not know of is
	// taken over if adopt is set, and otherwise withdrawn.
	Note(r *session.Report, usage *protocol.Usage, adopt bool) Noted
	// Asked notes an ask, and reports whether it is a holder's.
	Asked(link *session.Link) bool
	// Admitted follows the answer that admitted an ask. With tight, the reserve is needed for others.
	Admitted(now time.Duration, link *session.Link, cost int64, tight bool)
	// Recall takes back what lies idle in shares, if that could make the reserve
	// hold an asker's cost. It reports whether a recall is then under way.
	Recall(now, interval time.Duration, asker *session.Link, cost int64) bool
	Recalling() bool
	// Stranded returns what is booked to holders whose streams have ended. It looks at every holder.
	Stranded() allocator.Share
	// Split moves the shares towards new targets. It cuts only where capacity is
	// needed, and grows only into what is free; the holders' answers call for the next.
	Split(now time.Duration, pressure Pressure)
	// Withdraw takes every share away, and none of their tokens back.
	Withdraw()
	// Forget ends an agent's part, unless it still holds something. It calls lost
	// with the tokens that must count as spent, and the latest that they can have been.
	Forget(now time.Duration, link *session.Link, why session.Reason, lost func(amount int64, when time.Duration))
	// NoteChange says that the key's level has changed other than by a usage or an ask.
	NoteChange()
	// Tell sends the key's state to the holders that have missed a change, unless they have
	// had it since a time. It reports whether that leaves any to be told later.
	Tell(now, since time.Duration, state func() protocol.State) (missed bool)
	// DescribeHolder says the most that a member can hold until its lease ends.
	DescribeHolder(m *session.Member, usage *protocol.Usage)
	Holders() []Holder
	HolderCount() int
	Lent() allocator.Share
	// Demand returns the holders' total demand and their largest typical cost.
	Demand() (demand, cost int64)
}

// New returns a book for a kind of limit, with no limit and no tokens yet.
func New(now time.Duration, key protocol.Key, kind rules.Kind) Book {
	if kind == rules.Concurrency {
		return NewPermits(key)
	}
	return NewTokens(now, key)
}

// Suits reports whether a book is the one that New would make for a kind.
func Suits(book Book, kind rules.Kind) bool {
	_, permits := book.(*Permits)
	return permits == (kind == rules.Concurrency)
}

// minBurst is the smallest burst that is split. A smaller one stays whole, so that
// all of it can land on one host.
const minBurst = 16

// Splittable reports whether a limit is ever split into shares.
func Splittable(limit *rules.Limit) bool {
	return limit.Kind == rules.Concurrency || limit.Burst >= minBurst
}

// Noted is what came of a holder's usage.
type Noted struct {
	// Paid is the most of its tokens that the holder's share can have paid for.
	Paid int64
	// Excess is the returned tokens that the reserve had no room for.
	Excess int64
	// Urgent is set when something was freed that others may wait for, or demand
	// has moved too much to wait for the interval.
	Urgent bool
}

// Pressure is what a Split must leave room for, besides the holders.
type Pressure struct {
	Interval time.Duration
	// Demand is that of callers who have no share, in the unit of Usage.Demand.
	Demand int64
	// Queued is the cost of the first ask that waits for the reserve.
	Queued int64
	// Short is set when calls have lately been refused, or wait, for want of tokens.
	Short bool
	// Lossy is set when dead holders have cost the key much already.
	Lossy bool
	// Frozen is set when no share may grow.
	Frozen bool
	// Borrowed is set when the limit is itself a share, and Capped when that is all
	// that its holder can get.
	Borrowed, Capped bool
}

// Holder describes an agent's part in a key.
type Holder struct {
	Member *session.Member
	Demand int64
	Share  allocator.Share
	// Booked is more than Share until the agent has acknowledged a cut.
	Booked allocator.Share
	Capped bool
}

// Package protocol defines the messages between an agent and its server.
package protocol

import (
	"cmp"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// The protocol's timing and bounds.
const (
	// DefaultInterval is how often agents with something to say report.
	DefaultInterval = 100 * time.Millisecond
	// Heartbeat is how often agents with nothing to say report.
	Heartbeat = time.Second
	// Lease is how long shares stay valid after the report that renews them was sent.
	Lease = 5 * time.Second
	// MaxBlock is the longest that one refusal keeps an agent from asking.
	MaxBlock = time.Second
	// MaxHold is how long an ask without patience may wait at the leader, on top of a
	// round trip, for a recall or for a new leader's agents.
	MaxHold = 150 * time.Millisecond
	// MinAskTimeout is how long a call waits for a server that is near.
	MinAskTimeout = 250 * time.Millisecond
	// MaxRoundTrip is the furthest that a server is asked from. A call then waits for under 2 s.
	MaxRoundTrip = 600 * time.Millisecond
	// MaxPause is the longest pause of a key.
	MaxPause = 7 * 24 * time.Hour
	// MaxAge bounds a charge's age, so that several can be subtracted from a time.
	MaxAge = tokens.Forever / 8
	// MaxParts is the most keys in one ask.
	MaxParts = 16
	// MaxItems is the most that all the lists of one Report or Update hold, counting an
	// ask by its parts. With the longest keys that stays under gRPC's 4 MiB.
	MaxItems = 2048
	// MaxCharges is the most charges in one Usage.
	MaxCharges = 32
	// MaxAgents is the longest roster.
	MaxAgents = 50_000
)

// ClampInterval keeps an interval between a millisecond and a heartbeat.
func ClampInterval(interval time.Duration) time.Duration {
	return min(max(interval, time.Millisecond), Heartbeat)
}

// AskTimeout returns how long a call waits for its server: a hold, a round trip for the
// ask and one for a recall, and one more as a margin.
func AskTimeout(roundTrip time.Duration) time.Duration {
	return max(MaxHold+3*min(roundTrip, MaxRoundTrip), MinAskTimeout)
}

// Slow reports whether a limit takes longer than a lease to refill, so that its
// keys are checkpointed.
func Slow(limit *rules.Limit) bool { return tokens.Slow(limit, Lease) }

// AgentID names one agent process. It is random and never zero.
type AgentID uint64

// Key names one bucket.
type Key struct {
	Rule string
	Name string
}

// Compare orders keys by rule, and then by name.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Rule, other.Rule), cmp.Compare(k.Name, other.Name))
}

// Hello opens a stream.
type Hello struct {
	ID AgentID
	// Name is for people: a host or pod name.
	Name string
}

// Report is an agent's message. The first ones on a stream are its opening,
// which says all that the agent holds and knows.
type Report struct {
	// Seq numbers an agent's reports across all its streams.
	Seq uint64
	// Term is the term whose shares the usages were spent from.
	Term int64
	// Sent is the agent's clock, echoed in the Update that renews its lease.
	Sent time.Duration
	// Clock is the least that the server's clock can have read at sending.
	Clock time.Duration
	// Wall is the agent's wall clock since the Unix epoch, or zero.
	Wall time.Duration
	// RoundTrip is the least that the server's answers have lately taken.
	RoundTrip time.Duration
	// Grants is how many grants of this stream the agent has applied.
	Grants uint64
	// Acked, until the opening has ended, is the last report that any server has acknowledged.
	Acked uint64
	// Replay marks an unacknowledged report sent again: only its counts hold.
	// It was first sent at least Delay ago.
	Replay bool
	Delay  time.Duration
	// Opened ends the opening.
	Opened bool
	// Complete says that no key has usage left to report from longer ago than Lag.
	Complete bool
	Lag      time.Duration
	// Closing is the last report of an agent that is stopping.
	Closing bool

	Records []Record
	Draws   []Draws
	Usages  []Usage
	Asks    []Ask
	Cancels []Cancel
	// Tickets are those that have begun, changed or ended. An opening has all that are open.
	Tickets   []Ticket
	Inquiries []Inquiry
	// Subscriptions are those that have changed. An opening has all that hold anything.
	Subscriptions []Subscription
}

// Usage is what happened to a key on one agent since its last Usage.
type Usage struct {
	Key     Key
	Charges []Charge
	// Withheld of the share's charges were not reported by a process, which died holding them.
	Withheld int64
	// Refused is the cost that the agent turned away by itself.
	Refused int64
	Pause   time.Duration
	// Holds permits were released, after HoldTime in all.
	Holds    int64
	HoldTime time.Duration

	// Held is the agent's share, and Level the most that can be left in it. Of
	// permits, Level counts only those that a daemon has lent on and that are idle.
	Held  allocator.Share
	Level int64
	// InUse is the permits that are acquired, whether or not the share covers them.
	InUse int64
	// Keep is the longest ttl for which a daemon may issue the share's permits, and
	// Lent how many of them its processes have instead.
	Keep time.Duration
	Lent int64
	// Stranded of a daemon's cap is booked to processes that have gone, and cannot be recalled.
	Stranded int64
	// Returned tokens were taken out of the share unspent.
	Returned int64
	// Demand is the rate that the agent wants, in a Share's unit, or a number of
	// permits. It is zero for a quiet key.
	Demand int64
	// Cost is that of a typical call.
	Cost int64
	// Standing is the stock that the agent wishes to keep of a quiet quota key.
	Standing int64
}

// Wanting reports whether the agent wants any part of the key.
func (u *Usage) Wanting() bool { return u.Demand > 0 || u.Standing > 0 }

// Holding reports whether the agent has any part of the key.
func (u *Usage) Holding() bool { return u.Held != allocator.Share{} || u.Level > 0 || u.InUse > 0 }

// Total adds up the charges from one source.
func (u *Usage) Total(source Source) (total int64) {
	for _, charge := range u.Charges {
		if charge.Source == source && charge.Tokens > 0 {
			total = tokens.Sum(total, charge.Tokens)
		}
	}
	return total
}

// Charge is tokens that were spent or, if negative, that turned out not to be.
type Charge struct {
	Tokens int64
	// Age is how long before the report they were spent. Where that is not known
	// exactly, a share's tokens are given their least age and refunded ones their
	// greatest, which errs towards refusing.
	Age    time.Duration
	Source Source
}

// Source says what paid for a Charge.
type Source uint8

const (
	// FromShare tokens came out of the agent's share.
	FromShare Source = iota
	// Overdraft was admitted without tokens, optimistically or in an outage.
	Overdraft
	// Adjustment corrects a cost after the decision. Only this can be negative.
	Adjustment
	// Guessed was admitted by the report's term while it waited for agents. That term has
	// counted it, but could tell no later one.
	Guessed
)

// Ask requests tokens from the reserve: all of its parts, or none.
type Ask struct {
	ID    uint64
	Parts []Part
	// Patience is how long a one-part ask may queue for its tokens.
	Patience time.Duration
}

// Part is one key of an Ask. A cost of zero only looks.
type Part struct {
	Key  Key
	Cost int64
}

// Cancel withdraws a queued Ask, which is still answered.
type Cancel struct {
	ID  uint64
	Key Key
}

// Update is a server's message. Agents apply its fields in this order.
type Update struct {
	// Term is the leader's term. A daemon uses a negative number of its own.
	Term int64
	// Clock is the server's clock, which agents use only to fill Report.Clock.
	Clock    time.Duration
	Interval time.Duration
	// RoundTrip is a daemon's, to its leader.
	RoundTrip time.Duration
	// MaxAsks, if set, is the most asks without patience that the agent may have
	// unanswered. It leaves further calls to their outage policies.
	MaxAsks int
	// Notices come before Rules, since an allowance is for the rule that it was granted under.
	Notices []Notice
	// Rules is set on a stream's first update and after each change.
	Rules *rules.Set
	// Seats places the agent among its peers: in the roster, then, below a
	// daemon, among that daemon's processes. It is empty until the agent is on
	// the stored roster, and the agent sends nothing before that.
	Seats []Seat
	// Lease, if set, renews every share from the agent's clock reading Echo.
	Lease time.Duration
	Echo  time.Duration
	// Unconfirmed says that another replica may lead. The lease then covers only flagged
	// decisions, and none under the outage policy deny.
	Unconfirmed bool
	// Replay asks, once, for the unacknowledged reports again. A new leader
	// acknowledges nothing until it has heard from every agent.
	Replay bool

	Answers []Answer
	Grants  []Grant
	Levels  []Level
	// Tickets answers inquiries, and names the tickets that another daemon has taken over.
	Tickets []Ticket

	// Acked is the last report that the agent need not keep, and Durable the
	// last whose effects on slow keys are in etcd.
	Acked   uint64
	Durable uint64
	// Renewed is the last report whose spending from allowances a daemon has renewed.
	// A leader renews with Acked.
	Renewed uint64
}

// Seat is a position among Count peers, from zero.
type Seat struct {
	Position int
	Count    int
}

// Peers returns the number of agents that seats imply.
func Peers(seats []Seat) uint64 {
	peers := uint64(1)
	for _, seat := range seats {
		count := uint64(min(max(seat.Count, 1), MaxAgents))
		peers = min(peers*count, 1<<32)
	}
	return peers
}

// Verdict is the outcome of an Ask.
type Verdict uint8

const (
	// Refused spent nothing.
	Refused Verdict = iota
	// Admitted spent every part.
	Admitted
	// Undecided leaves the call to the rule's outage policy.
	Undecided
	// Queued says that a patient ask will take at least Wait. Another answer follows.
	Queued
)

// Answer settles an Ask.
type Answer struct {
	ID      uint64
	Verdict Verdict
	// Outage marks a verdict given on incomplete knowledge.
	Outage bool
	// Part is the index of the part that was refused.
	Part int
	// Wait is when the refused part could next be admitted.
	Wait time.Duration
	// Block is how long the agent should not ask for that cost or more.
	Block time.Duration
	// States has the state of each part, or is empty.
	States []State
}

// Grant replaces an agent's share of a key and adds Tokens to it.
type Grant struct {
	Key    Key
	Share  allocator.Share
	Tokens int64
	// Capped says that this is all the agent can get, so it should not ask.
	Capped bool
}

// Level tells an agent a key's state.
type Level struct {
	Key   Key
	State State
	// Counted is the overdraft of the Usage that this answers.
	Counted int64
}

// State is a key's pool at one moment. Agents keep the last one they saw, and
// checkpoints store it, so that it outlives the leader.
type State struct {
	// Term and Serial order a key's states. Term is zero in a state that must
	// not be handed to a later leader.
	Term   int64
	Serial uint64
	tokens.Snapshot
	// InUse is how many of a concurrency limit's Level permits are acquired.
	InUse int64
	Pause time.Duration
	// WrittenOff is how much of all that the rule's dead subscribers have held the state allows for.
	WrittenOff int64
}

// Newer reports whether a state was taken after another of the same key.
func (s *State) Newer(than *State) bool {
	return s.Term > than.Term || s.Term == than.Term && s.Serial > than.Serial
}

// Record is a remembered State, from an agent or a checkpoint.
type Record struct {
	Key   Key
	State State
	// Age is at most the time that has passed since the state was taken, by the sender's clock.
	Age time.Duration
	// Hashed marks the hashed bucket that Key falls into, not Key's own.
	Hashed bool
}

package share_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/testkit/draw"
	"github.com/ration-limiter/ration/internal/tokens"
)

// lender is a server with one key.
type lender struct{ book *share.Tokens }

func (lender) Tickets(*session.Report) {}

func (lender) Subscriptions(*session.Report) {}

func (lender) Draws(*session.Report, *protocol.Draws) {}

func (lender) Receipt(time.Duration, *session.Member) session.Receipt            { return session.Receipt{} }
func (lender) Record(*session.Report, *protocol.Record)                          {}
func (lender) Cancel(*session.Report, protocol.Cancel)                           {}
func (lender) Asks(*session.Report)                                              {}
func (lender) Forget(time.Duration, *session.Link, protocol.Key, session.Reason) {}

func (l lender) Usage(r *session.Report, usage *protocol.Usage, _ *protocol.State) bool {
	l.book.Note(r, usage, false)
	return false
}

// borrower is an honest holder that hears of its grants only when it reads.
type borrower struct {
	link                    *session.Link
	held                    allocator.Share
	bucket                  tokens.Bucket
	grants, seq             uint64
	demand, spent, returned int64
}

func (b *borrower) advance(now time.Duration) {
	b.bucket.Advance(now, tokens.ShareRefill(b.held.Rate), b.held.Cap)
}

func (b *borrower) read(now time.Duration) {
	update, _ := b.link.Drain(now)
	for _, grant := range update.Grants {
		b.held = grant.Share
		b.grants++
		b.bucket.Level += grant.Tokens
		b.returned += max(b.bucket.Level-b.held.Cap, 0)
		b.advance(now)
	}
}

func (b *borrower) report(t *rapid.T, now time.Duration, to lender) {
	b.seq++
	usage := protocol.Usage{
		Charges: []protocol.Charge{{Tokens: b.spent}}, Held: b.held, Level: b.bucket.Ceiling(), Returned: b.returned, Demand: b.demand,
	}
	report := protocol.Report{Seq: b.seq, Clock: now, Grants: b.grants, Opened: b.seq == 1, Complete: true, Usages: []protocol.Usage{usage}}
	if err := b.link.Take(now, &report, to); err != nil {
		require.ErrorIs(t, err, session.ErrBacklog)
		return
	}
	b.spent, b.returned = 0, 0
}

func TestThePartsNeverExceedTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now := time.Hour
		limit := allocator.Share{Rate: draw.UpTo(0, tokens.MaxShareRate).Draw(t, "rate"), Cap: draw.UpTo(16, 1e15).Draw(t, "burst")}
		book := share.NewTokens(now, protocol.Key{})
		book.SetLimit(limit, limit.Cap)
		central := tokens.NewBucket(now, limit.Cap)
		var members session.Members
		borrowers := make([]*borrower, rapid.IntRange(1, 5).Draw(t, "holders"))
		for i := range borrowers {
			link, err := members.Join(now, protocol.Hello{ID: protocol.AgentID(i + 1)}, protocol.Update{}, func() {})
			require.NoError(t, err)
			link.SetSeats([]protocol.Seat{{Position: i, Count: len(borrowers)}})
			borrowers[i] = &borrower{link: link, bucket: tokens.NewBucket(now, 0)}
		}
		steps := map[string]func(*borrower){
			"read":    func(b *borrower) { b.read(now) },
			"report":  func(b *borrower) { b.report(t, now, lender{book}) },
			"restock": func(b *borrower) { book.Admitted(now, b.link, 1, false) },
			"recall": func(b *borrower) {
				book.Recall(now, protocol.DefaultInterval, b.link, draw.UpTo(1, limit.Cap).Draw(t, "cost"))
			},
			"want": func(b *borrower) {
				b.demand = draw.UpTo(0, min(4*limit.Rate+1e9, tokens.MaxShareRate)).Draw(t, "demand")
				b.report(t, now, lender{book})
			},
			"split": func(*borrower) {
				book.Split(now, share.Pressure{Interval: protocol.DefaultInterval, Short: rapid.Bool().Draw(t, "refusing")})
			},
			"spend": func(b *borrower) {
				fromReserve := max(book.Reserve(), 0)
				book.Spend(fromReserve)
				central.Level -= b.bucket.Level + fromReserve
				b.spent += b.bucket.Level
				b.bucket.Level = 0
			},
			"wait": func(*borrower) {
				now += time.Duration(draw.UpTo(0, int64(200*time.Millisecond)).Draw(t, "span"))
				book.Advance(now)
				central.Advance(now, tokens.ShareRefill(limit.Rate), limit.Cap)
				for _, b := range borrowers {
					b.advance(now)
				}
			},
		}
		names := rapid.SampledFrom([]string{"want", "split", "read", "report", "wait", "spend", "restock", "recall"})
		for range 150 {
			steps[names.Draw(t, "step")](borrowers[rapid.IntRange(0, len(borrowers)-1).Draw(t, "holder")])
			var held allocator.Share
			spendable := max(book.Reserve(), 0)
			for _, b := range borrowers {
				most := b.held
				if most.Rate == 0 {
					most.Cap = b.bucket.Level // Stock does not refill.
				}
				held = held.Plus(most)
				spendable += b.bucket.Level
			}
			lent := book.Lent()
			require.NoError(t, book.Audit())
			require.True(t, held.Rate <= lent.Rate && held.Cap <= lent.Cap, "held %v, booked %v", held, lent)
			require.True(t, lent.Rate <= limit.Rate && lent.Cap+book.Reserve() <= limit.Cap, "booked %v, reserve %d", lent, book.Reserve())
			require.LessOrEqual(t, spendable, central.Level, "more is spendable than one central bucket holds")
		}
	})
}

package ledger_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// borrower is an honest holder that hears of its grants only when it reads.
type borrower struct {
	link     *ledger.Link
	share    allocator.Share
	bucket   tokens.Bucket
	grants   uint64
	usage    protocol.Usage
	sequence uint64
}

func (b *borrower) read(now time.Duration) {
	update, _ := b.link.Drain(now)
	for _, grant := range update.Grants {
		b.share, b.grants = grant.Share, b.grants+1
		b.bucket.Level += grant.Tokens
		b.usage.Returned += max(b.bucket.Level-b.share.Cap, 0)
		b.bucket.Advance(now, tokens.ShareRefill(b.share.Rate), b.share.Cap)
	}
}

func (b *borrower) report(t *rapid.T, now time.Duration, p *ledger.Partition) {
	b.sequence++
	b.usage.Held, b.usage.Level = b.share, b.bucket.Ceiling()
	report := protocol.Report{Seq: b.sequence, Clock: now, Grants: b.grants, Complete: true}
	_, err := b.link.Begin(now, &report)
	if err != nil {
		require.ErrorIs(t, err, ledger.ErrBacklog)
		return
	}
	p.Note(now, b.link, &report, &b.usage, false)
	b.link.Finish(&report, ledger.Receipt{})
	b.usage.Spent, b.usage.Returned = 0, 0
}

func TestThePiecesOfAPartitionNeverExceedTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now := time.Hour
		limit := allocator.Share{Rate: upTo(0, tokens.MaxShareRate).Draw(t, "rate"), Cap: upTo(16, 1e15).Draw(t, "burst")}
		p := &ledger.Partition{Limit: limit, Reserve: tokens.NewBucket(now, limit.Cap)}
		central := tokens.NewBucket(now, limit.Cap)
		var members ledger.Members
		borrowers := make([]*borrower, rapid.IntRange(1, 5).Draw(t, "holders"))
		for i := range borrowers {
			link, err := members.Join(now, protocol.Hello{ID: protocol.AgentID(i + 1)}, protocol.Update{}, func() {})
			require.NoError(t, err)
			link.SetSeats([]protocol.Seat{{Position: i, Count: len(borrowers)}})
			link.Open()
			borrowers[i] = &borrower{link: link, bucket: tokens.NewBucket(now, 0)}
		}
		steps := map[string]func(*borrower){
			"read":    func(b *borrower) { b.read(now) },
			"report":  func(b *borrower) { b.report(t, now, p) },
			"restock": func(b *borrower) { p.Restock(b.link) },
			"recall":  func(*borrower) { p.Recall(now, protocol.DefaultInterval, upTo(1, limit.Cap).Draw(t, "cost")) },
			"want": func(b *borrower) {
				b.usage.Demand = upTo(0, min(4*limit.Rate+1e9, tokens.MaxShareRate)).Draw(t, "demand")
				b.report(t, now, p)
			},
			"split": func(*borrower) {
				p.Split(now, ledger.Pressure{Interval: protocol.DefaultInterval, Refusing: rapid.Bool().Draw(t, "refusing")})
			},
			"spend": func(b *borrower) {
				cost := b.bucket.Level + max(p.Reserve.Level, 0)
				b.usage.Spent, b.bucket.Level, p.Reserve.Level = b.usage.Spent+b.bucket.Level, 0, min(p.Reserve.Level, 0)
				central.Level -= cost
			},
			"wait": func(*borrower) {
				now += time.Duration(upTo(0, int64(200*time.Millisecond)).Draw(t, "span"))
				p.Advance(now)
				central.Advance(now, tokens.ShareRefill(limit.Rate), limit.Cap)
				for _, b := range borrowers {
					b.bucket.Advance(now, tokens.ShareRefill(b.share.Rate), b.share.Cap)
				}
			},
		}
		names := rapid.SampledFrom([]string{"want", "split", "read", "report", "wait", "spend", "restock", "recall"})
		for range 150 {
			steps[names.Draw(t, "step")](borrowers[rapid.IntRange(0, len(borrowers)-1).Draw(t, "holder")])
			var held allocator.Share
			spendable := max(p.Reserve.Level, 0)
			for _, b := range borrowers {
				most := b.share.Cap
				if b.share.Rate == 0 {
					most = b.bucket.Level // Stock does not refill.
				}
				held, spendable = allocator.Share{Rate: held.Rate + b.share.Rate, Cap: held.Cap + most}, spendable+b.bucket.Level
			}
			lent := p.Lent()
			require.True(t, held.Rate <= lent.Rate && held.Cap <= lent.Cap, "held %v, booked %v", held, lent)
			require.True(t, lent.Rate <= limit.Rate && lent.Cap+p.Reserve.Level <= limit.Cap, "booked %v, reserve %d", lent, p.Reserve.Level)
			require.LessOrEqual(t, spendable, central.Level, "more is spendable than one central bucket holds")
		}
	})
}

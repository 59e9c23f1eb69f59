package allocator

// PerSecond is the rate of one token a second.
const PerSecond = 1_000_000

// Share is a part of a limit.
type Share struct {
	// Rate is in millionths of a token a second. A share without one is stock.
	Rate int64
	// Cap is the most tokens that the share holds at once.
	Cap int64
}

// Plus returns the sum of two shares.
func (s Share) Plus(o Share) Share { return Share{s.Rate + o.Rate, s.Cap + o.Cap} }

// Minus returns the difference of two shares, which may be negative.
func (s Share) Minus(o Share) Share { return Share{s.Rate - o.Rate, s.Cap - o.Cap} }

// AtMost returns the smaller rate and the smaller cap of the two shares.
func (s Share) AtMost(o Share) Share { return Share{min(s.Rate, o.Rate), min(s.Cap, o.Cap)} }

// AtLeast returns the larger rate and the larger cap of the two shares.
func (s Share) AtLeast(o Share) Share { return Share{max(s.Rate, o.Rate), max(s.Cap, o.Cap)} }

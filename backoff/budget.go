package backoff

import (
	"cmp"
	"sync"
)

const (
	defaultCallsPerRetry = 10
	defaultBudgetBurst   = 10
)

// Budget keeps retries to a fraction of calls. The zero value allows ten
// retries, and one more for every ten calls. It is safe for concurrent use.
type Budget struct {
	// CallsPerRetry is how many calls earn one retry.
	CallsPerRetry int
	// Burst is how many retries can be saved up. A budget starts with all.
	Burst int

	mu   sync.Mutex
	owed int // calls needed to make the budget whole
}

func (b *Budget) earn() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.owed = max(b.owed-1, 0)
}

func (b *Budget) spend() bool {
	price := cmp.Or(b.CallsPerRetry, defaultCallsPerRetry)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.owed+price > price*cmp.Or(b.Burst, defaultBudgetBurst) {
		return false
	}
	b.owed += price
	return true
}

package core

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/rules"
)

// Verb says what a request does, and so which kinds of rule it suits.
type Verb uint8

const (
	// Spend takes tokens.
	Spend Verb = iota
	// Acquire takes permits, which Release returns.
	Acquire
	// Look takes nothing, and suits every kind.
	Look
)

// Request is a call for one key.
type Request struct {
	Table *Table
	Key   string
	Cost  int64
	Verb  Verb
	// Found, if set, saves looking the key up again.
	Found Found
}

// check finds the mistakes in a request.
func (r *Request) check(limit *rules.Limit) error {
	if err := r.checkCost(); err != nil {
		return err
	}
	if err := r.checkVerb(limit); err != nil {
		return err
	}
	if r.Cost > limit.Burst && limit.Burst > 0 && !r.Table.Rule().Shadow {
		return fmt.Errorf("%w: rule %q admits at most %d at once, and the cost is %d", ration.ErrNeverFits, r.Table.name, limit.Burst, r.Cost)
	}
	return nil
}

func (r *Request) checkCost() error {
	if r.Cost < 0 || r.Cost > rules.MaxTokens {
		return fmt.Errorf("%w: a cost of %d is not between 0 and %d", ration.ErrInvalid, r.Cost, int64(rules.MaxTokens))
	}
	return nil
}

func (r *Request) checkVerb(limit *rules.Limit) error {
	switch concurrency := limit.Kind == rules.Concurrency; {
	case r.Verb == Spend && concurrency:
		return fmt.Errorf("%w: rule %q limits concurrency, so acquire and release a permit", ration.ErrInvalid, r.Table.name)
	case r.Verb == Acquire && !concurrency && limit.Kind != rules.Unlimited:
		return fmt.Errorf("%w: rule %q has no permits to acquire; it does not limit concurrency", ration.ErrInvalid, r.Table.name)
	}
	return nil
}

// Check finds the mistakes in a request without deciding it.
func (r *Request) Check() error {
	return cmp.Or(r.checkKey(), r.check(r.Table.Rule().Match(r.Key).Limit))
}

func (r *Request) checkKey() error {
	if len(r.Key) > rules.MaxKeyBytes {
		return fmt.Errorf("%w: a key of %d bytes is longer than %d", ration.ErrInvalid, len(r.Key), rules.MaxKeyBytes)
	}
	return nil
}

var noLimit = rules.Limit{Kind: rules.Unlimited}

// enter locks a request's entry, which the caller must unlock. It returns nil if the
// request is a mistake or its key has no limit.
func (r *Request) enter(now time.Duration) (*entry, error) {
	if err := r.checkKey(); err != nil {
		return nil, err
	}
	e := r.Table.lock(now, r.Key, r.Found.entry)
	limit := &noLimit
	if e != nil {
		limit = e.limit()
	}
	err := r.check(limit)
	if r.Table.host.closing.Load() {
		err = ration.ErrClosed
	}
	switch {
	case e == nil:
		return nil, err
	case err != nil || e.unlimited():
		e.mu.Unlock()
		return nil, err
	}
	e.flags |= called
	return e, nil
}

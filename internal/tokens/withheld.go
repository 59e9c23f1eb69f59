package tokens

import "time"

// withheld is the part of what a pool lacks that nobody has reported as used: a
// process that died may have spent it.
type withheld struct {
	amount int64
	// until is when a strict limit has them back.
	until time.Duration
}

// Withheld returns the tokens that count as spent only because a dead process held them.
func (p *Pool) Withheld() int64 { return p.withheld.amount }

// Withhold marks some of what has just been charged as withheld.
func (p *Pool) Withhold(at Moment, amount int64) {
	if amount <= 0 {
		return
	}
	p.withheld = withheld{amount: Sum(p.withheld.amount, amount), until: Forever}
	if _, strict := p.kind.(*window); strict {
		p.withheld.until = Add(at.Now, Period(p.limit.Rate))
	}
	p.fitWithheld(at.Now)
}

// Resolve takes the mark off tokens whose fate is now known.
func (p *Pool) Resolve(amount int64) { p.withheld.amount = max(p.withheld.amount-amount, 0) }

// fitWithheld has used tokens come back first, as they would had nothing been withheld.
func (p *Pool) fitWithheld(now time.Duration) {
	p.withheld.amount = min(p.withheld.amount, max(p.spent(), p.former.spent()))
	if p.withheld.amount <= 0 || now >= p.withheld.until {
		p.withheld = withheld{}
	}
}

// inheritWithheld takes over what a past withheld, as far as that has not come back since.
// The pool may have some of it already, from an older record.
func (p *Pool) inheritWithheld(at Moment, past *Past) {
	if past.Withheld == 0 {
		return
	}
	amount := past.Withheld
	// A bucket's come back last, which Withhold allows for. The others' come back at their own time.
	if _, bucket := p.kind.(*steady); !bucket {
		var alone Pool
		alone.Fill(at, p.limit)
		alone.kind.inherit(at, p.limit, &Past{Snapshot: past.Snapshot, Age: past.Age}, -MaxCount)
		amount = min(amount, alone.spent())
	}
	p.Withhold(at, amount-p.withheld.amount)
}

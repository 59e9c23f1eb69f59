package core

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

const (
	// drawParts lets that many cores draw at once.
	drawParts = 8
	// A log is full at maxLot bytes, which leaves room for one more draw.
	maxLot = protocol.MaxDrawBytes / 2
	// drawBytes is what a draw costs without its name, until it is renewed.
	drawBytes = 64
)

// draws is what this process has spent of a rule's allowance. A key needs no entry for
// it, so that its first call is as cheap as any. It is safe for concurrent use.
type draws struct {
	host  *host
	seed  maphash.Seed
	parts [drawParts]drawPart
	// unsent is set while some part has a log.
	unsent atomic.Bool
}

// drawPart has some of the keys. Its lock is taken last but for the agenda's.
type drawPart struct {
	mu sync.Mutex
	// size is how much may be spent, and not renewed, of each key that has the policy.
	size   int64
	policy *policy
	// keys has, by their hashes, those that are closed or not renewed.
	keys map[uint64]drawnKey
	log  drawLog
	// full has the logs that have filled up since the last report.
	full []drawLog
	// generation counts the allowances that have ended.
	generation uint32
	_          [32]byte // Parts share no cache line.
}

type drawnKey struct {
	tokens int64
	closed bool
}

// drawLog is some draws as a report has them, and as their renewal needs them.
type drawLog struct {
	from   time.Duration
	packed []byte
	drawn  []drawn
	// generation is that of the allowance which paid for them.
	generation uint32
}

type drawn struct {
	hash   uint64
	tokens int64
}

func (l *drawLog) bytes() int64 { return int64(len(l.packed) + len(l.drawn)*drawBytes) }

// receipt is where a draw lies in its log.
type receipt struct {
	part       *drawPart
	hash       uint64
	start, end int
	from       time.Duration
}

// partOf also returns a hash with a secret seed, so that nobody can reopen another's key by a collision.
func (d *draws) partOf(key string) (*drawPart, uint64) {
	return &d.parts[protocol.Hash(key)%drawParts], maphash.String(d.seed, key)
}

// draw spends from the allowance if it can. It returns how much of the key is then spent and not renewed.
func (d *draws) draw(now time.Duration, policy *policy, key string, cost int64, r *receipt) (spent int64, ok bool) {
	p, hash := d.partOf(key)
	p.mu.Lock()
	k := p.keys[hash]
	k.tokens += cost
	if k.closed || k.tokens > p.size || policy != p.policy {
		p.mu.Unlock()
		return 0, false
	}
	p.keys[hash] = k
	if len(p.log.packed) >= maxLot {
		d.seal(p)
	}
	log := &p.log
	if len(log.drawn) == 0 {
		log.from = now
		d.unsent.Store(true)
		d.host.agenda.rouse()
	}
	*r = receipt{part: p, hash: hash, start: len(log.packed), from: log.from}
	log.packed = protocol.AppendDraw(log.packed, key, cost, now-log.from)
	log.drawn = append(log.drawn, drawn{hash, cost})
	r.end = len(log.packed)
	p.mu.Unlock()
	return k.tokens, true
}

// seal ends a part's log, which counts against the budget from then on.
func (d *draws) seal(p *drawPart) {
	if len(p.log.drawn) == 0 {
		return
	}
	d.host.memory.draws.Add(p.log.bytes())
	p.log.generation = p.generation
	p.full, p.log = append(p.full, p.log), newLog()
}

// undo takes a draw back, if it is still the last of its log.
func (r *receipt) undo(cost int64) bool {
	p := r.part
	p.mu.Lock()
	defer p.mu.Unlock()
	log, last := &p.log, len(p.log.drawn)-1
	if len(log.packed) != r.end || log.from != r.from || log.drawn[last] != (drawn{r.hash, cost}) {
		return false
	}
	p.renew(log.drawn[last:])
	log.packed, log.drawn = log.packed[:r.start], log.drawn[:last]
	return true
}

// renew needs the part's lock.
func (p *drawPart) renew(drawn []drawn) {
	for _, d := range drawn {
		k := p.keys[d.hash]
		k.tokens = max(k.tokens-d.tokens, 0)
		p.put(d.hash, k)
	}
}

func (p *drawPart) put(hash uint64, k drawnKey) {
	if k == (drawnKey{}) {
		delete(p.keys, hash)
		return
	}
	if p.keys == nil {
		p.keys = map[uint64]drawnKey{}
	}
	p.keys[hash] = k
}

func (d *draws) each(visit func(*drawPart)) {
	for i := range d.parts {
		p := &d.parts[i]
		p.mu.Lock()
		visit(p)
		p.mu.Unlock()
	}
}

func (d *draws) setSize(size int64, policy *policy) {
	d.each(func(p *drawPart) {
		p.size, p.policy = size, policy
		if p.keys == nil && size > 0 {
			p.keys = map[uint64]drawnKey{}
		}
	})
}

func (d *draws) setClosed(key string, closed bool) {
	p, hash := d.partOf(key)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.put(hash, drawnKey{tokens: p.keys[hash].tokens, closed: closed})
}

// end forgets the keys of an allowance that has ended. Its logs are still to be sent.
func (d *draws) end() {
	d.each(func(p *drawPart) {
		d.seal(p)
		p.size, p.keys = 0, nil
		p.generation++
	})
}

// lot is a log on its way. Without a part, it is a process's that the daemon passes on.
type lot struct {
	rule string
	drawLog
	part *drawPart
	// seq is the report that has it.
	seq uint64
}

// takeLots appends the logs that are unsent.
func (d *draws) takeLots(rule string, lots []lot) []lot {
	if !d.unsent.Swap(false) {
		return lots
	}
	d.each(func(p *drawPart) {
		d.seal(p)
		for _, log := range p.full {
			lots = append(lots, lot{rule: rule, drawLog: log, part: p})
		}
		clear(p.full)
		p.full = p.full[:0]
	})
	return lots
}

// renew lets a lot's tokens be spent again, and its memory be used again.
func (l *lot) renew(memory *memory) {
	memory.draws.Add(-l.bytes())
	if p := l.part; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.generation == l.generation {
			p.renew(l.drawn)
		}
		spareLogs.Put(&drawLog{packed: l.packed[:0], drawn: l.drawn[:0]})
	}
}

var spareLogs sync.Pool

func newLog() drawLog {
	if log, ok := spareLogs.Get().(*drawLog); ok {
		return *log
	}
	return drawLog{}
}

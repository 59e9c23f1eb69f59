package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	electionTTL = 2 * time.Second
	// writeTime is how long a write to etcd takes.
	writeTime = 5 * time.Millisecond
	// checkpointGap is the time between checkpoints that nothing hurries.
	checkpointGap = time.Second
	never         = tokens.Forever
)

// etcd holds what a leader stores. Only the newest term can write.
type etcd struct {
	term      int64
	downUntil time.Duration
	roster    []protocol.AgentID
	absent    []protocol.Absent
	listedAt  time.Duration
	records   []storedRecord
	// checkpointed is when the last checkpoint that completed had begun.
	checkpointed time.Duration
}

type storedRecord struct {
	protocol.Record
	at time.Duration
}

// leader is one term.
type leader struct {
	process
	server server
	ledger *ledger.Ledger
	term   int64
	// trustedUntil is when it can no longer confirm its election lease.
	trustedUntil time.Duration
	// cutUntil is when it can next hear from etcd, and resigned is set once it has heard of a successor.
	cutUntil time.Duration
	resigned bool
	// wallError is how far its own wall clock is ahead of other leaders'.
	wallError time.Duration
	wake      timer

	storeWanted, storing bool
	// writeLost is set if its last write never reaches etcd.
	writeLost bool
	// silent lists the agents of the inherited roster that have not reported.
	silent map[protocol.AgentID]bool
	// onSettled is called when it stops waiting for them.
	onSettled func(missing []protocol.AgentID)
}

// elect starts a new term from what etcd holds.
func (w *world) elect(overlap time.Duration) *leader {
	w.etcd.term++
	l := &leader{process: w.newProcess(), term: w.etcd.term, trustedUntil: never, silent: map[protocol.AgentID]bool{}}
	l.ledger = ledger.New(l.clock(), l.wall(), ledger.Config{
		Term: l.term, Rules: w.rules, Roster: w.etcd.roster, Overlap: overlap, Shards: 2,
		OnStore: func() { l.storeWanted = true },
	})
	for _, stored := range w.etcd.records {
		stored.Age = tokens.AtLeast(w.now - stored.at)
		l.ledger.Restore(l.clock(), stored.Record)
	}
	for _, absent := range w.etcd.absent {
		l.ledger.RestoreAbsent(l.clock(), absent, tokens.AtLeast(w.now-w.etcd.listedAt))
	}
	for _, id := range w.etcd.roster {
		l.silent[id] = true
	}
	l.server = server{process: &l.process, core: l.ledger, serving: l.serving}
	l.server.onReport = func(a *agent, report *protocol.Report) {
		if report.Opened {
			delete(l.silent, a.id)
		}
	}
	l.process.settle = l.settle
	l.wake.ring = l.ring
	w.leaders = append(slices.DeleteFunc(w.leaders, func(old *leader) bool { return old.dead }), l)
	l.after(0, l.checkTrust)
	l.after(checkpointGap, l.checkpointRegularly)
	return l
}

func (w *world) leader() *leader { return w.leaders[len(w.leaders)-1] }

func (w *world) trueWall() time.Time { return w.start.Add(w.now) }

func (l *leader) wall() time.Time { return l.world.trueWall().Add(l.world.wallError + l.wallError) }

func (l *leader) trusted() bool { return !l.dead && l.world.now < l.trustedUntil }

// trust says until when the leader can confirm its term.
func (l *leader) trust(until time.Duration) {
	l.trustedUntil = until
	if until != never {
		until = l.clockAt(until)
	}
	l.ledger.Confirm(until)
}

// serving holds until the leader dies, or hears that another leads.
func (l *leader) serving() bool {
	w := l.world
	heard := w.etcd.term != l.term && w.now >= max(l.trustedUntil, l.cutUntil, w.etcd.downUntil)
	l.resigned = l.resigned || heard
	return !l.dead && !l.resigned
}

// checkTrust ends the streams of a leader that has resigned.
func (l *leader) checkTrust() {
	if !l.serving() {
		l.server.endAll()
	}
	l.after(protocol.DefaultInterval, l.checkTrust)
}

func (l *leader) settle() {
	l.server.flush()
	if l.silent != nil && !l.ledger.Recovering() {
		if l.onSettled != nil {
			l.onSettled(slices.Sorted(maps.Keys(l.silent)))
		}
		l.silent = nil
	}
	if l.serving() {
		l.wake.arm(&l.process, l.ledger.Due().At())
	}
	if l.storeWanted && !l.storing {
		l.store()
	}
	w := l.world
	if w.observer != nil {
		w.observer.handled(l)
	}
	if !w.audited || w.broken != nil {
		return
	}
	if err := l.audit(); err != nil {
		w.broken = fmt.Errorf("at %v: the leader of term %d: %w", w.now, l.term, err)
	}
}

func (l *leader) ring() {
	if l.serving() {
		l.ledger.Tick(l.clock(), l.wall())
	}
}

func (l *leader) checkpointRegularly() {
	l.storeWanted = true
	l.after(checkpointGap, l.checkpointRegularly)
}

// store writes the roster and a checkpoint, fenced by the term.
func (l *leader) store() {
	w := l.world
	l.storeWanted, l.storing = false, true
	roster, changed := l.ledger.Roster(l.clock())
	begun, round := w.now, l.ledger.Checkpoint(l.clock())
	var records []protocol.Record
	if round != nil {
		records = round.Next(l.clock(), round.Left())
	}
	w.after(max(w.etcd.downUntil-w.now, 0)+writeTime, func() {
		if w.etcd.term != l.term || l.writeLost {
			return
		}
		if changed {
			w.etcd.roster, w.etcd.absent, w.etcd.listedAt = roster.Present, roster.Absent, begun
		}
		for _, record := range records {
			w.etcd.records = append(w.etcd.records, storedRecord{record, begun})
		}
		if round != nil {
			w.etcd.checkpointed = begun
		}
		l.do(func() {
			l.storing = false
			if changed {
				l.ledger.RosterStored(roster.Present)
			}
			if round != nil {
				round.Stored()
			}
		})
	})
}

// stop ends the leader's process, and with it its connections.
func (l *leader) stop() {
	l.server.endAll()
	l.dead = true
}

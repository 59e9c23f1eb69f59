// Package election elects one leader among processes that share an etcd.
//
// Each candidate holds a key on a lease of its own. The oldest key leads, and
// its creation revision is the term. Winning is not enough to act alone: a
// leader checks [Term.Trusted] before everything that no other may do at the
// same time, and writes to etcd only through [Term.Commit].
//
// The package does not use etcd's concurrency package, whose sessions report
// their end only after a successor may have won, and whose campaigns can
// succeed on a lease that is gone.
package election

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const (
	// TTL is how long a silent leader keeps its term. It is the least that
	// etcd grants with its default timing.
	TTL = 2 * time.Second
	// callTimeout bounds every call, since etcd's client waits forever.
	callTimeout = time.Second
	// format is the version of the candidates' values.
	format = 1
)

// Election is one contest. Those with different names are independent.
type Election struct {
	client *clientv3.Client
	log    *zap.Logger
	// candidates is the prefix of the candidates' keys.
	candidates string
	// deposed is the key that exists while a deposed leader may still act.
	deposed string
}

// New returns the election whose keys are stored under name + "/".
func New(client *clientv3.Client, name string, log *zap.Logger) *Election {
	return &Election{client: client, log: log, candidates: name + "/candidates/", deposed: name + "/deposed"}
}

// Candidate is a process that leads or waits to.
type Candidate struct {
	// Address is where it serves.
	Address string `json:"address"`
	// Detail is whatever else it tells observers.
	Detail string `json:"detail,omitempty"`
	// Term is the term that it leads, or will if its turn comes. The election
	// assigns it.
	Term int64 `json:"-"`

	key string
}

type storedCandidate struct {
	Format int `json:"format"`
	Candidate
}

// View is the state of an election: its candidates, in order of succession.
// It is empty when there are none, and when etcd does not answer.
type View []Candidate

// Leader returns the candidate that leads, if there is one.
func (v View) Leader() (Candidate, bool) {
	if len(v) == 0 {
		return Candidate{}, false
	}
	return v[0], true
}

// listing is one linearizable read of the election.
type listing struct {
	view     View
	deposed  bool
	revision int64
}

func (e *Election) list(ctx context.Context) (listing, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := e.client.Txn(ctx).Then(
		clientv3.OpGet(e.candidates, clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend)),
		clientv3.OpGet(e.deposed),
	).Commit()
	if err != nil {
		return listing{}, fmt.Errorf("list the candidates: %w", err)
	}
	found := listing{revision: response.Header.Revision, deposed: response.Responses[1].GetResponseRange().Count > 0}
	for _, kv := range response.Responses[0].GetResponseRange().Kvs {
		var stored storedCandidate
		if json.Unmarshal(kv.Value, &stored) != nil || stored.Format != format {
			// It still holds its place; only its address is unknown.
			stored = storedCandidate{}
		}
		stored.Term, stored.key = kv.CreateRevision, string(kv.Key)
		found.view = append(found.view, stored.Candidate)
	}
	return found, nil
}

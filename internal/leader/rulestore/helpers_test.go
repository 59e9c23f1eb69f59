package rulestore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/ration-limiter/ration/election"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

const prefix = "/ration/rules"

func everything() rulestore.Scope { return rulestore.Scope{Expected: rulestore.Any} }

// replica is a store with the helpers that let tests read as prose.
type replica struct {
	*rulestore.Store
	t      testing.TB
	client *clientv3.Client
}

func open(t testing.TB, client *clientv3.Client) replica {
	store := rulestore.Open(client, prefix, zap.NewNop())
	t.Cleanup(store.Close)
	return replica{store, t, client}
}

func (r replica) lead() *election.Term {
	term, err := election.New(r.client, "/election", zap.NewNop()).Campaign(r.t.Context(), election.Candidate{}, nil)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = term.Resign() })
	return term
}

func (r replica) try(edit rulestore.Edit) error {
	_, _, err := r.Commit(r.t.Context(), "ada", edit)
	return err
}

func (r replica) do(edit rulestore.Edit) rulestore.Change {
	r.t.Helper()
	change, _, err := r.Commit(r.t.Context(), "ada", edit)
	require.NoError(r.t, err)
	r.AwaitTrim()
	return change
}

func (r replica) read() *rulestore.State {
	r.t.Helper()
	state, err := r.Read(r.t.Context())
	require.NoError(r.t, err)
	return state
}

func (r replica) at(revision int64) *rulestore.State {
	r.t.Helper()
	state, err := r.At(r.t.Context(), revision)
	require.NoError(r.t, err)
	return state
}

func (r replica) rollback(revision int64, scope rulestore.Scope) rulestore.Edit {
	r.t.Helper()
	edit, err := r.Rollback(r.t.Context(), revision, scope)
	require.NoError(r.t, err)
	return edit
}

// limit is what the replica has in memory for a key.
func (r replica) limit(rule, key string) string {
	if state, _ := r.Current(); state != nil && state.Rules.Get(rule) != nil {
		return state.Rules.Get(rule).Match(key).Limit.String()
	}
	return "none"
}

func (r replica) comesTo(want, rule, key string) {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return r.limit(rule, key) == want }, 20*time.Second, 5*time.Millisecond, want)
}

func (r replica) keys(kind string) *clientv3.GetResponse {
	response, err := r.client.Get(r.t.Context(), prefix+"/"+kind, clientv3.WithPrefix())
	require.NoError(r.t, err)
	return response
}

func parse(t testing.TB, list string) *rules.Set {
	t.Helper()
	set, err := rules.Parse([]byte("rules: [" + list + "]"))
	require.NoError(t, err)
	return set
}

func put(t testing.TB, name, limit string, expected rulestore.Version) rulestore.Edit {
	return rulestore.PutRule(parse(t, "{name: "+name+", limit: "+limit+"}").Get(name), expected)
}

func override(rule, key, limit string, expires time.Time) rulestore.Edit {
	return rulestore.PutOverride(rule, rulespec.Override{Key: key, LimitSpec: rulespec.LimitSpec{Limit: limit}, Expires: expires}, rulestore.Any)
}

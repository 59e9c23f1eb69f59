//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/sim/envelope"
)

const (
	// The limit of api, per second, before and after the upgrade. One node
	// alone offers more than either.
	firstLimit, secondLimit = 90, 60
	// aftermath is how long each phase goes on after its fault is over: more than a lease.
	aftermath = 6 * time.Second
	// cutFor outlasts the term, the leases and the wait for a missing agent.
	cutFor = 20 * time.Second
	// leastAdmitted is the part of the limit that each phase must admit. It is
	// what two nodes' even shares come to.
	leastAdmitted = 2.0 / 3
)

// phase is a stretch of the run, and the least and most that the limit was in it.
type phase struct {
	name            string
	from, to        time.Duration
	lowest, highest float64
}

func TestOneLimitHoldsThroughFaults(t *testing.T) {
	c, began := cluster{t, setting(t, "E2E_CONTEXT")}, time.Now()
	setting(t, "E2E_CUT")
	setting(t, "E2E_HEAL")
	c.createNamespace()
	require.NoError(t, c.deploy(values(c, began, fmt.Sprint(firstLimit, "/s"))))
	c.awaitCalm()
	pods := c.startApplication()
	// Until its rules arrive the middleware admits everything, so the phases start here.
	start := now()

	answers := c.callWithoutToken()
	require.NotEmpty(t, answers)
	for _, answer := range answers {
		assert.Equal(t, http.StatusUnauthorized, answer.status, answer.line)
	}
	exported := c.export(pods, 30)
	left := c.quotaLeft()
	require.Positive(t, exported)
	require.Positive(t, left)
	require.LessOrEqual(t, left, dailyQuota-exported)
	t.Logf("%d exports admitted, and %d of %d left", exported, left, dailyQuota)

	phases := []phase{{"no fault", start, now(), firstLimit, firstLimit}}
	through := func(name string, lowest, highest float64, fault func()) {
		t.Log(name)
		fault()
		c.awaitCalm()
		time.Sleep(aftermath)
		require.Equal(t, left, c.quotaLeft(), "the quota after %s", name)
		phases = append(phases, phase{name, phases[len(phases)-1].to, now(), lowest, highest})
	}
	through("deleting the leader's pod", firstLimit, firstLimit, c.deleteLeader)
	for _, workload := range []string{"deployment/ration-leader", "daemonset/ration-agent", "statefulset/ration-etcd"} {
		through("restarting "+workload, firstLimit, firstLimit, func() {
			c.kubectl("rollout", "restart", workload)
			c.awaitRollout(workload)
		})
	}
	through("upgrading a rule", secondLimit, firstLimit, func() { c.lowerLimit(began) })
	through("cutting off the leader's node", secondLimit, secondLimit, c.isolateLeader)

	c.judge(pods, phases)
	more := c.export(pods, int(left))
	t.Logf("%d more exports admitted", more)
	assert.LessOrEqual(t, more, left, "the quota was overspent")
	assert.Zero(t, c.quotaLeft(), "the rest of the quota could not be spent")
}

func (c cluster) deleteLeader() {
	leader, term := c.leader()
	c.kubectl("delete", "pod", leader.Metadata.Name)
	c.awaitRollout("deployment/ration-leader")
	require.Greater(c, c.awaitCalm().Term, term)
}

// lowerLimit also shows that an upgrade refuses a faulty rule, restarts no
// leader and keeps every credential.
func (c cluster) lowerLimit(began time.Time) {
	secrets := func() string {
		return c.kubectl("get", "secrets", "--selector", "app.kubernetes.io/name=ration", "--output", "jsonpath={.items[*].data}")
	}
	c.await(func() error {
		if pods := c.pods(leaders); len(pods) != replicas {
			return fmt.Errorf("old leaders remain: %+v", pods)
		}
		return nil
	})
	secretsBefore, leadersBefore := secrets(), c.pods(leaders)

	require.ErrorContains(c, c.deploy(values(c, began, "60/fortnight")), "check-rules")
	require.NoError(c, c.deploy(values(c, began, fmt.Sprint(secondLimit, "/s"))))
	// A kubelet refreshes a pod's ConfigMaps about once a minute, or when the pod
	// changes. Without this the next leader might still hold the old file.
	refresh := func() {
		c.kubectl("annotate", "pods", "--selector", leaders, "--overwrite", fmt.Sprint("rules=", now()))
	}
	defer refresh() // again, for a kubelet that saw the pod change before the ConfigMap
	c.await(func() error {
		refresh()
		key, err := c.explain("api", busy)
		if err == nil && key.Limit.PerSecond != secondLimit {
			err = fmt.Errorf("the limit is %s", key.Limit.Text)
		}
		return err
	})
	require.True(c, secretsBefore == secrets(), "the upgrade changed a Secret")
	require.Equal(c, leadersBefore, c.pods(leaders), "the upgrade restarted a leader")
}

// isolateLeader takes away the leader, a daemon and a member of etcd at once.
func (c cluster) isolateLeader() {
	leader, term := c.leader()
	heal := c.cutOff(leader.Spec.NodeName)
	time.Sleep(cutFor)
	heal()
	require.Greater(c, c.awaitCalm().Term, term, "the node was not cut off")
}

// judge holds every request of every node against the limit.
func (c cluster) judge(pods []pod, phases []phase) {
	first, last := phases[0], phases[len(phases)-1]
	var all []request
	for _, p := range pods {
		requests := c.traffic(p)
		for _, phase := range phases {
			assert.NotEmpty(c, admissions(between(requests, phase.from, phase.to), 0), "%s admitted nothing through %s", p.Spec.NodeName, phase.name)
		}
		all = append(all, requests...)
	}
	all = between(all, first.from, now())

	for _, p := range phases {
		requests, seconds := between(all, p.from, p.to), (p.to - p.from).Seconds()
		admitted := admissions(requests, first.from)
		rate, worst := float64(len(admitted))/seconds, envelope.Bucket(admitted, p.highest, p.highest)
		c.Logf("%-36s %3.0f s, offered %3.0f/s, admitted %4.1f/s, limit %v/s, worst span %+.1f",
			p.name, seconds, float64(len(requests))/seconds, rate, p.highest, worst.Excess)
		assert.False(c, worst.Over(), "%s: %v", p.name, worst)
		// A starved load program skips requests, and that time is not the limiter's.
		running := float64(len(requests)) / seconds / (replicas * offeredPerPod)
		assert.GreaterOrEqual(c, rate, leastAdmitted*p.lowest*running, "admitted a second through %s", p.name)
	}
	worst := envelope.Bucket(admissions(between(all, first.from, last.to), first.from), firstLimit, firstLimit)
	assert.False(c, worst.Over(), "across the phases: %v", worst)

	total := len(all)
	failed := slices.DeleteFunc(all, func(r request) bool { return !r.failed() })
	c.Logf("%d of %d requests failed", len(failed), total)
	assert.Empty(c, failed[:min(len(failed), 10)], "the first failed requests")
}

//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/leader/admin"
)

const (
	leaders = "app.kubernetes.io/component=leader"
	// replicas is the number of nodes, of leaders and of application pods.
	replicas   = 3
	dailyQuota = 200
)

// values has api deny in an outage, the one policy under which the limit holds
// with no exception while a node is cut off.
func values(c cluster, began time.Time, apiLimit string) string {
	// It is about noon in this zone, so the quota's day does not turn.
	zone := fmt.Sprintf("Etc/GMT%+d", began.UTC().Hour()-12)
	return fmt.Sprintf(`
image: {repository: %q, tag: %q}
rules:
  - {name: api, limit: %s, on_outage: deny}
  - {name: exports, quota: %d/day, timezone: %s}
`, setting(c.T, "E2E_REGISTRY")+"/ration", setting(c.T, "E2E_TAG"), apiLimit, dailyQuota, zone)
}

// rationctl runs in the given pod or workload, and decodes the answer.
func rationctl[T any](c cluster, in string, args ...string) (answer T, err error) {
	out, err := c.try("", append([]string{"exec", in, "--", "rationctl", "-o", "json", "--timeout", "5s"}, args...)...)
	if err == nil {
		err = json.Unmarshal([]byte(out), &answer)
	}
	return answer, err
}

func (c cluster) explain(rule, key string) (admin.Explanation, error) {
	return rationctl[admin.Explanation](c, "deployment/ration-leader", "explain", rule, key)
}

// awaitCalm waits until every replica stands and every node's one daemon is connected.
func (c cluster) awaitCalm() (status admin.Status) {
	c.Helper()
	c.await(func() (err error) {
		if status, err = rationctl[admin.Status](c, "deployment/ration-leader", "status"); err != nil {
			return err
		}
		absent := slices.ContainsFunc(status.Agents, func(a admin.Agent) bool { return !a.Connected })
		daemons := len(c.pods("app.kubernetes.io/component=agent"))
		if status.Recovering || status.Unconfirmed || absent || len(status.Replicas) != replicas || len(status.Agents) != daemons {
			return fmt.Errorf("not calm: %+v", status)
		}
		return nil
	})
	return status
}

// leader returns the pod that leads, and its term.
func (c cluster) leader() (pod, int64) {
	c.Helper()
	status := c.awaitCalm()
	address, _, err := net.SplitHostPort(status.Replicas[0].Address)
	require.NoError(c, err)
	pods := c.pods(leaders)
	i := slices.IndexFunc(pods, func(p pod) bool { return p.Status.PodIP == address })
	require.NotEqual(c, -1, i, "no pod has the leader's address %s", address)
	return pods[i], status.Term
}

// quotaLeft waits until no host holds a part of the quota, and returns its level.
func (c cluster) quotaLeft() (level int64) {
	c.Helper()
	c.await(func() error {
		key, err := c.explain("exports", exporter)
		if level = key.Level; err == nil && len(key.Hosts) > 0 {
			err = fmt.Errorf("hosts hold a part of the quota: %+v", key.Hosts)
		}
		return err
	})
	return level
}

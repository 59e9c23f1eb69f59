//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/sim/envelope"
)

const (
	// The tenants: one under steady load, and one that spends its quota.
	busy, exporter = "busy", "exporter"
	// offeredPerPod is the load program's default, a second.
	offeredPerPod = 100
	// skew is how far apart the nodes' clocks may be.
	skew = 5 * time.Millisecond
)

// request is one line that the load program printed. Times count from 1970.
type request struct {
	began, ended time.Duration
	status       int
	line         string
}

func now() time.Duration { return time.Duration(time.Now().UnixNano()) }

func (c cluster) parse(output string) (requests []request) {
	c.Helper()
	for line := range strings.Lines(output) {
		r := request{line: line}
		_, err := fmt.Sscan(line, &r.began, &r.ended, &r.status)
		require.NoError(c, err, line)
		requests = append(requests, r)
	}
	return requests
}

func (r request) failed() bool {
	return r.status != http.StatusOK && r.status != http.StatusTooManyRequests
}

func between(requests []request, from, to time.Duration) (within []request) {
	for _, r := range requests {
		if from <= r.began && r.ended <= to {
			within = append(within, r)
		}
	}
	return within
}

// admissions counts time from origin, which keeps the checker's floats exact.
func admissions(requests []request, origin time.Duration) (admitted []envelope.Admission) {
	for _, r := range requests {
		if r.status == http.StatusOK {
			admitted = append(admitted, envelope.Admission{Call: r.began - origin - skew, Return: r.ended - origin + skew, Cost: 1})
		}
	}
	return admitted
}

func (c cluster) exampleImage() string {
	return setting(c.T, "E2E_REGISTRY") + "/ration-example:" + setting(c.T, "E2E_TAG")
}

// startApplication runs the example with a load program in each pod, which
// goes on calling while its node is cut off.
func (c cluster) startApplication() []pod {
	patch := fmt.Sprintf(`
spec:
  template:
    spec:
      containers:
        - {name: api, image: %[1]q}
        - name: load
          image: %[1]q
          command: [load, -tenant, %[2]s]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`, c.exampleImage(), busy)
	example, err := os.ReadFile("../example/app.yaml")
	require.NoError(c, err)
	deployment, service, _ := strings.Cut(string(example), "\n---\n")
	deployment = c.pipe(deployment, "patch", "--local", "--filename", "-", "--patch", patch, "--output", "yaml")
	c.pipe(deployment+"---\n"+service, "apply", "--filename", "-")
	c.awaitRollout("deployment/multitenant")
	pods, nodes := c.pods("app=multitenant"), map[string]bool{}
	for _, p := range pods {
		nodes[p.Spec.NodeName] = true
	}
	require.Len(c, nodes, replicas, "the application must run on three nodes")
	return pods
}

// traffic returns all that a pod's load program has recorded.
func (c cluster) traffic(p pod) (requests []request) {
	c.await(func() error {
		out, err := c.try("", "logs", p.Metadata.Name, "--container", "load")
		// The last line may be half written.
		requests = c.parse(out[:strings.LastIndexByte(out, '\n')+1])
		return err
	})
	return requests
}

// export asks each pod for count exports, and returns how many were admitted.
func (c cluster) export(pods []pod, count int) (admitted int64) {
	for _, p := range pods {
		for _, r := range c.parse(c.kubectl("exec", p.Metadata.Name, "--container", "load", "--", "load", "-method", http.MethodPost,
			"-url", "http://127.0.0.1:8080/exports", "-tenant", exporter, "-every", "20ms", "-count", strconv.Itoa(count))) {
			require.False(c, r.failed(), r.line)
			if r.status == http.StatusOK {
				admitted++
			}
		}
	}
	return admitted
}

// callWithoutToken returns the answers to a pod that trusts the CA but has no token.
func (c cluster) callWithoutToken() []request {
	c.pipe(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: stranger}
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: load
      image: %q
      command: [load, -method, POST, -url, "https://ration-agent:7411/v1/check", -count, "3"]
      env: [{name: SSL_CERT_FILE, value: /ca/ca.crt}]
      volumeMounts: [{name: ca, mountPath: /ca}]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  volumes:
    - {name: ca, secret: {secretName: ration-client, items: [{key: ca.crt, path: ca.crt}]}}
`, c.exampleImage()), "apply", "--filename", "-")
	c.kubectl("wait", "pod/stranger", "--for", "jsonpath={.status.phase}=Succeeded", "--timeout", patience.String())
	return c.parse(c.kubectl("logs", "stranger"))
}

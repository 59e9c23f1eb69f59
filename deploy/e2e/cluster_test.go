//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// The names that deploy/example expects.
	release, namespace = "ration", "ration"
	// patience is for anything that Kubernetes does, on a slow machine.
	patience = 3 * time.Minute
)

// cluster runs kubectl and helm against one named context.
type cluster struct {
	*testing.T
	context string
}

func setting(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv(name)
	require.NotEmpty(t, value, "%s is not set; see docs/kubernetes.md", name)
	return value
}

func run(stdin string, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience+time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s%s", strings.Join(command, " "), err, out, &stderr)
	}
	return string(out), err
}

func (c cluster) try(stdin string, args ...string) (string, error) {
	return run(stdin, append([]string{"kubectl", "--context", c.context, "--namespace", namespace}, args...)...)
}

func (c cluster) pipe(stdin string, args ...string) string {
	c.Helper()
	out, err := c.try(stdin, args...)
	require.NoError(c, err)
	return out
}

func (c cluster) kubectl(args ...string) string {
	c.Helper()
	return c.pipe("", args...)
}

// deploy installs or upgrades the release with values.
func (c cluster) deploy(values string) error {
	_, err := run(values, "helm", "--kube-context", c.context, "--namespace", namespace,
		"upgrade", "--install", release, "../k8s", "--values", "-", "--wait", "--timeout", patience.String())
	return err
}

// await retries check until it returns nil.
func (c cluster) await(check func() error) {
	c.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		require.True(c, time.Now().Before(deadline), "still, after %v: %v", patience, err)
		time.Sleep(time.Second)
	}
}

func (c cluster) awaitRollout(workload string) {
	c.Helper()
	c.kubectl("rollout", "status", workload, "--timeout", patience.String())
}

type pod struct {
	Metadata struct{ Name, DeletionTimestamp string }
	Spec     struct{ NodeName string }
	Status   struct {
		PodIP             string
		ContainerStatuses []struct{ RestartCount int }
	}
}

func (c cluster) pods(selector string) []pod {
	c.Helper()
	var list struct{ Items []pod }
	require.NoError(c, json.Unmarshal([]byte(c.kubectl("get", "pods", "--selector", selector, "--output", "json")), &list))
	return list.Items
}

// createNamespace fails if it exists, so the test never deletes what it did not create.
func (c cluster) createNamespace() {
	c.kubectl("create", "namespace", namespace)
	c.Cleanup(func() {
		if c.Failed() {
			c.describe()
		}
		c.kubectl("delete", "namespace", namespace, "--wait=false")
	})
	c.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
}

func (c cluster) describe() {
	for _, command := range []string{
		"get pods --output wide",
		"get events --field-selector type=Warning",
		"logs --prefix --tail 25 --ignore-errors --selector app.kubernetes.io/name=ration",
	} {
		out, err := c.try("", strings.Fields(command)...)
		c.Logf("kubectl %s (error: %v)\n%s", command, err, out)
	}
}

// cutOff disconnects a node until the returned function is called or the test ends.
func (c cluster) cutOff(node string) (heal func()) {
	do := func(name string) {
		_, err := run("", "env", "NODE="+node, "sh", "-c", setting(c.T, name))
		require.NoError(c, err)
	}
	healed := false
	heal = func() {
		if !healed {
			healed = true
			do("E2E_HEAL")
		}
	}
	c.Cleanup(heal)
	do("E2E_CUT")
	return heal
}

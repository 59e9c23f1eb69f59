package ctl_test

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/ctl"
	"github.com/ration-limiter/ration/internal/leader"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"rationctl": ctl.Main}) }

// world is the servers of one script.
type world struct {
	t      testing.TB
	leader *leadertest.Replica
}

type worldKey struct{}

func worldOf(ts *testscript.TestScript) *world { return ts.Value(worldKey{}).(*world) }

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Values[worldKey{}] = &world{t: env.T().(testing.TB)}
			// No script may reach the default address, where a developer's own leader may be.
			env.Setenv("RATION_SERVER", "none://")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("ESC", "\x1b")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"leader": startLeader, "standby": startStandby, "load": startLoad,
			"exits": exits, "until": until, "capture": capture, "metric": awaitMetric,
			"setrules": func(ts *testscript.TestScript, _ bool, args []string) {
				worldOf(ts).leader.SetRules(ts.ReadFile(args[0]))
			},
			"cutetcd": func(ts *testscript.TestScript, _ bool, _ []string) { worldOf(ts).leader.EtcdLink.Cut() },
		},
	})
}

// leader RULES [CREDENTIALS] starts a replica and points RATION_SERVER at it.
func startLeader(ts *testscript.TestScript, _ bool, args []string) {
	w := worldOf(ts)
	cluster := leadertest.NewCluster(w.t, ts.ReadFile(args[0]))
	w.leader = cluster.Add(func(c *leader.Config) {
		if len(args) > 1 {
			dir := ts.MkAbs(args[1])
			c.Access = access.Flags{TLSCert: dir + "/server.crt", TLSKey: dir + "/server.key", Tokens: dir + "/tokens"}
		}
	})
	if len(args) == 1 {
		w.leader.AwaitLeading()
	}
	ts.Setenv("RATION_SERVER", w.leader.URL)
}

// standby starts another replica, at $STANDBY.
func startStandby(ts *testscript.TestScript, _ bool, _ []string) {
	ts.Setenv("STANDBY", worldOf(ts).leader.Add().URL)
}

// metric SAMPLE VALUE waits until the leader gives that value.
func awaitMetric(ts *testscript.TestScript, _ bool, args []string) {
	value, err := strconv.ParseFloat(args[1], 64)
	ts.Check(err)
	worldOf(ts).leader.AwaitMetric(args[0], value)
}

// load NAME RULE KEY has an agent call until the script ends. A * in the key is the call's number.
func startLoad(ts *testscript.TestScript, _ bool, args []string) {
	ctx, stop := context.WithCancel(context.Background())
	a, err := agent.Connect(ctx, worldOf(ts).leader.Address, agent.WithName(args[0]))
	ts.Check(err)
	var calling sync.WaitGroup
	calling.Go(func() {
		ticks := time.Tick(2 * time.Millisecond)
		for i := 0; ctx.Err() == nil; i++ {
			_, _ = a.Limiter(args[1]).Allow(ctx, strings.ReplaceAll(args[2], "*", strconv.Itoa(i)))
			<-ticks
		}
	})
	ts.Defer(func() {
		stop()
		calling.Wait()
		ts.Check(a.Close())
	})
}

// exits CODE COMMAND... runs a command that must exit with that code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("want exit code %s, got %v", args[0], err)
	}
}

// until PATTERN COMMAND... repeats a command until its output matches.
func until(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("the output never matched %s", pattern)
}

// capture VARIABLE PATTERN keeps the pattern's first group in the last output.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("the output does not match %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

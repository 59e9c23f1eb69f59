package sim

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

var scenarios = flag.String("scenarios", "testdata/scenarios", "the script, or folder of scripts, to run")

// TestScenarios plays the scripts that testdata/README.md describes. The flag
// -rewrite renews their output, but cannot make a broken expectation pass.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, *scenarios, func(t *testing.T, path string) {
		s := newScript()
		datadriven.RunTest(t, path, func(t *testing.T, block *datadriven.TestData) string {
			output, err := s.play(block)
			require.NoError(t, err, block.Pos)
			return output
		})
		require.NoError(t, s.verdict())
	})
}

func TestScriptsFailWhateverTheirOutput(t *testing.T) {
	const fleet = "rule api quota: 10/day\nelect\nhost a\nrun 1s\nallow a api 10\n"
	for commands, complaint := range map[string]string{
		"want refused":             "got admitted",
		"want admitted locally":    "got admitted",
		"want admitted outage":     "got admitted",
		"want-allowance a api 1..": "got 0",
		"want-admitted ..9":        "got 10",
		"want-key api level 1..":   "got level 0",
		"want-share a api cap 1..": "got level 0",
		"want-key api depth 0":     `"depth" is not understood`,
		"allow b api":              `no agent "b"`,
		"run soon":                 "invalid duration",
		"kill a\nkill leader\nelect\nhost b\nrun 7s\nallow b api 10": "10.00 over the limit",
	} {
		s := newScript()
		_, err := s.play(&datadriven.TestData{Input: fleet + commands})
		require.ErrorContains(t, errors.Join(err, s.verdict()), complaint, commands)
	}
}

// script is one scenario as it is played.
type script struct {
	*world
	*narrator
	// specs has each rule's YAML, and editions every set of rules so far.
	specs    map[string]string
	editions []*rules.Set
	agents   map[string]*agent
	loads    map[loadID]*steadyLoad
	calls    callLog
	// unmet lists the expectations that did not hold.
	unmet []error
}

func newScript() *script {
	w := newWorld(0, nil)
	w.fixed, w.audited, w.roundTrip = true, true, 2*time.Millisecond
	s := &script{world: w, narrator: newNarrator(w), specs: map[string]string{}, agents: map[string]*agent{}, loads: map[loadID]*steadyLoad{}}
	s.calls.leases = map[*agent]time.Duration{}
	w.observer = s.narrator
	return s
}

// play runs a block's commands, one a line, and returns their output.
func (s *script) play(block *datadriven.TestData) (string, error) {
	first := block.Cmd
	for _, arg := range block.CmdArgs {
		first += " " + arg.String()
	}
	for line := range strings.Lines(first + "\n" + block.Input) {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		err := s.command(strings.Fields(line))
		if errors.Is(err, errUnmet) {
			s.unmet = append(s.unmet, fmt.Errorf("%s: %s: %w", block.Pos, line, err))
		} else if err != nil {
			return "", fmt.Errorf("%s: %w", line, err)
		}
	}
	return s.takeOutput(), nil
}

func (s *script) verdict() error {
	return errors.Join(errors.Join(s.unmet...), s.broken, s.calls.judge(s.editions, s.start))
}

func (s *script) commands() map[string]func(*words) error {
	return map[string]func(*words) error{
		"show": s.show, "quietly": s.quietly, "repeat": s.repeat, "ledger": s.showLedger, "etcd": s.showEtcd,

		"rule": s.setRule, "delete-rule": s.deleteRule, "reset": s.reset,
		"elect": s.electLeader, "host": s.startHosts, "daemon": s.startDaemon, "process": s.startProcesses,
		"run": s.runFor, "wall": s.setWall, "step-wall": s.stepWall,
		"hold": s.hold, "deliver": s.deliver, "cut": s.cut, "kill": s.kill, "close": s.close,
		"freeze": s.freeze, "etcd-down": s.etcdDown, "round-trip": s.setRoundTrip,

		"allow": s.blocking("allow"), "peek": s.blocking("peek"), "wait": s.blocking("wait"), "reserve": s.blocking("reserve"),
		"acquire": s.blocking("acquire"), "try-acquire": s.blocking("try-acquire"), "go": s.background,
		"settle": s.settle, "refund": s.refund, "charge": s.charge, "pause": s.pause, "release": s.release,
		"drain": s.drain, "load": s.load, "subscribe": s.subscribe,

		"count": s.count, "want": s.wantCall, "want-admitted": s.wantAdmitted, "want-refused": s.wantRefused,
		"want-asked": s.wantAsked, "want-key": s.wantKey, "want-share": s.wantShare, "want-leader": s.wantLeader,
		"want-unflagged": s.wantUnflagged, "want-totals": s.wantTotals, "want-allowance": s.wantAllowance,
	}
}

func (s *script) command(line []string) error {
	w := &words{rest: line}
	name := w.next()
	run := s.commands()[name]
	if run == nil {
		return fmt.Errorf("there is no command %q", name)
	}
	err := run(w)
	switch {
	case w.err != nil:
		return w.err
	case err == nil && w.more():
		return fmt.Errorf("%q is not understood", w.next())
	}
	return err
}

// repeat reads "N COMMAND[; COMMAND]...".
func (s *script) repeat(w *words) error {
	times, lines := w.number(), strings.Join(w.all(), " ")
	for range times {
		for line := range strings.SplitSeq(lines, ";") {
			if err := s.command(strings.Fields(line)); err != nil {
				return err
			}
		}
	}
	return nil
}

// words is what is left of a command. It keeps the first mistake, which ends the script.
type words struct {
	rest []string
	err  error
}

func (w *words) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

func (w *words) more() bool { return len(w.rest) > 0 }

func (w *words) next() string {
	if !w.more() {
		w.fail(errors.New("a word is missing"))
		return ""
	}
	word := w.rest[0]
	w.rest = w.rest[1:]
	return word
}

func (w *words) all() []string {
	all := w.rest
	w.rest = nil
	return all
}

// take consumes the next word if it is the given one.
func (w *words) take(word string) bool {
	found := w.more() && w.rest[0] == word
	if found {
		w.next()
	}
	return found
}

func (w *words) number() int64 {
	n, err := strconv.ParseInt(w.next(), 10, 64)
	w.fail(err)
	return n
}

func (w *words) duration() time.Duration {
	span, err := time.ParseDuration(w.next())
	w.fail(err)
	return span
}

// key reads RULE or RULE/KEY.
func (w *words) key() protocol.Key {
	rule, name, _ := strings.Cut(w.next(), "/")
	return protocol.Key{Rule: rule, Name: name}
}

// part reads a key and its cost, which is 1 unless a number follows.
func (w *words) part() protocol.Part {
	part := protocol.Part{Key: w.key(), Cost: 1}
	if w.more() && strings.Trim(w.rest[0], "0123456789") == "" {
		part.Cost = w.number()
	}
	return part
}

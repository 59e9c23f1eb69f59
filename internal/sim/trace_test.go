package sim

import (
	"flag"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

var traceSeed = flag.Uint64("trace-seed", 0, "print every message of this seed's trial")

// tracer narrates a trial, whose processes have no names until they speak.
type tracer struct{ *narrator }

func (t tracer) upward(s *stream, message *upward) {
	t.ids[s.agent.id] = fmt.Sprint(s.agent.id)
	t.names[&s.agent.process] = t.ids[s.agent.id]
	t.narrator.upward(s, message)
}

func (t tracer) handled(l *leader) {
	t.names[&l.process] = fmt.Sprint("L", l.term)
	t.narrator.handled(l)
}

func TestTraceTellsATrialsMessages(t *testing.T) {
	w := newWorld(*traceSeed, nil)
	told := tracer{newNarrator(w)}
	w.observer = told
	err := trialOf(*traceSeed)(w, &told.output)
	if *traceSeed != 0 {
		t.Log(told.output.String())
	}
	require.NoError(t, err)
	require.Contains(t, told.output.String(), "4 → L1: ")
}

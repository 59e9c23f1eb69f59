package gather

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheGateOpensWhenTheLastCallerHasRun(t *testing.T) {
	gate := New()
	gate.Hold()
	gate.Hold()
	gate.Want()
	gate.Release()
	assert.Empty(t, gate.open)
	gate.Release()
	assert.Len(t, gate.open, 1)
}

func TestTheGateStaysShutWithNothingToSend(t *testing.T) {
	gate := New()
	gate.Hold()
	gate.Release()
	assert.Empty(t, gate.open)
	gate.Want()
	assert.True(t, gate.Wait(nil))
	done := make(chan struct{})
	close(done)
	assert.False(t, gate.Wait(done))
}

func TestNoWantIsLostInARaceWithARelease(t *testing.T) {
	for range 10_000 {
		gate := New()
		gate.Hold()
		var both sync.WaitGroup
		both.Go(gate.Want)
		both.Go(gate.Release)
		both.Wait()
		assert.Len(t, gate.open, 1)
	}
}

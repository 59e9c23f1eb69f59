package gather_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ration-limiter/ration/internal/gather"
)

func TestTheGateOpensWhenTheLastCallerHasRun(t *testing.T) {
	gate := gather.New()
	gate.Hold()
	gate.Hold()
	gate.Want()
	gate.Release()
	assert.Empty(t, gate.Open())
	gate.Release()
	assert.Len(t, gate.Open(), 1)
}

func TestTheGateStaysShutWithNothingToSend(t *testing.T) {
	gate := gather.New()
	gate.Hold()
	gate.Release()
	assert.Empty(t, gate.Open())
	gate.Want()
	assert.Len(t, gate.Open(), 1)
}

func TestNoWantIsLostInARaceWithARelease(t *testing.T) {
	for range 10_000 {
		gate := gather.New()
		gate.Hold()
		var both sync.WaitGroup
		both.Go(gate.Want)
		both.Go(gate.Release)
		both.Wait()
		assert.Len(t, gate.Open(), 1)
	}
}

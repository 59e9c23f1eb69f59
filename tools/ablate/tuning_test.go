package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryPieceOfTuningIsWhereTheListSays(t *testing.T) {
	for _, piece := range tuning {
		_, err := piece.Overlay("../..", t.TempDir())
		assert.NoError(t, err)
	}
}

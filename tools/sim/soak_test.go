package main

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSoakListsEveryFailingSeed(t *testing.T) {
	var trials atomic.Int64
	failed := soak{From: 100, Seeds: 50, KeepGoing: true}.failures(func(seed uint64) error {
		trials.Add(1)
		switch seed {
		case 99, 100, 149, 150:
			return errors.New("over the limit")
		case 120:
			panic("a bug")
		}
		return nil
	})
	require.Equal(t, []uint64{100, 120, 149}, failed)
	require.EqualValues(t, 50, trials.Load())
}

func TestSoakStopsAtAFailure(t *testing.T) {
	const seeds = 4000
	failed := soak{Seeds: seeds}.failures(func(uint64) error { return errors.New("over the limit") })
	require.NotEmpty(t, failed)
	require.Less(t, len(failed), seeds)
}

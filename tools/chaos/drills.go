package main

import (
	"context"
	"fmt"
	"time"
)

// drill is a failure with checks of its own. Each gets a new fleet.
type drill struct {
	name, title string
	play        func(context.Context, stage) error
}

func drills(outage time.Duration) []drill {
	return []drill{
		{"crash-loop", "A daemon is killed every second", underLoad(crashLoop)},
		{"etcd-long", fmt.Sprintf("etcd is down for %v", outage), underLoad(longOutage(outage))},
		{"permits", "Permits are held while processes are replaced", underLoad(holdPermits)},
		{"flood", fmt.Sprintf("Invented keys flood processes that have %d MiB", memoryCap/mebibyte), flood},
	}
}

package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"time"
)

// clockGap is how often an idle leader writes the clock, and so the most
// refill that keys lose when it is killed.
const clockGap = 2 * time.Second

// fleetClock dates checkpoints without trusting wall clocks to agree. Each
// leader continues it from the last stored reading, so it never runs ahead of
// real time, and an age taken from it never refills a key too soon.
type fleetClock struct {
	host  string
	base  time.Duration
	since time.Time
}

type storedClock struct {
	Format int           `json:"format"`
	Fleet  time.Duration `json:"fleet_ns"`
	Host   string        `json:"host"`
	Wall   time.Time     `json:"wall"`
}

func continueClock(data []byte, host string, now time.Time) (fleetClock, error) {
	clock := fleetClock{host: host, since: now}
	if data == nil {
		return clock, nil
	}
	var stored storedClock
	if json.Unmarshal(data, &stored) != nil || stored.Format != format {
		return clock, ErrFormat
	}
	clock.base = stored.Fleet
	if host != "" && host == stored.Host {
		// One wall clock can be compared with itself.
		clock.base += max(now.Sub(stored.Wall), 0)
	}
	return clock, nil
}

func (c fleetClock) at(now time.Time) time.Duration { return c.base + now.Sub(c.since) }

func (c fleetClock) encode(now time.Time) string {
	data, _ := json.Marshal(storedClock{format, c.at(now), c.host, now.UTC()}) // nothing here can fail to encode
	return string(data)
}

// datedHeader is the length of what dated returns.
const datedHeader = 9

// dated begins a value with the format and a reading of the fleet clock.
func dated(fleet time.Duration) []byte {
	return binary.BigEndian.AppendUint64([]byte{format}, uint64(fleet))
}

// ageOf returns how long before a reading of the fleet clock a value was dated.
func ageOf(value []byte, fleet time.Duration) time.Duration {
	return max(fleet-time.Duration(binary.BigEndian.Uint64(value[1:])), 0)
}

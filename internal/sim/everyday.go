package sim

import (
	"fmt"
	"time"
)

const (
	// settleTime is how long a rule is in use before its local share counts.
	settleTime = 4 * time.Second
	// quotaMemory is how long a host should keep stock for a quota's idle key.
	quotaMemory = 10 * time.Minute
)

// Everyday returns loads in which most keys are far below their limit, and
// each call lands on a random host.
func Everyday() []Row {
	tenants := Load{Hosts: 8, Duration: time.Minute, PerSecond: 20 * 5, Keys: 20, EvenKeys: true, MeanCost: 1400, MaxCost: 16_000}
	customers := Load{Hosts: 8, Duration: 10 * time.Minute, PerSecond: 40, Keys: 200, EvenKeys: true}
	// A host must ask about a quota's key once, to learn exactly what remains.
	quota := everydayRow("200 returning customers, 10,000/day", "quota: 10000/day", customers, 0.97)
	quota.Counting.SeenWithin = quotaMemory
	return []Row{
		everydayRow("100,000 clients, Zipf 0.7, 100/min", "limit: 100/min", clients(0.7, 8), 0.95),
		everydayRow("100,000 clients, Zipf 0.7, 5,000/hour", "limit: 5000/hour", clients(0.7, 30), 0.95),
		everydayRow("100,000 clients, Zipf 1.0, 100/min", "limit: 100/min", clients(1, 8), 0.80),
		everydayRow("LLM calls of about 1,400 tokens, 600,000/min", "limit: 600000/min", tenants, 0.97),
		quota,
		// The burst is too small for so many hosts. The row shows what that costs in messages.
		everydayRow("100,000 clients, Zipf 0.7, 100/min", "limit: 100/min", clients(0.7, 100), 0),
	}
}

// EverydayTrace returns the rows for a load from ReadTrace.
func EverydayTrace(load Load) []Row {
	over := func(hosts int) Load {
		load.Hosts = hosts
		return load
	}
	return []Row{
		everydayRow("A request log, 100/min", "limit: 100/min", over(8), 0.99),
		everydayRow("A request log, 100/min", "limit: 100/min", over(30), 0.97),
		everydayRow("A request log, 20 in 10 s", "limit: 20/10s", over(8), 0.97),
	}
}

// EverydayBurst returns a short everyday load on a limit of burst a minute. It
// has no target for the local share.
func EverydayBurst(burst, hosts int) Row {
	load := clients(0.7, hosts)
	load.Duration = 5 * settleTime
	limit := fmt.Sprintf("%d/min", burst)
	return everydayRow(limit, "limit: "+limit, load, 0)
}

func clients(zipf float64, hosts int) Load {
	return Load{Hosts: hosts, Duration: time.Minute, PerSecond: 1000, Keys: 100_000, Zipf: zipf}
}

func everydayRow(name, limit string, load Load, local float64) Row {
	return Row{
		Name: fmt.Sprintf("%s, %d hosts", name, load.Hosts), Limit: limit, Load: load,
		Accuracy: 0.99, Local: local, Counting: Counting{From: settleTime},
	}
}

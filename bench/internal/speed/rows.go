package speed

import (
	"slices"
	"time"
)

// row is one piece of work and those who do it. Ration comes first.
type row struct {
	id, title  string
	work       work
	contenders []contender
	// The first comparison is the row's headline. A row without a bound only informs.
	comparisons []comparison
}

func (r row) hasTarget() bool {
	return slices.ContainsFunc(r.comparisons, func(c comparison) bool { return c.bound != 0 })
}

const (
	manyCallers = 50
	million     = 1_000_000
)

func rows() []row {
	return slices.Concat(
		everydayRows("everyday", "Everyday traffic", 0),
		everydayRows("everyday-1ms", "Everyday traffic, 1 ms apart", time.Millisecond),
		inMemoryRows(), quietRows(), daemonRows(),
	)
}

// change returns a copy of w with an edit.
func (w work) change(edit func(*work)) work {
	edit(&w)
	return w
}

func (w work) withKeys(n int) work    { return w.change(func(w *work) { w.keys = n }) }
func (w work) withCallers(n int) work { return w.change(func(w *work) { w.callers = n }) }
func (w work) withLimit(l limit) work { return w.change(func(w *work) { w.limit = l }) }
func (w work) withTLS() work          { return w.change(func(w *work) { w.tls = true }) }
func (w work) withZipf() work         { return w.change(func(w *work) { w.zipf = true }) }
func (w work) withTwoRules() work     { return w.change(func(w *work) { w.twoRules = true }) }
func (w work) withLongKeys() work     { return w.change(func(w *work) { w.longKeys = true }) }

var (
	// ample is never reached.
	ample  = limit{1_000_000_000, time.Second}
	modest = limit{1000, time.Second}
	// slow keeps every key live for the length of a row.
	slow = limit{1000, time.Hour}
)

func everydayRows(id, title string, roundTrip time.Duration) []row {
	crowd := work{limit: limit{1000, time.Minute}, keys: million, callers: manyCallers, everyday: true, roundTrip: roundTrip}
	direct := []contender{agentsBelowLeader, pipelinedRedis}
	relayed := []contender{agentsBelowDaemons, pipelinedRedis}
	return []row{
		{id, title + ", 50 callers", crowd, direct, []comparison{
			{measure: throughput, bound: 10}, {measure: cpuPerCall, bound: 0.1},
		}},
		{id + "-daemons", title + ", through daemons", crowd, relayed, []comparison{
			{measure: throughput, bound: 6}, {measure: cpuPerCall},
		}},
		{id + "-one", title + ", one caller", crowd.withCallers(1), direct, []comparison{
			{measure: p99Latency, bound: 0.05},
		}},
	}
}

func inMemoryRows() []row {
	all := []contender{library, tailscale, xTimeRate, goLimiter, counter}
	few := []contender{library, tailscale, goLimiter}
	busy := work{limit: ample, keys: 1, callers: 1, inMemory: true}
	many := busy.withKeys(10_000)
	refused := work{limit: modest, keys: 1, callers: 1, inMemory: true, refused: true}
	optimistic := work{limit: slow, optimistic: true, keys: million, callers: 1, inMemory: true}
	paced := work{limit: modest, keys: batch, callers: 1, inMemory: true, pace: 2 * time.Millisecond}
	half, informs := comparison{measure: timePerCall, bound: 0.5}, []comparison{{measure: timePerCall}}
	noAllocation := comparison{measure: allocations, bound: 0.001}
	nearAllow := []comparison{{timePerCall, plainAllow.name, 3}, noAllocation}
	return []row{
		{"busy", "One busy key, admitted", busy, all, []comparison{{measure: timePerCall, bound: 0.4}, noAllocation}},
		{"busy-10k", "10,000 busy keys", many, all, []comparison{half}},
		{"refused", "One busy key, refused", refused, all, []comparison{{measure: timePerCall, bound: 1}}},
		{"two-cores", "One busy key, from two cores", busy.withCallers(2), all, []comparison{{measure: timePerCall, bound: 0.3}}},
		{"million", "A million keys, optimistic", optimistic, all, []comparison{
			// Of the peers only go-limiter ever drops a key, which a million of them call for.
			{timePerCall, goLimiter.name, 0.5}, {heapPerKey, goLimiter.name, 1},
			{timePerCall, tailscale.name, 0}, {heapPerKey, tailscale.name, 0},
		}},
		{"paced", "1,000 keys at half of 1,000/s", paced, few, []comparison{{timePerCall, tailscale.name, 1}}},
		{"unkept", "Allow with no kept limiter", busy, []contender{unkeptLimiter, plainAllow}, nearAllow},
		{"allow-all", "AllowAll of two", busy.withTwoRules(), []contender{allowAllOfTwo, plainAllow}, nearAllow},
		{"busy-zipf", "10,000 busy keys, Zipf", many.withZipf(), few, informs},
		{"busy-long", "10,000 busy keys of 256 bytes", many.withLongKeys(), few, informs},
		{"busy-50", "10,000 busy keys, 50 callers", many.withCallers(manyCallers), few, informs},
		{"million-zipf", "A million keys, Zipf, optimistic", optimistic.withLimit(ample).withZipf(), few, informs},
		{"busy-relay", "One busy key, through the daemon", busy, []contender{libraryBelowDaemon, tailscale}, informs},
	}
}

// smallBurst is too small for allowances, which need 16. So a call on a quiet key must ask.
const smallBurst = 10

func quietRows() []row {
	quiet := work{limit: limit{smallBurst, time.Second}, keys: 2 * million, callers: manyCallers, quiet: true}
	both, pooled := []contender{library, pooledRedis, pipelinedRedis}, []contender{library, pooledRedis}
	informs := []comparison{{measure: throughput}}
	return []row{
		{"quiet", "Calls that must ask, 50 callers", quiet, both, []comparison{
			{throughput, pipelinedRedis.name, 2}, {throughput, pooledRedis.name, 4},
		}},
		{"quiet-one", "Calls that must ask, one caller", quiet.withCallers(1), append(both, emptyStream), againstRedis(medianLatency, 1.25)},
		{"quiet-tls", "Calls that must ask, 50 callers, TLS", quiet.withTLS(), both, informs},
		{"quiet-one-tls", "Calls that must ask, one caller, TLS", quiet.withCallers(1).withTLS(), pooled, []comparison{{measure: medianLatency}}},
		{"quiet-long", "Calls that must ask, keys of 256 bytes, 50 callers", quiet.withLongKeys(), both, informs},
		{"quiet-slow", "Calls that must ask, at 10/hour, 50 callers", quiet.withLimit(limit{smallBurst, time.Hour}), both, informs},
		{"quiet-relay", "Calls that must ask, through the daemon, 50 callers", quiet, []contender{libraryBelowDaemon, pooledRedis, pipelinedRedis}, informs},
	}
}

// againstRedis sets the target against the usual client, and shows the other.
func againstRedis(m measure, bound float64) []comparison {
	return []comparison{{measure: m, against: pooledRedis.name, bound: bound}, {measure: m, against: pipelinedRedis.name}}
}

func daemonRows() []row {
	busy := work{limit: ample, keys: 100, callers: manyCallers}
	crowd := work{limit: limit{1000, time.Minute}, keys: million, callers: manyCallers, crowd: true}
	one := busy.withKeys(1).withCallers(1)
	nearFloor := func(c contender, bound float64) []comparison {
		return []comparison{{measure: throughput, against: c.name, bound: bound}}
	}
	unary, post := []contender{daemonGRPC, gubernator, emptyGRPC}, []contender{daemonHTTP, emptyPost}
	client := []contender{goClient, pooledRedis, pipelinedRedis}
	faster, sooner := []comparison{{measure: throughput}}, []comparison{{measure: medianLatency}}
	return []row{
		{"grpc", "Daemon, unary gRPC, 50 callers", busy, unary, append([]comparison{{measure: throughput, bound: 2}}, nearFloor(emptyGRPC, 0.85)...)},
		{"client", "Daemon, Go client, 50 callers", busy, client, againstRedis(throughput, 4)},
		{"http", "Daemon, HTTP, 50 callers", busy, post, nearFloor(emptyPost, 0.85)},
		{"grpc-everyday", "Daemon, unary gRPC, everyday traffic", crowd, []contender{daemonGRPC, emptyGRPC}, nearFloor(emptyGRPC, 0.85)},
		{"http-everyday", "Daemon, HTTP, everyday traffic", crowd, post, nearFloor(emptyPost, 0.85)},
		{"middleware", "HTTP middleware, 50 callers", busy, []contender{guardedHandler, emptyGet}, nearFloor(emptyGet, 0.8)},
		{"envoy", "Daemon, Envoy's protocol, 50 callers", busy, []contender{daemonEnvoy, gubernator}, faster},
		{"grpc-one", "Daemon, unary gRPC, one key, one caller", one, unary, sooner},
		{"grpc-zipf", "Daemon, unary gRPC, a million keys, Zipf", busy.withKeys(million).withZipf(), unary[:2], faster},
		{"grpc-tls", "Daemon, unary gRPC, TLS", busy.withTLS(), []contender{daemonGRPC, emptyGRPC}, nearFloor(emptyGRPC, 0)},
		{"client-one", "Daemon, Go client, one key, one caller", one, client[:2], sooner},
		{"client-10k", "Daemon, Go client, 10,000 keys", busy.withKeys(10_000), client, faster},
		{"client-tls", "Daemon, Go client, TLS", busy.withTLS(), client, faster},
		{"http-tls", "Daemon, HTTP, TLS", busy.withTLS(), post, nearFloor(emptyPost, 0)},
	}
}

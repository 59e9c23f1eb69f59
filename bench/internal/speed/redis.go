package speed

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os/exec"
	"strconv"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/ration-limiter/ration/bench/internal/rig"
)

// gcra keeps, for each key, the microsecond at which its bucket is full again.
// Its arguments are the microseconds that one token and a whole burst take. Like
// Ration it answers whether the call is admitted, what remains, and how long to wait.
const gcra = `
local token, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local owed = math.max((tonumber(redis.call('GET', KEYS[1])) or 0) - now, 0) + token
if owed > burst then
  return {0, 0, owed - burst}
end
redis.call('SET', KEYS[1], now + owed, 'PX', math.ceil(owed / 1000))
return {1, (burst - owed) / token, 0}
`

var errNoRedis = errors.New("redis-server is not on PATH (on Debian: apt-get install redis-server)")

func gcraArguments(l limit) (token, burst string) {
	return strconv.FormatFloat(1e6/l.perSecond(), 'f', -1, 64), strconv.FormatInt(l.period.Microseconds(), 10)
}

// startRedis runs one that keeps nothing on disk.
func startRedis(ctx context.Context, r *rig.Rig, w work) (address string, config *tls.Config, err error) {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		return "", nil, errNoRedis
	}
	addresses, err := rig.FreeAddresses(1)
	if err != nil {
		return "", nil, err
	}
	host, port, _ := net.SplitHostPort(addresses[0])
	listen := []string{"--port", port}
	if w.tls {
		c, err := r.Certificate()
		if err != nil {
			return "", nil, err
		}
		config = c.Client
		listen = []string{"--port", "0", "--tls-port", port, "--tls-cert-file", c.Cert, "--tls-key-file", c.Key, "--tls-auth-clients", "no"}
	}
	args := append([]string{program, "--bind", host, "--save", "", "--appendonly", "no"}, listen...)
	if _, err := r.Start(ctx, rig.Command{Name: "redis", Args: args, Address: addresses[0]}); err != nil {
		return "", nil, err
	}
	address, err = r.Distant(ctx, addresses[0], w.roundTrip)
	return address, config, err
}

// pooledRedis has a connection for each caller, as the usual client does.
var pooledRedis = contender{"Redis, GCRA (go-redis)", peer, func(ctx context.Context, r *rig.Rig, w work) (subject, error) {
	address, config, err := startRedis(ctx, r, w)
	if err != nil {
		return subject{}, err
	}
	client := redis.NewClient(&redis.Options{Addr: address, TLSConfig: config, PoolSize: w.callers})
	r.Defer(func() { _ = client.Close() })
	script := redis.NewScript(gcra)
	token, burst := gcraArguments(w.limit)
	return subject{decide: each(func(key string) (bool, error) {
		answer, err := script.Run(context.Background(), client, []string{key}, token, burst).Int64Slice()
		return err == nil && answer[0] == 1, err
	})}, nil
}}

// pipelinedRedis batches its callers' commands on one connection, as Ration does its asks.
var pipelinedRedis = contender{"Redis, GCRA, pipelined (rueidis)", peer, func(ctx context.Context, r *rig.Rig, w work) (subject, error) {
	address, config, err := startRedis(ctx, r, w)
	if err != nil {
		return subject{}, err
	}
	client, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{address}, TLSConfig: config, DisableCache: true, ForceSingleClient: true, PipelineMultiplex: -1,
	})
	if err != nil {
		return subject{}, err
	}
	r.Defer(client.Close)
	script := rueidis.NewLuaScript(gcra)
	token, burst := gcraArguments(w.limit)
	return subject{decide: each(func(key string) (bool, error) {
		answer, err := script.Exec(context.Background(), client, []string{key}, []string{token, burst}).AsIntSlice()
		return err == nil && answer[0] == 1, err
	})}, nil
}}

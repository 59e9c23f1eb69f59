#!/bin/bash
# Writes data.zip with the programs in the directory $1. See README.md.
set -euo pipefail
bin=$1 port=${2:-22100}
here=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"
hostname ration-fixture
leader_address=127.0.0.1:$port admin=127.0.0.1:$((port + 1)) daemon=127.0.0.1:$((port + 3))

ctl() { "$bin/rationctl" --server "$admin" "$@"; }
apply() { echo "rules: [$1]" | ctl rules apply -; }
call() { curl -fsS "http://$daemon/v1/$1" -d "{\"rule\": \"$2\", \"key\": \"$3\", $4}"; sleep 0.3; }
await() { curl -fsS --retry 20 --retry-delay 1 --retry-all-errors "http://$1/readyz"; }

"$bin/leader" --listen "$leader_address" --http "$admin" --rules "$here/rules.yaml" --data-dir data &
leader=$!
"$bin/agent" --leader "$leader_address" --listen "127.0.0.1:$((port + 2))" --http "$daemon" &
agent=$!
trap 'kill -9 $leader $agent 2>/dev/null || true' EXIT
await "$admin"
await "$daemon"

apply '{name: lowered, limit: 100/year}, {name: crowded, limit: 100/year, max_keys: 1}, {name: deleted, limit: 100/year},
  {name: optimistic, limit: 100/year, mode: optimistic}, {name: permits, concurrency: 5, target_latency: 250ms},
  {name: visitors, limit: 10/s, shadow: true, on_outage: allow, envoy: {domain: shop, descriptor: [{key: user}]}}'
ctl override slow acme 500/year
ctl override permits acme 9 --until 2199-01-01T00:00:00Z
sleep 1

call check slow spent '"cost": 30'
call check slow acme '"cost": 200'
call check slow trial-1 '"cost": 4'
call charge slow debtor '"cost": 150'
call pause slow paused '"duration_ms": 518400000'
call check strict spent '"cost": 40'
call check quota spent '"cost": 600'
call charge quota debtor '"cost": 1000000'
call check optimistic spent '"cost": 25'
call check lowered spent '"cost": 80'
call check crowded first '"cost": 10'
call check crowded second '"cost": 35'
call check deleted spent '"cost": 70'
sleep 2

apply '{name: lowered, limit: 100/year, burst: 10}'
ctl rules delete deleted
# Idle agents give back what they hold after a lease.
sleep 8

# The leader stops first, so that the daemon stays on the roster.
kill $leader
wait $leader
rm -f "$here/data.zip"
(cd data && python3 -m zipfile -c "$here/data.zip" .)

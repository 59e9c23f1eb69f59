package main

import (
	"context"
	"slices"
	"time"

	"github.com/ration-limiter/ration/election"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/testkit/fleet"
	"github.com/ration-limiter/ration/internal/testkit/netfault"
)

// failure is one thing that goes wrong, with what Ration promises for it.
type failure struct {
	name, title string
	// short is set for those of the short form.
	short bool
	// within, if set, is the longest that a surviving host may go without an
	// exact answer. Busy keys must then keep their throughput too.
	within time.Duration
	// seamless forbids decisions under an outage policy.
	seamless bool
	// lapses lists the hosts whose leases run out. An expired share returns
	// empty, so the daily key may lose what they held.
	lapses []int
	// rest is how long the daily key is left alone before the strike.
	rest time.Duration
	// strike causes the failure. What it leaves broken stays so until the
	// survivors decide exactly again.
	strike func(context.Context, *run) error
}

func failures() []failure {
	return []failure{
		{name: "stop", title: "The leader gets SIGTERM", short: true, within: 100 * time.Millisecond, seamless: true, strike: stopLeader},
		{name: "kill", title: "The leader gets SIGKILL", short: true, within: 500 * time.Millisecond, strike: killLeader},
		{name: "freeze", title: "The leader gets SIGSTOP", short: true, within: 3 * time.Second, strike: freezeLeader},
		{name: "cut", title: "The leader is cut off", within: 3 * time.Second, strike: isolateLeader},
		{name: "cut-etcd", title: "The leader is cut from etcd only", short: true, within: 3 * time.Second, strike: partLeaderFromEtcd},
		{name: "reset", title: "Replicas' connections are reset", short: true, strike: resetConnections},
		{name: "host", title: "The leader's host dies", within: 9 * time.Second, lapses: []int{victim}, strike: loseHost},
		{name: "daemon", title: "A daemon is killed and replaced", short: true, lapses: []int{victim}, strike: replaceDaemon},
		{name: "etcd-leader", title: "etcd's leader is killed", strike: killEtcdLeader},
		{name: "etcd-down", title: "etcd is down for 10 s", strike: loseEtcd},
		{name: "roll", title: "Every process is replaced in turn", strike: replaceEverything},
		// A lease of rest is the time that a checkpoint may take, and after which unused shares are cut.
		{name: "kill-all", title: "Every process is killed at once", short: true, rest: protocol.Lease + time.Second, strike: killEverything},
	}
}

func stopLeader(ctx context.Context, r *run) error {
	if err := r.leader.Stop(ctx); err != nil {
		return err
	}
	return r.awaitSuccessor(ctx)
}

func killLeader(ctx context.Context, r *run) error {
	fleet.Kill(r.leader.Process)
	return r.awaitSuccessor(ctx)
}

func freezeLeader(ctx context.Context, r *run) error {
	r.leader.Freeze()
	return r.awaitSuccessor(ctx)
}

func isolateLeader(ctx context.Context, r *run) error {
	r.leader.Inbound.Each((*netfault.Proxy).BlackHole)
	return partLeaderFromEtcd(ctx, r)
}

func partLeaderFromEtcd(ctx context.Context, r *run) error {
	r.leader.Etcd.Each((*netfault.Proxy).BlackHole)
	return r.awaitSuccessor(ctx)
}

func resetConnections(_ context.Context, r *run) error {
	for _, replica := range r.fleet.Replicas {
		slices.Concat(replica.Inbound, replica.Etcd).Each(func(link *netfault.Proxy) {
			link.Cut()
			link.Heal()
		})
	}
	return nil
}

// loseHost silences the leader and a daemon. A dead host's kernel closes no
// connections, so they stay frozen until the repair kills them.
func loseHost(ctx context.Context, r *run) error {
	daemon := r.takeDown(victim)
	r.leader.Freeze()
	daemon.Freeze()
	r.doomed = []*fleet.Process{r.leader.Process, daemon}
	return isolateLeader(ctx, r)
}

func replaceDaemon(ctx context.Context, r *run) error {
	fleet.Kill(r.takeDown(victim))
	if err := fleet.Sleep(ctx, time.Second); err != nil {
		return err
	}
	return r.restart(ctx)
}

func killEtcdLeader(ctx context.Context, r *run) error {
	member, err := r.fleet.EtcdLeader(ctx)
	if err != nil {
		return err
	}
	fleet.Kill(member)
	if _, err := r.fleet.EtcdLeader(ctx); err != nil {
		return err
	}
	// A term that was not renewed meanwhile ends this much later.
	return fleet.Sleep(ctx, election.TTL)
}

// loseEtcd outlasts every lease.
func loseEtcd(ctx context.Context, r *run) error {
	fleet.Kill(r.fleet.Members...)
	if err := fleet.Sleep(ctx, 2*protocol.Lease); err != nil {
		return err
	}
	return r.restart(ctx)
}

func replaceEverything(ctx context.Context, r *run) error {
	for _, process := range r.fleet.Processes() {
		if host := slices.IndexFunc(r.fleet.Daemons, func(d *fleet.Daemon) bool { return d.Process == process }); host >= 0 {
			r.takeDown(host)
		}
		if err := process.Stop(ctx); err != nil {
			return err
		}
		if err := r.restart(ctx); err != nil {
			return err
		}
		if err := r.fleet.AwaitWhole(ctx); err != nil {
			return err
		}
	}
	return nil
}

func killEverything(ctx context.Context, r *run) error {
	for host := range hosts {
		r.takeDown(host)
	}
	fleet.Kill(r.fleet.Processes()...)
	return r.restart(ctx)
}

package speed

import (
	"context"
	"errors"
	"os"

	guber "github.com/gubernator-io/gubernator/v2"

	"github.com/ration-limiter/ration/bench/internal/rig"
)

const gubernatorNodes = 3

// Gubernator is a command that runs one node of a fixed cluster, with Gubernator's default settings.
type Gubernator struct {
	GRPC  string   `arg:""`
	HTTP  string   `arg:""`
	Peers []string `arg:""`
}

// Run serves until the process is killed.
func (g *Gubernator) Run(ctx context.Context) error {
	daemon, err := guber.SpawnDaemon(ctx, guber.DaemonConfig{
		GRPCListenAddress: g.GRPC, HTTPListenAddress: g.HTTP, AdvertiseAddress: g.GRPC, InstanceID: g.GRPC,
		CacheSize: 2_000_000, // The default of 50,000 would forget keys.
	})
	if err != nil {
		return err
	}
	defer daemon.Close()
	peers := make([]guber.PeerInfo, len(g.Peers))
	for i, address := range g.Peers {
		peers[i].GRPCAddress = address
	}
	daemon.SetPeers(peers)
	<-ctx.Done()
	return nil
}

// startGubernator returns a client of each node.
func startGubernator(ctx context.Context, r *rig.Rig) ([]guber.V1Client, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	addresses, err := rig.FreeAddresses(2 * gubernatorNodes)
	if err != nil {
		return nil, err
	}
	peers := addresses[:gubernatorNodes]
	clients := make([]guber.V1Client, len(peers))
	for i, address := range peers {
		args := append([]string{self, "gubernator", address, addresses[gubernatorNodes+i]}, peers...)
		if _, err := r.Start(ctx, rig.Command{Name: "gubernator", Args: args, Address: address}); err != nil {
			return nil, err
		}
		conn, err := dial(r, &rig.Server{Address: address})
		if err != nil {
			return nil, err
		}
		clients[i] = guber.NewV1Client(conn)
		if err := rig.Await(ctx, settlePatience, func() error {
			health, err := clients[i].HealthCheck(ctx, &guber.HealthCheckReq{})
			if err == nil && health.GetPeerCount() != gubernatorNodes {
				return errors.New("a Gubernator node lacks its peers")
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	return clients, nil
}

func askGubernator(ctx context.Context, node guber.V1Client, request *guber.RateLimitReq) (bool, error) {
	response, err := node.GetRateLimits(ctx, &guber.GetRateLimitsReq{Requests: []*guber.RateLimitReq{request}})
	if err != nil {
		return false, err
	}
	answer := response.GetResponses()[0]
	if answer.GetError() != "" {
		return false, errors.New(answer.GetError())
	}
	return answer.GetStatus() == guber.Status_UNDER_LIMIT, nil
}

// gubernator is called on one node, as the daemon is. GLOBAL has that node answer by itself.
var gubernator = contender{"Gubernator GLOBAL", peer, func(ctx context.Context, r *rig.Rig, w work) (subject, error) {
	nodes, err := startGubernator(ctx, r)
	return subject{decide: each(func(key string) (bool, error) {
		return askGubernator(context.Background(), nodes[0], &guber.RateLimitReq{
			Name: ruleName, UniqueKey: key, Hits: 1, Limit: int64(w.limit.count), Duration: w.limit.period.Milliseconds(),
			Behavior: guber.Behavior_GLOBAL,
		})
	})}, err
}}

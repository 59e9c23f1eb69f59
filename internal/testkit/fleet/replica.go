package fleet

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/ration-limiter/ration/internal/testkit/netfault"
)

// Replica is a process that leads or stands by.
type Replica struct {
	*Process
	// Address is where agents and other replicas reach it.
	Address string
	// Inbound carries those connections, and Etcd the replica's own to etcd.
	// Both are empty unless the fleet is cuttable.
	Inbound, Etcd Links
}

// Link is a proxy that lives as long as its process does: a standby learns of
// a leader's death from a refused connection.
type Link struct {
	*netfault.Proxy
	from, to string
}

// Links fail together. Each start of their process heals them.
type Links []*Link

// Each applies a fault, such as (*netfault.Proxy).BlackHole, to every link.
func (links Links) Each(fault func(*netfault.Proxy)) {
	for _, link := range links {
		fault(link.Proxy)
	}
}

func (links Links) open() (err error) {
	for i, link := range links {
		if link.Proxy, err = netfault.Listen(link.from, link.to); err != nil {
			links[:i].Each((*netfault.Proxy).Close)
			return err
		}
	}
	return nil
}

func (f *Fleet) planReplicas() error {
	for i := range f.config.Replicas {
		addresses, err := f.claimAddresses(2)
		if err != nil {
			return err
		}
		r, name := &Replica{}, fmt.Sprintf("replica-%d", i+1)
		if r.Address, err = f.through(&r.Inbound, addresses[0]); err != nil {
			return err
		}
		args := []string{
			"--listen", addresses[0], "--advertise", r.Address, "--http", addresses[1],
			"--rules", f.rulesFile(), "--data-dir", filepath.Join(f.Dir, name),
		}
		endpoints := make([]string, len(f.Members))
		for j, member := range f.Members {
			if endpoints[j], err = f.through(&r.Etcd, member.HTTP); err != nil {
				return err
			}
		}
		if len(endpoints) > 0 {
			args = append(args, "--etcd", strings.Join(endpoints, ","), "--etcd-compaction=1m")
		}
		r.Process = f.newProcess(name, "leader", addresses[1], append(args, f.config.ReplicaFlags...)...)
		r.memory = f.config.Memory
		r.links = append(append(r.links, r.Inbound...), r.Etcd...)
		f.Replicas = append(f.Replicas, r)
	}
	return nil
}

// through returns the address to dial for target, adding a link if the fleet is cuttable.
func (f *Fleet) through(links *Links, target string) (string, error) {
	if !f.config.Cuttable {
		return target, nil
	}
	addresses, err := f.claimAddresses(1)
	if err != nil {
		return "", err
	}
	*links = append(*links, &Link{from: addresses[0], to: target})
	return addresses[0], nil
}

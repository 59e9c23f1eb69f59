// Package fleet runs Ration's real programs on loopback, and breaks them on
// demand. The demo, the chaos run and the measurements share it.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Config describes a fleet.
type Config struct {
	// Bin is the directory that holds leader, agent and etcd.
	Bin string
	// Rules is the rules file's text.
	Rules string
	// Members is the size of etcd. With none, the one replica embeds its own.
	Members, Replicas, Daemons int
	// Cuttable puts a proxy on each replica's links, at the price of a hop.
	Cuttable bool
	// Memory, if set, caps each replica and daemon at that many bytes, as a container would.
	Memory int64
	// ReplicaFlags and DaemonFlags are added to those that the fleet sets.
	ReplicaFlags, DaemonFlags []string
}

// Fleet is a running installation. Its processes keep their addresses and data
// when they are started again.
type Fleet struct {
	// Dir holds the rules file, etcd's data and each process's log.
	Dir      string
	Members  []*Process
	Replicas []*Replica
	Daemons  []*Daemon

	config   Config
	claims   []io.Closer
	keepLogs bool
}

// Daemon is a host's daemon.
type Daemon struct {
	*Process
	// Address serves gRPC and the libraries.
	Address string
}

// Start returns once every process is ready. The first replica leads.
func Start(ctx context.Context, config Config) (*Fleet, error) {
	if config.Replicas < 1 || config.Members == 0 && config.Replicas > 1 {
		return nil, errors.New("a fleet needs one replica, or several and an etcd")
	}
	dir, err := os.MkdirTemp("", "ration-fleet-")
	if err != nil {
		return nil, err
	}
	f := &Fleet{Dir: dir, config: config}
	if err := f.start(ctx); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Fleet) start(ctx context.Context) error {
	if err := os.WriteFile(f.rulesFile(), []byte(f.config.Rules), 0o600); err != nil {
		return err
	}
	for _, plan := range []func() error{f.planMembers, f.planReplicas, f.planDaemons} {
		if err := plan(); err != nil {
			return err
		}
	}
	if err := Launch(ctx, slices.Concat(f.Members, []*Process{f.Replicas[0].Process})...); err != nil {
		return err
	}
	if _, err := f.Leader(ctx); err != nil {
		return err
	}
	if err := Launch(ctx, f.Processes()[len(f.Members)+1:]...); err != nil {
		return err
	}
	return f.AwaitWhole(ctx)
}

func (f *Fleet) rulesFile() string { return filepath.Join(f.Dir, "rules.yaml") }

func (f *Fleet) planMembers() error {
	var cluster []string
	for i := range f.config.Members {
		addresses, err := f.claimAddresses(2)
		if err != nil {
			return err
		}
		name, clients, peers := fmt.Sprintf("etcd-%d", i+1), "http://"+addresses[0], "http://"+addresses[1]
		cluster = append(cluster, name+"="+peers)
		f.Members = append(f.Members, f.newProcess(name, "etcd", addresses[0],
			"--name", name, "--data-dir", filepath.Join(f.Dir, name),
			"--listen-client-urls", clients, "--advertise-client-urls", clients,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers))
	}
	for _, member := range f.Members {
		member.args = append(member.args, "--initial-cluster", strings.Join(cluster, ","))
	}
	return nil
}

func (f *Fleet) planDaemons() error {
	for range f.config.Daemons {
		if _, err := f.AddDaemon(); err != nil {
			return err
		}
	}
	return nil
}

// AddDaemon gives the fleet one more host. The caller launches its daemon.
func (f *Fleet) AddDaemon() (*Daemon, error) {
	addresses, err := f.claimAddresses(2)
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("host-%d", len(f.Daemons)+1)
	args := []string{"--name", name, "--leader", f.Addresses(), "--listen", addresses[0], "--http", addresses[1]}
	daemon := &Daemon{f.newProcess(name, "agent", addresses[1], append(args, f.config.DaemonFlags...)...), addresses[0]}
	daemon.memory = f.config.Memory
	f.Daemons = append(f.Daemons, daemon)
	return daemon, nil
}

// Addresses lists the replicas, as agent.Connect takes them.
func (f *Fleet) Addresses() string {
	addresses := make([]string, len(f.Replicas))
	for i, replica := range f.Replicas {
		addresses[i] = replica.Address
	}
	return strings.Join(addresses, ",")
}

// Processes lists etcd's members, then the replicas, then the daemons.
func (f *Fleet) Processes() []*Process {
	all := slices.Clone(f.Members)
	for _, replica := range f.Replicas {
		all = append(all, replica.Process)
	}
	for _, daemon := range f.Daemons {
		all = append(all, daemon.Process)
	}
	return all
}

// Crashes names each process that has ended without being told to.
func (f *Fleet) Crashes() error {
	var crashes []error
	for _, process := range f.Processes() {
		crashes = append(crashes, process.crashed())
	}
	return errors.Join(crashes...)
}

// KeepLogs makes Close leave Dir, with only the logs in it.
func (f *Fleet) KeepLogs() { f.keepLogs = true }

// Close kills every process and removes Dir.
func (f *Fleet) Close() error {
	Kill(f.Processes()...)
	for _, claim := range f.claims {
		_ = claim.Close()
	}
	if !f.keepLogs {
		return os.RemoveAll(f.Dir)
	}
	entries, err := os.ReadDir(f.Dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".log" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(f.Dir, entry.Name())))
		}
	}
	return err
}

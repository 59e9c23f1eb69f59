package rig

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/access/credential"
)

// Server is a leader or a daemon.
type Server struct {
	*Process
	// Address is for gRPC, and URL for HTTP.
	Address, URL string
	// TLS verifies the server. It is nil for a plain one.
	TLS *tls.Config
}

// Options are a server's settings.
type Options struct {
	TLS   bool
	Cores string
	Args  []string
	Env   []string
}

// Certificate is a server's files, and a configuration that trusts them.
type Certificate struct {
	CA, Cert, Key string
	Client        *tls.Config
}

// Certificate returns the rig's certificate for loopback.
func (r *Rig) Certificate() (c Certificate, err error) {
	c = Certificate{CA: r.path("ca.crt"), Cert: r.path("server.crt"), Key: r.path("server.key")}
	if _, missing := os.Stat(c.CA); missing != nil {
		if _, err := access.Generate(r.Dir, nil); err != nil {
			return c, err
		}
	}
	c.Client, err = credential.TLSFiles{CA: c.CA}.Config()
	return c, err
}

// Leader starts a replica, with an embedded etcd unless the options name one,
// and waits until it is ready.
func (r *Rig) Leader(ctx context.Context, rulesYAML string, o Options) (*Server, error) {
	dir, err := os.MkdirTemp(r.Dir, "leader-")
	if err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "rules.yaml")
	if err := os.WriteFile(file, []byte(rulesYAML), 0o600); err != nil {
		return nil, err
	}
	return r.server(ctx, "leader", o, "--rules", file, "--data-dir", filepath.Join(dir, "data"))
}

// Daemon starts a host daemon below a plain leader, and waits until it is ready.
func (r *Rig) Daemon(ctx context.Context, leader *Server, o Options) (*Server, error) {
	return r.server(ctx, "agent", o, "--leader", leader.Address)
}

func (r *Rig) server(ctx context.Context, program string, o Options, args ...string) (*Server, error) {
	addresses, err := FreeAddresses(2)
	if err != nil {
		return nil, err
	}
	s := &Server{Address: addresses[0], URL: "http://" + addresses[1]}
	args = append([]string{filepath.Join(r.Bin, program), "--listen", addresses[0], "--http", addresses[1]}, args...)
	if o.TLS {
		certificate, err := r.Certificate()
		if err != nil {
			return nil, err
		}
		s.URL, s.TLS = "https://"+addresses[1], certificate.Client
		args = append(args, "--tls-cert", certificate.Cert, "--tls-key", certificate.Key)
	}
	s.Process, err = r.Start(ctx, Command{
		Name: program, Args: append(args, o.Args...), Env: o.Env, Address: addresses[1], Cores: o.Cores, hooked: true,
	})
	if err != nil {
		return nil, err
	}
	return s, Await(ctx, startPatience, func() error {
		response, err := s.get(ctx, "/readyz")
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
}

func (s *Server) get(ctx context.Context, path string) (*http.Response, error) {
	return get(ctx, s.URL+path, s.TLS)
}

func get(ctx context.Context, url string, config *tls.Config) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%s: %s", url, response.Status), response.Body.Close())
	}
	return response, err
}

// Etcd starts a one-member etcd.
func (r *Rig) Etcd(ctx context.Context, cores string) (*Server, error) {
	addresses, err := FreeAddresses(2)
	if err != nil {
		return nil, err
	}
	s := &Server{Address: addresses[0], URL: "http://" + addresses[0]}
	peer := "http://" + addresses[1]
	s.Process, err = r.Start(ctx, Command{Name: "etcd", Address: s.Address, Cores: cores, Args: []string{
		filepath.Join(r.Bin, "etcd"), "--data-dir", r.path("etcd"), "--listen-client-urls", s.URL, "--advertise-client-urls", s.URL,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default=" + peer,
	}})
	return s, err
}

// joinTogether is how many agents start at once. They share this process's core.
const joinTogether = 250

// Agents connects n agents of the library to a server, and waits until it has answered each.
func (r *Rig) Agents(ctx context.Context, s *Server, n int) ([]*agent.Agent, error) {
	agents := make([]*agent.Agent, 0, n)
	r.Defer(func() {
		var closing sync.WaitGroup
		for _, a := range agents {
			closing.Go(func() { _ = a.Close() })
		}
		closing.Wait()
	})
	for i := range n {
		if i%joinTogether == 0 {
			if err := Await(ctx, startPatience, func() error { return Connected(agents) }); err != nil {
				return nil, err
			}
		}
		a, err := agent.Connect(ctx, s.Address, agent.WithTLS(s.TLS))
		if err != nil {
			return nil, err
		}
		agents = append(agents, a)
	}
	return agents, Await(ctx, startPatience, func() error { return Connected(agents) })
}

// Connected fails unless a server answers each of the agents.
func Connected(agents []*agent.Agent) error {
	for i, a := range slices.Backward(agents) {
		if stats := a.Stats(); a.Rules() == nil || !stats.Connected || stats.Outage {
			return fmt.Errorf("agent %d of %d has no server", i+1, len(agents))
		}
	}
	return nil
}

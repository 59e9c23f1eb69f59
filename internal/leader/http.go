package leader

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/internal/leader/web"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/serve"
)

func (r *replica) httpHandler() (http.Handler, error) {
	transport, err := r.forwarder()
	if err != nil {
		return nil, err
	}
	registry := serve.NewRegistry()
	registry.MustRegister(metrics{r})
	mux := serve.Mux(r.guard, registry, r.ready)
	mux.Handle("/v1/", admin.New(admin.Config{Store: r.rules, Guard: r.guard, Live: r, Transport: transport, Log: r.log}))
	web.Mount(mux)
	return mux, nil
}

// ready holds for standbys too, and through an outage of etcd: a rollout would
// otherwise never finish.
func (r *replica) ready() error {
	if rules, _ := r.rules.Current(); rules == nil {
		unreadable, _ := r.unreadable.Load()
		return cmp.Or(unreadable, errors.New("the rules have not been read from etcd yet"))
	}
	if now, _ := r.state.Load(); now.phase == leaving {
		return errors.New("stopping")
	}
	return nil
}

// url is where other replicas reach this one's HTTP server.
func (r *replica) url(listening net.Addr) string {
	address := listening.String()
	if tcp, ok := listening.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		host, _, _ := net.SplitHostPort(r.self.Address)
		address = net.JoinHostPort(host, strconv.Itoa(tcp.Port))
	}
	if r.guard.TLS() != nil {
		return "https://" + address
	}
	return "http://" + address
}

// forwarder carries a standby's admin requests to the leader.
func (r *replica) forwarder() (http.RoundTripper, error) {
	c := r.config
	files := credential.TLSFiles{CA: c.CAFile, Cert: c.Access.TLSCert, Key: c.Access.TLSKey, ServerName: c.ServerName}
	if _, err := files.Config(); err != nil {
		return nil, fmt.Errorf("--ca-file: %w", err)
	}
	return &http.Transport{
		IdleConnTimeout: 10 * time.Second,
		// The files are read for each connection, which follows their rotation.
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			config, err := files.Config()
			if err != nil {
				return nil, err
			}
			return (&tls.Dialer{Config: config}).DialContext(ctx, network, address)
		},
	}, nil
}

// Cluster implements admin.Live.
func (r *replica) Cluster() admin.Cluster {
	now, _ := r.state.Load()
	cluster := admin.Cluster{Unconfirmed: now.phase == unconfirmed, RulesFileError: r.rulesFileError()}
	for i, candidate := range now.view {
		cluster.Replicas = append(cluster.Replicas, admin.Replica{Address: candidate.Address, URL: candidate.Detail, Leader: i == 0})
	}
	return cluster
}

func (r *replica) rulesFileError() error {
	if r.file == nil {
		return nil
	}
	unstored, _ := r.fileError.Load()
	return cmp.Or(r.file.Err(), unstored)
}

// Ledger implements admin.Live.
func (r *replica) Ledger() (*ledger.Ledger, time.Duration) {
	now, _ := r.state.Load()
	if now.driver == nil {
		return nil, 0
	}
	return now.driver.ledger, now.driver.now()
}

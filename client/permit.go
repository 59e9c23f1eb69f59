package client

import (
	"context"
	"errors"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

// renewalsPerTTL lets a permit survive one failed renewal.
const renewalsPerTTL = 3

// heldPermit keeps a permit alive at the daemon for as long as this process is.
type heldPermit struct {
	client *Client
	id     string
	every  time.Duration
	timer  *time.Timer
}

func (c *Client) hold(decision ration.Decision, granted *daemonv1.Decision) *ration.Permit {
	if granted.GetId() == "" {
		return ration.NewPermit(decision, nil)
	}
	held := &heldPermit{client: c, id: granted.GetId(), every: daemonapi.Duration(granted.GetTtlMs()) / renewalsPerTTL}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.permits[held] = struct{}{}
	held.timer = time.AfterFunc(held.every, held.renew)
	return ration.NewPermit(decision, held.release)
}

func (p *heldPermit) renew() {
	_, err := p.client.link.call(context.Background(), &daemonv1.Call{Verb: &daemonv1.Call_Renew{Renew: &daemonv1.RenewRequest{Id: p.id}}})
	p.client.mu.Lock()
	defer p.client.mu.Unlock()
	if errors.Is(err, ErrExpired) || errors.Is(err, ration.ErrClosed) {
		delete(p.client.permits, p)
	}
	if _, held := p.client.permits[p]; held {
		p.timer.Reset(p.every)
	}
}

// release waits for the daemon, so that the permit is free when it returns.
func (p *heldPermit) release() {
	p.client.mu.Lock()
	delete(p.client.permits, p)
	p.timer.Stop()
	p.client.mu.Unlock()
	// If this fails, the permit expires.
	_, _ = p.client.link.call(context.Background(), &daemonv1.Call{Verb: &daemonv1.Call_Release{Release: &daemonv1.ReleaseRequest{Id: p.id}}})
}

package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/ration-limiter/ration/internal/leader/admin"
)

const (
	// patience bounds every wait. It is no target: it only tells a hang from a slow machine.
	patience  = time.Minute
	pollEvery = 50 * time.Millisecond
	// fetchTimeout is what asking a frozen process costs.
	fetchTimeout = time.Second
)

// Await polls check until it succeeds, for at most a minute.
func Await(ctx context.Context, what string, check func(context.Context) error) error {
	for deadline := time.Now().Add(patience); ; {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %v for %s: %w", patience, what, err)
		}
		if err := Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (p *Process) fetch(ctx context.Context, path string) ([]byte, error) {
	if !p.Running() {
		return nil, fmt.Errorf("%s is not running", p.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL()+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := p.web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s%s: %s: %s", p.Name, path, response.Status, bytes.TrimSpace(body))
	}
	return body, err
}

// Metric sums a counter or a gauge, over the samples that have every one of the label values.
func (p *Process) Metric(ctx context.Context, name string, labelValues ...string) (float64, error) {
	body, err := p.fetch(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	if families[name] == nil {
		return 0, fmt.Errorf("%s has no metric %s", p.Name, name)
	}
	var sum float64
	for _, sample := range families[name].GetMetric() {
		lacks := func(value string) bool {
			return !slices.ContainsFunc(sample.GetLabel(), func(l *dto.LabelPair) bool { return l.GetValue() == value })
		}
		if !slices.ContainsFunc(labelValues, lacks) {
			sum += sample.GetCounter().GetValue() + sample.GetGauge().GetValue()
		}
	}
	return sum, nil
}

func view[View any](ctx context.Context, r *Replica, path string) (decoded View, err error) {
	body, err := r.fetch(ctx, path)
	if err == nil {
		err = json.Unmarshal(body, &decoded)
	}
	return decoded, err
}

// Status asks the replica, which forwards to its leader.
func (r *Replica) Status(ctx context.Context) (admin.Status, error) {
	return view[admin.Status](ctx, r, "/v1/status")
}

// Explain asks the replica for a key's level and shares.
func (r *Replica) Explain(ctx context.Context, rule, key string) (admin.Explanation, error) {
	return view[admin.Explanation](ctx, r, "/v1/explain?"+url.Values{"rule": {rule}, "key": {key}}.Encode())
}

// Leader waits until one of the replicas, other than those excepted, says that it leads.
func (f *Fleet) Leader(ctx context.Context, except ...*Replica) (*Replica, error) {
	candidates := slices.DeleteFunc(slices.Clone(f.Replicas), func(r *Replica) bool { return slices.Contains(except, r) })
	return awaitOne(ctx, candidates, "ration_leader_leading")
}

// EtcdLeader waits until a member of etcd says that it leads.
func (f *Fleet) EtcdLeader(ctx context.Context) (*Process, error) {
	return awaitOne(ctx, f.Members, "etcd_server_is_leader")
}

type scraped interface {
	Metric(ctx context.Context, name string, labelValues ...string) (float64, error)
}

func awaitOne[P scraped](ctx context.Context, processes []P, gauge string) (found P, err error) {
	err = Await(ctx, gauge, func(ctx context.Context) error {
		failures := []error{errors.New("no process has it set")}
		for _, p := range processes {
			value, err := p.Metric(ctx, gauge)
			if value == 1 {
				found = p
				return nil
			}
			failures = append(failures, err)
		}
		return errors.Join(failures...)
	})
	return found, err
}

// AwaitWhole waits until every replica is in the election, and the leader has
// every daemon and waits for no other.
func (f *Fleet) AwaitWhole(ctx context.Context) error {
	return Await(ctx, "the fleet to be whole", func(ctx context.Context) error {
		status, err := f.Replicas[0].Status(ctx)
		if err != nil {
			return err
		}
		absent := func(d *Daemon) bool {
			return !slices.ContainsFunc(status.Agents, func(a admin.Agent) bool { return a.Name == d.Name && a.Connected })
		}
		if status.Unconfirmed || status.Recovering || len(status.Replicas) != len(f.Replicas) || slices.ContainsFunc(f.Daemons, absent) {
			return fmt.Errorf("its status is %+v", status)
		}
		return nil
	})
}

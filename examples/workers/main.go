// Command workers fetches a vendor's URL many times at once. However many
// copies run, on however many hosts, together they keep to the vendor's limit,
// and when the vendor answers 429 all of them pause.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"

	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/middleware"
)

const workers = 8

func main() {
	url := flag.String("url", "http://127.0.0.1:8000/", "the vendor's URL")
	jobs := flag.Int("jobs", 50, "how many times to fetch it")
	flag.Parse()
	ctx := context.Background()
	limits, err := agent.Connect(ctx, "")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(work(ctx, limits, http.DefaultTransport, *url, *jobs), limits.Close()); err != nil {
		log.Fatal(err)
	}
	log.Printf("%d jobs done", *jobs)
}

func work(ctx context.Context, limits *agent.Agent, network http.RoundTripper, url string, jobs int) error {
	vendor := &http.Client{Transport: &middleware.Transport{Limiter: limits.Limiter("vendor"), Base: network, PauseFleet: true}}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for range jobs {
		group.Go(func() error { return fetch(ctx, vendor, url) })
	}
	return group.Wait()
}

func fetch(ctx context.Context, vendor *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := vendor.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the vendor answered %s", response.Status)
	}
	return nil
}

// Command demo shows three hosts holding one limit while the load moves between
// them and their leader is killed.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/ration-limiter/ration/internal/testkit/fleet"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

const (
	rule, key = "api", "acme"
	// A small burst lets admissions follow the rate closely enough to see.
	limit, burst = 1000, 200
	hosts        = 3
	frameEvery   = 250 * time.Millisecond
)

type flags struct {
	Stay bool `help:"Keep the load moving after the show, until Ctrl-C, to look at the web page."`
}

func main() {
	fleet.Main("demo", "Shows three hosts holding one limit.", &flags{})
}

// demo is a running show.
type demo struct {
	fleet *fleet.Fleet
	doors []offer.Door
	// victim leads first. The page is that of the survivor, which forwards until it leads.
	victim, survivor *fleet.Replica
	screen           screen
	began            time.Time
	log              *offer.Log

	mu     sync.Mutex
	title  string
	killed bool
}

func (f *flags) Run(ctx context.Context, bin string) (err error) {
	fmt.Println("Starting etcd, two replicas of the leader and three daemons...")
	running, err := fleet.Start(ctx, fleet.Config{
		Bin: bin, Members: 1, Replicas: 2, Daemons: hosts,
		Rules: fmt.Sprintf("rules: [{name: %s, limit: %d/s, burst: %d}]\n", rule, limit, burst),
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, running.Crashes(), running.Close()) }()
	d := &demo{fleet: running, victim: running.Replicas[0], survivor: running.Replicas[1], screen: newScreen(os.Stdout)}
	if d.doors, err = offer.Clients(ctx, running.Daemons, rule); err != nil {
		return err
	}
	fmt.Printf("One limit of %d/s, with a burst of %d. The web page: %s/\n\n", limit, burst, d.survivor.URL())

	d.began = time.Now()
	if err := d.show(ctx); err != nil {
		return err
	}
	if err := summarize(os.Stdout, d.log.Since(0)); err != nil {
		return err
	}
	if !f.Stay {
		_, err := fmt.Println("To look around the web page for longer: make demo ARGS=--stay")
		return err
	}
	fmt.Printf("\nThe load keeps moving, at %s/ until Ctrl-C.\n", d.survivor.URL())
	for ctx.Err() == nil {
		for _, s := range scenes() {
			(&offer.Log{Rule: rule, Epoch: d.began}).Offer(ctx, d.doors, s.arrivals())
		}
	}
	return nil
}

// show plays the scenes, and draws until they are over.
func (d *demo) show(ctx context.Context) error {
	d.log, d.title = &offer.Log{Rule: rule, Epoch: d.began}, scenes()[0].title
	playing, stop := context.WithCancel(ctx)
	var player sync.WaitGroup
	defer player.Wait()
	defer stop()
	player.Go(func() {
		defer stop()
		d.play(playing)
	})
	for fleet.Sleep(playing, frameEvery) == nil {
		if err := d.screen.draw(d.frame(ctx)); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (d *demo) play(ctx context.Context) {
	for _, s := range scenes() {
		if s.kill {
			fleet.Kill(d.victim.Process)
		}
		d.mu.Lock()
		d.title, d.killed = s.title, d.killed || s.kill
		d.mu.Unlock()
		d.log.Offer(ctx, d.doors, s.arrivals())
	}
}

// frame takes demand and admissions from the calls themselves, and only the shares from the leader.
func (d *demo) frame(ctx context.Context) frame {
	d.mu.Lock()
	f := frame{title: d.title, at: time.Since(d.began), leader: "being elected"}
	killed := d.killed
	d.mu.Unlock()
	f.count(d.log.Since(f.at - rateWindow))

	ctx, cancel := context.WithTimeout(ctx, frameEvery)
	defer cancel()
	leader := d.victim
	if killed {
		leader = d.survivor
	}
	// Between two leaders nobody can say what the shares are.
	if explanation, err := leader.Explain(ctx, rule, key); err == nil {
		f.leader, f.sharesKnown = leader.Name, true
		for _, holder := range explanation.Hosts {
			for i, daemon := range d.fleet.Daemons {
				if daemon.Name == holder.Name {
					f.hosts[i].share = holder.Share
				}
			}
		}
	}
	if killed {
		f.leader += " (" + d.victim.Name + " was killed)"
	}
	return f
}

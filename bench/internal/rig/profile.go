package rig

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"

	"golang.org/x/sync/errgroup"
)

// Profiled calls work, which takes about d. If profiles are wanted, it writes
// the CPU profiles of this process and of Ration's servers, and their heaps.
func (r *Rig) Profiled(ctx context.Context, name string, d time.Duration, work func() error) error {
	if r.Profile == "" {
		return work()
	}
	if err := os.MkdirAll(r.Profile, 0o750); err != nil {
		return err
	}
	prefix := filepath.Join(r.Profile, name)
	own, err := os.Create(prefix + ".caller.cpu")
	if err != nil {
		return err
	}
	defer own.Close()
	if err := pprof.StartCPUProfile(own); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	var group errgroup.Group
	for _, p := range r.Processes {
		if p.pprof == "" || p.CPU() == 0 {
			continue
		}
		url, file := "http://"+p.pprof+"/debug/pprof/", fmt.Sprintf("%s.%s-%d", prefix, p.Name, p.index)
		group.Go(func() error {
			if err := download(ctx, fmt.Sprintf("%sprofile?seconds=%d", url, max(d/time.Second, 1)), file+".cpu"); err != nil {
				return err
			}
			return download(ctx, url+"heap", file+".heap")
		})
	}
	group.Go(work)
	return group.Wait()
}

func download(ctx context.Context, url, file string) error {
	response, err := get(ctx, url, nil)
	if err != nil {
		return fmt.Errorf("no profile; was the server built with make's PROFILE? %w", err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(file, data, 0o600)
}

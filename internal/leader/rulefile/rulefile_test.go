package rulefile_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/ration-limiter/ration/internal/leader/rulefile"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func limited(limit string) string { return "rules:\n- {name: a, limit: " + limit + "}\n" }

func open(t *testing.T, path string, log *zap.Logger) *rulefile.File {
	t.Helper()
	f, err := rulefile.Open(path, log)
	require.NoError(t, err)
	t.Cleanup(f.Close)
	return f
}

// inForce returns the limit after as long as any edit may take to be seen.
func inForce(f *rulefile.File) string {
	time.Sleep(650 * time.Millisecond)
	set, _ := f.Rules()
	return set.Get("a").Limit.String()
}

func TestEveryWayOfSavingIsSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "rules.yaml")
		write(t, path, limited("1/s"))
		f := open(t, path, zap.NewNop())
		_, changed := f.Rules()

		write(t, path+".new", limited("2/s"))
		require.NoError(t, os.Rename(path+".new", path))
		assert.Equal(t, "2/s", inForce(f), "a rename")
		<-changed

		before, err := os.Stat(path)
		require.NoError(t, err)
		write(t, path, limited("3/s"))
		require.NoError(t, os.Chtimes(path, before.ModTime(), before.ModTime()))
		assert.Equal(t, "3/s", inForce(f), "in place, with the same size and time")
	})
}

func TestAConfigMapsSymlinkSwapIsSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		t.Chdir(t.TempDir())
		write(t, "..1/rules.yaml", limited("1/s"))
		require.NoError(t, os.Symlink("..1", "..data"))
		require.NoError(t, os.Symlink("..data/rules.yaml", "rules.yaml"))
		f := open(t, "rules.yaml", zap.NewNop())

		write(t, "..2/rules.yaml", limited("2/s"))
		require.NoError(t, os.Symlink("..2", "..data_tmp"))
		require.NoError(t, os.Rename("..data_tmp", "..data"))
		require.NoError(t, os.RemoveAll("..1"))
		assert.Equal(t, "2/s", inForce(f))
	})
}

func TestAHalfWrittenFileIsNotTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, whole := filepath.Join(t.TempDir(), "rules.yaml"), limited("1/s")+"- {name: b, limit: 1/s}\n"
		write(t, path, whole)
		core, logs := observer.New(zap.InfoLevel)
		f := open(t, path, zap.New(core))
		time.Sleep(50 * time.Millisecond)
		for _, part := range []string{"", limited("1/s"), whole} {
			write(t, path, part)
			time.Sleep(90 * time.Millisecond)
		}
		assert.Equal(t, "1/s", inForce(f))
		assert.Empty(t, logs.All())
	})
}

func TestABadFileLeavesTheLastGoodRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "rules.yaml")
		_, err := rulefile.Open(path, zap.NewNop())
		require.ErrorIs(t, err, os.ErrNotExist)

		write(t, path, limited("1/s"))
		core, logs := observer.New(zap.ErrorLevel)
		f := open(t, path, zap.New(core))
		for cause, spoil := range map[string]func(){
			"rules.yaml: line 2": func() { write(t, path, limited("fast")) },
			"is empty":           func() { write(t, path, "") },
			"no such file":       func() { require.NoError(t, os.Remove(path)) },
		} {
			spoil()
			assert.Equal(t, "1/s", inForce(f))
			assert.ErrorContains(t, f.Err(), cause)
			assert.Len(t, logs.TakeAll(), 1)
		}
		write(t, path, limited("2/s"))
		assert.Equal(t, "2/s", inForce(f))
		assert.NoError(t, f.Err())
	})
}

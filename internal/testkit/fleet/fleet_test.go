package fleet

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// scripted returns a directory whose leader is a shell script. The real
// programs are run by make chaos-short.
func scripted(t *testing.T, script string) string {
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "leader"), []byte("#!/bin/sh\n"+script), 0o700))
	return bin
}

func TestAFailedStartSaysWhyAndLeavesNothing(t *testing.T) {
	bin, temp := scripted(t, `echo "no luck with [$RATION_ETCD]"; exit 3`), t.TempDir()
	t.Setenv("TMPDIR", temp)
	t.Setenv("RATION_ETCD", "the user's own")

	_, err := Start(t.Context(), Config{Bin: bin, Replicas: 1})
	assert.ErrorContains(t, err, "replica-1 ended by itself (exit status 3)")
	assert.ErrorContains(t, err, "no luck with []")
	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestCloseEndsAFrozenProcessAndCanKeepItsLog(t *testing.T) {
	f := &Fleet{Dir: t.TempDir(), config: Config{Bin: scripted(t, "exec sleep 600"), Replicas: 1, Cuttable: true}}
	require.NoError(t, os.WriteFile(f.rulesFile(), nil, 0o600))
	require.NoError(t, f.planReplicas())
	replica := f.Replicas[0]
	require.NoError(t, replica.start())
	replica.Freeze()
	assert.True(t, replica.Running())
	assert.Error(t, new(Fleet).claim(replica.HTTP), "another fleet takes the port")

	f.KeepLogs()
	require.NoError(t, f.Close())
	assert.False(t, replica.Running())
	assert.NoError(t, f.Crashes())
	assert.FileExists(t, replica.log)
	assert.NoFileExists(t, f.rulesFile())
}

func TestACappedProcessGetsBothLimitsAndItsArguments(t *testing.T) {
	bin := scripted(t, `echo "$(ulimit -d) KiB, $GOMEMLIMIT B, [$1]"; exit 3`)
	_, err := Start(t.Context(), Config{Bin: bin, Replicas: 1, Memory: 100 << 20})
	assert.ErrorContains(t, err, "192512 KiB, 94371840 B, [--listen]")
}

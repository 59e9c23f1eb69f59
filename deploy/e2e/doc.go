// Package e2e installs the chart on a real cluster and takes it through faults
// under load. Its test has the build tag e2e; `make e2e` runs it.
package e2e

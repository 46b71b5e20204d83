// Package soak puts Sexton's promises under stress, on a real control plane:
// random histories that package model judges, a fault at every API call, replicas
// that die, and watches that lag. Sexton reaches the API server through a proxy, which
// causes the faults and keeps a ledger of every release and deletion.
package soak

import (
	"testing"

	"sexton.dev/sexton/test/harness"
)

func TestMain(m *testing.M) {
	harness.Main(m)
}

package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"sexton.dev/sexton/test/controlplane"
)

// thrifty saves the processor time that a control plane would spend on what no test needs.
var thrifty = controlplane.Options{
	// Many control planes share the cores, and each idle thread would spin in search of work.
	Env: []string{lazyCollection, fmt.Sprint("GOMAXPROCS=", max(1, cores/2))},
	APIServerFlags: []string{
		"--enable-priority-and-fairness=false", "--max-requests-inflight=0", "--max-mutating-requests-inflight=0",
	},
	// The limit is otherwise 20 calls a second, which tests would share.
	ControllerManagerFlags: []string{"--kube-api-qps=200", "--kube-api-burst=400"},
}

// lazyCollection trades memory for processor time.
const lazyCollection = "GOGC=300"

// newForTests gives the webhook the longest timeout that Kubernetes allows. It
// fails open, and links at admission only if its look-ups are answered in time,
// which a machine that is full of tests cannot promise within the usual five seconds.
func newForTests(t T) *Env {
	t.Helper()
	env := New(t, thrifty)
	env.Sexton.usualEnv = []string{lazyCollection}
	env.Sexton.WebhookTimeout = 30 * time.Second
	return env
}

var suite = &program{ctx: context.Background()}

// Main is the body of TestMain in a package that uses [Shared] or [Private].
func Main(m *testing.M) {
	// The lanes set the limits. A -parallel on the command line is parsed later, and wins.
	err := flag.Set("test.parallel", "1000")
	status := m.Run()
	if err := errors.Join(err, endLastGeneration(), suite.close()); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		status = 1
	}
	os.Exit(status)
}

// Shared makes t parallel, and gives it a scope on the control plane and the
// running Sexton that it shares with others.
func Shared(t *testing.T) *Env {
	t.Helper()
	sharedLane.enter(t)
	env, err := joinGeneration(t)
	if err != nil {
		t.Fatalf("starting the shared control plane: %v", err)
	}
	if !env.Sexton.Running() {
		t.Fatalf("the shared Sexton has ended:\n%s", lastLines(env.Sexton.Log(), ""))
	}
	must(t, starts.Wait(t.Context()), "waiting for a turn")
	env = env.Scope(t)
	env.lane = sharedLane
	return env
}

// Private makes t parallel, and gives it a control plane of its own.
// Sexton is installed there, and runs from env.Sexton.Start().
func Private(t *testing.T) *Env {
	t.Helper()
	privateLane.enter(t)
	return newForTests(t)
}

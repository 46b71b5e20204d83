package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

var suite = &program{ctx: context.Background()}

// Main is the body of TestMain in a package that uses [Shared] or [Private].
func Main(m *testing.M) {
	// The lanes set the limits. A -parallel on the command line is parsed later, and wins.
	err := flag.Set("test.parallel", "1000")
	status := m.Run()
	err = errors.Join(err, endLastGeneration(), suite.close())
	stopIdlePlanes()
	if err != nil {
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
		t.Fatalf("the shared Sexton has ended:\n%s", lastLines(env.Sexton.Log()))
	}
	must(t, starts.Wait(t.Context()), "waiting for a turn")
	env = env.Scope(t)
	env.lane = sharedLane
	return env
}

// Private makes t parallel, and gives it a control plane that no other test is using.
// Sexton is installed there, and runs from env.Sexton.Start().
func Private(t *testing.T) *Env {
	t.Helper()
	privateLane.enter(t)
	env := borrowPlane(t)
	explainTimeouts(t, env)
	if !env.Plane.Collecting() {
		must(t, env.Plane.RestartControllerManager(), "starting the controller manager")
	}
	return env
}

var cores = runtime.GOMAXPROCS(0)

// Tests mostly wait, so more run at once than there are cores. The limits keep
// their bursts from starving the webhook. Each sort of test has its own, so
// that the long ones begin at once, and do not queue behind the many short ones.
var (
	sharedLane        = newLane(min(5*cores, 32))
	interruptibleLane = newLane(min(4*cores, 16))
	privateLane       = newLane(min(2*cores, 8))
)

// starts spreads out the tests that one event sets free, since a test is busiest when it begins.
var starts = rate.NewLimiter(rate.Every(600*time.Millisecond/time.Duration(cores)), 1)

// A lane limits how many tests run at once.
type lane struct {
	places *semaphore.Weighted
	// entrance lets one new test at a time queue for a place, so that one that stood aside is soon back.
	entrance sync.Mutex
}

func newLane(places int) *lane {
	return &lane{places: semaphore.NewWeighted(int64(places))}
}

// enter makes t parallel, and holds a place for it until it ends.
func (l *lane) enter(t *testing.T) {
	t.Helper()
	t.Parallel()
	l.entrance.Lock()
	defer l.entrance.Unlock()
	must(t, l.places.Acquire(t.Context(), 1), "waiting for a turn")
	t.Cleanup(func() { l.places.Release(1) })
}

// standAside lends a test's place to another for a long wait.
func (l *lane) standAside(wait func()) {
	l.places.Release(1)
	// Also when wait fails the test, whose clean-up gives the place back. Without a deadline neither call fails.
	defer func() {
		_ = l.places.Acquire(context.Background(), 1)
		_ = starts.Wait(context.Background())
	}()
	wait()
}

package soak

import (
	"net/http"
	"os"
	"slices"
	"testing"
)

// The calls share the faults among them, and the API server restarts after every
// third write. Sexton is killed after each write, but after no read, which changes
// nothing that it could find again. With SOAK_ALL_FAULTS set, every call meets
// every fault and the kill, and every write the restart.
func TestDeletionEndsTheSameWhicheverCallFails(t *testing.T) {
	newFaultEnv(t).failEveryCall()
}

// Here Sexton's finalizer comes off early, so the owner goes at its release, and nothing waits for the rest.
func TestDeletionEndsTheSameWhicheverCallFailsAfterTheOwnerHasGone(t *testing.T) {
	e := newFaultEnv(t)
	e.referencesOnly = true
	e.failEveryCall()
}

func (e faultEnv) failEveryCall() {
	points := e.learnCalls()
	all := os.Getenv("SOAK_ALL_FAULTS") != ""
	share := func(points []point, turn, of int) (taken []point) {
		for i, p := range points {
			if all || i%of == turn {
				taken = append(taken, p)
			}
		}
		return taken
	}
	own := slices.DeleteFunc(slices.Clone(points), point.shared)
	writes := slices.DeleteFunc(slices.Clone(own), func(p point) bool { return !p.writes() })
	e.t.Logf("A deletion takes %d calls, of which %d write", len(points), len(writes))

	var aimed, missed int
	inject := func(e faultEnv, points []point, f fault, interrupt func(resume func())) {
		aimed += len(points)
		missed += e.inject(points, f, interrupt)
	}
	faults := []struct {
		name string
		fault
	}{
		{"with a server error", fault{status: http.StatusInternalServerError}},
		{"with too many requests", fault{status: http.StatusTooManyRequests}},
		{"with a conflict", fault{status: http.StatusConflict}},
		{"with a lost reply", fault{}},
	}
	for turn, f := range faults {
		e.run(f.name, func(e faultEnv) {
			inject(e, share(points, turn, len(faults)), f.fault, nil)
		})
	}
	// A stop after a refused call is a stop after the call before it.
	e.run("and Sexton is killed", func(e faultEnv) {
		stops := writes
		if all {
			stops = own
		}
		inject(e, stops, fault{halt: true}, func(resume func()) {
			e.Sexton.Kill()
			resume()
			e.startSexton()
		})
	})
	e.run("and the API server restarts", func(e faultEnv) {
		inject(e, share(writes, 0, 3), fault{halt: true}, func(resume func()) {
			e.Plane.StopAPIServer()
			resume()
			if err := e.Plane.StartAPIServer(e.t.Context()); err != nil {
				e.t.Fatalf("restarting the API server: %v", err)
			}
		})
	})
	// How often Sexton repeats a call depends on timing, and Kubernetes may be first to delete by a reference.
	if missed > aimed/3 {
		e.t.Errorf("only %d of %d faults were injected", aimed-missed, aimed)
	}
}

// learnCalls lists the calls of a deletion. It keeps those that two runs have
// in common, which leaves out housekeeping and most of what depends on timing.
func (e faultEnv) learnCalls() []point {
	var runs [2][]point
	for i := range runs {
		all := e.newCases(1)
		observer := newFaultInjector(fault{}, nil)
		e.proxy.intercept(observer.intercept)
		e.deleteOwners(all)
		e.expectTheEnd(all, func(*faultCase) string { return "with no fault" })
		runs[i] = observer.callsOf(all[0].name)
	}
	var points []point
	for _, p := range runs[0] {
		if slices.Contains(runs[1], p) && !slices.Contains(points, p) {
			points = append(points, p)
		}
	}
	if e.t.Failed() || !slices.ContainsFunc(points, point.writes) {
		e.t.Fatalf("the runs without a fault failed, or showed no write: %q", points)
	}
	return points
}

// inject runs a case for each point, and counts the cases that never came to their point.
// If the fault halts the cases, interrupt runs once all have halted.
func (e faultEnv) inject(points []point, f fault, interrupt func(resume func())) (missed int) {
	all := e.newCases(len(points))
	targets := map[string]point{}
	for i, c := range all {
		targets[c.name] = points[i]
	}
	injector := newFaultInjector(f, targets)
	e.proxy.intercept(injector.intercept)
	e.deleteOwners(all)
	if f.halt {
		e.Eventually("every case has halted or ended", func() bool {
			cluster := e.look()
			running := func(c *faultCase) bool {
				return !injector.hasInjected(c.name) && len(e.judge(cluster, c).awaited) > 0
			}
			return !slices.ContainsFunc(all, running)
		})
		interrupt(injector.resume)
	}
	e.expectTheEnd(all, func(c *faultCase) string { return "with a fault at " + targets[c.name].String() })

	for _, c := range all {
		if !injector.hasInjected(c.name) {
			e.t.Logf("%s ended without %s", c.name, targets[c.name])
			missed++
		}
	}
	return missed
}

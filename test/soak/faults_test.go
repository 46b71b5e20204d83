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
	openTheatre(t).failEveryCall()
}

// Here Sexton's finalizer comes off early, so the owner goes at its release, and nothing waits for the rest.
func TestDeletionEndsTheSameWhicheverCallFailsAfterTheOwnerHasGone(t *testing.T) {
	th := openTheatre(t)
	th.referencesOnly = true
	th.failEveryCall()
}

func (th theatre) failEveryCall() {
	points, all := th.rehearse(), os.Getenv("SOAK_ALL_FAULTS") != ""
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
	th.t.Logf("A deletion takes %d calls, of which %d write", len(points), len(writes))

	var aimed, missed int
	strike := func(th theatre, points []point, f fault, interrupt func(resume func())) {
		aimed += len(points)
		missed += th.strike(points, f, interrupt)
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
		th.run(f.name, func(th theatre) {
			strike(th, share(points, turn, len(faults)), f.fault, nil)
		})
	}
	// A stop after a refused call is a stop after the call before it.
	th.run("and Sexton is killed", func(th theatre) {
		stops := writes
		if all {
			stops = own
		}
		strike(th, stops, fault{halt: true}, func(resume func()) {
			th.Sexton.Kill()
			resume()
			th.startSexton()
		})
	})
	th.run("and the API server restarts", func(th theatre) {
		strike(th, share(writes, 0, 3), fault{halt: true}, func(resume func()) {
			th.Plane.StopAPIServer()
			resume()
			if err := th.Plane.StartAPIServer(th.t.Context()); err != nil {
				th.t.Fatalf("restarting the API server: %v", err)
			}
		})
	})
	// How often Sexton repeats a call depends on timing, and Kubernetes may be first to delete by a reference.
	if missed > aimed/3 {
		th.t.Errorf("only %d of %d faults struck", aimed-missed, aimed)
	}
}

// rehearse learns the calls of a deletion. It keeps those that two runs have
// in common, which leaves out housekeeping and most of what depends on timing.
func (th theatre) rehearse() []point {
	var runs [2][]point
	for i := range runs {
		all, observer := th.newScenes(1), newSaboteur(fault{}, nil)
		th.proxy.intercept(observer.intercept)
		th.deleteOwners(all)
		th.expectTheEnd(all, func(*scene) string { return "with no fault" })
		runs[i] = observer.callsOf(all[0].name)
	}
	var points []point
	for _, p := range runs[0] {
		if slices.Contains(runs[1], p) && !slices.Contains(points, p) {
			points = append(points, p)
		}
	}
	if th.t.Failed() || !slices.ContainsFunc(points, point.writes) {
		th.t.Fatalf("the rehearsal failed, or showed no write: %q", points)
	}
	return points
}

// strike plays a scene for each point, and counts those that never came to it.
// If the fault halts them, interrupt runs once all have halted.
func (th theatre) strike(points []point, f fault, interrupt func(resume func())) (missed int) {
	all, targets := th.newScenes(len(points)), map[string]point{}
	for i, s := range all {
		targets[s.name] = points[i]
	}
	saboteur := newSaboteur(f, targets)
	th.proxy.intercept(saboteur.intercept)
	th.deleteOwners(all)
	if f.halt {
		th.Eventually("every scene has halted or ended", func() bool {
			cluster := th.look()
			return !slices.ContainsFunc(all, func(s *scene) bool { return !saboteur.hasStruck(s.name) && len(th.judge(cluster, s).awaited) > 0 })
		})
		interrupt(saboteur.resume)
	}
	th.expectTheEnd(all, func(s *scene) string { return "struck at " + targets[s.name].String() })

	for _, s := range all {
		if !saboteur.hasStruck(s.name) {
			th.t.Logf("%s ended without %s", s.name, targets[s.name])
			missed++
		}
	}
	return missed
}

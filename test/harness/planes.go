package harness

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/rest"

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

// starting limits the control planes that start at once. Each keeps a core busy for
// seconds, which the webhooks of running tests must not have to wait for.
var starting = semaphore.NewWeighted(int64(cores))

func startPlane(t T, options controlplane.Options) *controlplane.ControlPlane {
	t.Helper()
	must(t, starting.Acquire(t.Context(), 1), "waiting for a turn")
	defer starting.Release(1)
	plane, err := controlplane.Start(t.Context(), options)
	must(t, err, "starting the control plane")
	return plane
}

// A reusablePlane has Sexton installed. It serves one user after another, and is reset in between.
type reusablePlane struct {
	*controlplane.ControlPlane
	installed   *controlplane.Baseline
	credentials *rest.Config
}

var idlePlanes struct {
	sync.Mutex
	planes []*reusablePlane
}

// borrowPlane is like [New], on a control plane that an earlier user has left if there is one.
// The controller manager may be stopped.
func borrowPlane(t T) *Env {
	t.Helper()
	plane := takeIdlePlane()
	if plane == nil {
		plane = &reusablePlane{ControlPlane: startPlane(t, thrifty)}
	}
	t.Cleanup(func() { plane.giveBack(t) })

	if plane.installed == nil {
		plane.credentials = install(envOn(t, plane.ControlPlane))
		var err error
		plane.installed, err = plane.Baseline(t.Context())
		must(t, err, "reading the control plane's state")
	} else {
		must(t, plane.Reset(t.Context(), plane.installed), "resetting the control plane")
	}
	env := envOn(t, plane.ControlPlane)
	env.Sexton = newSexton(env, rest.CopyConfig(plane.credentials))
	env.Sexton.usualEnv = []string{lazyCollection}
	return env
}

func takeIdlePlane() *reusablePlane {
	idlePlanes.Lock()
	defer idlePlanes.Unlock()
	if len(idlePlanes.planes) == 0 {
		return nil
	}
	plane := idlePlanes.planes[0]
	idlePlanes.planes = idlePlanes.planes[1:]
	return plane
}

// giveBack keeps no control plane of a failed test, so that one failure cannot cause another.
func (p *reusablePlane) giveBack(t T) {
	if t.Failed() || !p.CanReset() {
		p.Stop()
		return
	}
	p.StopControllerManager()
	idlePlanes.Lock()
	defer idlePlanes.Unlock()
	idlePlanes.planes = append(idlePlanes.planes, p)
}

func stopIdlePlanes() {
	for plane := takeIdlePlane(); plane != nil; plane = takeIdlePlane() {
		plane.Stop()
	}
}

// A generation is a shared control plane with its Sexton. Tests leave their
// CRDs behind, and each one slows discovery and every namespace's deletion, so
// after generationSize tests the next ones get an empty control plane.
type generation struct {
	program *program
	start   func() (*Env, error)
	// joined counts the tests that were given it, and running those that have not ended.
	joined, running int
}

const generationSize = poolSize

var generations struct {
	sync.Mutex
	current *generation
	made    int
}

func newGeneration(first bool) *generation {
	g := &generation{program: &program{ctx: context.Background()}}
	g.start = sync.OnceValues(func() (env *Env, err error) {
		err = g.program.do(func(t T) {
			env = borrowPlane(t)
			env.fillPool()
			if first {
				env.Sexton.detectRaces()
			}
			env.Sexton.Start()
		})
		return env, err
	})
	return g
}

func joinGeneration(t *testing.T) (*Env, error) {
	generations.Lock()
	if generations.current == nil {
		generations.made++
		generations.current = newGeneration(generations.made == 1)
	}
	g := generations.current
	g.joined++
	g.running++
	if g.joined == generationSize {
		generations.current = nil
	}
	generations.Unlock()

	t.Cleanup(func() {
		generations.Lock()
		g.running--
		over := g.running == 0 && g.joined == generationSize
		generations.Unlock()
		if over {
			must(t, g.program.close(), "stopping the shared control plane")
		}
	})
	return g.start()
}

func endLastGeneration() error {
	if generations.current == nil {
		return nil
	}
	return generations.current.program.close()
}

package harness

import (
	"context"
	"sync"
	"testing"
)

// A generation is a shared control plane with its Sexton. Tests leave their
// CRDs behind, and each one slows discovery and every namespace's deletion, so
// after generationSize tests the next ones get a new control plane.
type generation struct {
	program *program
	start   func() (*Env, error)
	// joined counts the tests that were given it, and running those that have not ended.
	joined, running int
}

const generationSize = 32

var generations struct {
	sync.Mutex
	current *generation
	made    int
}

func newGeneration(first bool) *generation {
	g := &generation{program: &program{ctx: context.Background()}}
	g.start = sync.OnceValues(func() (env *Env, err error) {
		err = g.program.do(func(t T) {
			env = newForTests(t)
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

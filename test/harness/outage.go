package harness

import (
	"sync"
	"testing"
)

// An outage stops a shared Sexton once every test that uses it has asked for
// that, and starts it again when the last of them is done.
type outage struct {
	env *Env

	mu sync.Mutex
	// Each of the users is busy with Sexton up, waiting for it to go down, or inside an outage.
	users, waiting, inside int
	changed                *sync.Cond
	restartErr             error
}

var sharedOutage = sync.OnceValues(func() (*outage, error) {
	o := &outage{}
	o.changed = sync.NewCond(&o.mu)
	return o, suite.do(func(t T) {
		o.env = borrowPlane(t)
		o.env.fillPool()
		o.env.Sexton.detectRaces()
		o.env.Sexton.Start()
	})
})

// Interruptible is like [Shared], on a second control plane, where a test may
// call [Env.WhileSextonIsDown]. Sexton is up at all other times.
func Interruptible(t *testing.T) *Env {
	t.Helper()
	interruptibleLane.enter(t)
	o, err := sharedOutage()
	must(t, err, "starting the interruptible control plane")
	must(t, starts.Wait(t.Context()), "waiting for a turn")
	o.step(func() { o.users++ }, o.isOver)
	t.Cleanup(func() { o.step(func() { o.users-- }, func() bool { return true }) })
	return o.env.Scope(t)
}

// WhileSextonIsDown kills Sexton, runs meanwhile, and returns once Sexton is
// ready again. The Env must come from [Interruptible].
func (e *Env) WhileSextonIsDown(meanwhile func()) {
	e.t.Helper()
	o, _ := sharedOutage() // Interruptible has reported any error.
	if o.env == nil || o.env.Sexton != e.Sexton {
		e.t.Fatalf("WhileSextonIsDown needs an Env from Interruptible")
	}
	o.begin()
	func() {
		defer o.end() // Also when meanwhile fails the test, or the others would wait for ever.
		meanwhile()
	}()
	o.mu.Lock()
	defer o.mu.Unlock()
	must(e.t, o.restartErr, "starting Sexton again")
}

func (o *outage) isOver() bool { return o.inside == 0 }

func (o *outage) begin() {
	o.step(func() { o.waiting++ }, func() bool { return !o.isOver() })
}

func (o *outage) end() {
	o.step(func() {
		o.inside--
		if o.isOver() {
			o.restartErr = suite.do(func(T) { o.env.Sexton.Start() })
		}
	}, o.isOver)
}

// step makes a change, begins the outage if everybody is waiting for it, and waits for a condition.
func (o *outage) step(change func(), until func() bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	if o.isOver() && o.waiting > 0 && o.waiting == o.users {
		o.env.Sexton.Kill()
		o.inside, o.waiting = o.waiting, 0
	}
	o.changed.Broadcast()
	for !until() {
		o.changed.Wait()
	}
}

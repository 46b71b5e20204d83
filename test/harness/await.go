package harness

import (
	"os"
	"time"

	"sigs.k8s.io/yaml"
)

// Patience is how long anything is awaited. It is generous, because it bounds
// only a failing test, and the machine may be busy. SEXTON_TEST_PATIENCE
// shortens it, for a test that is expected to fail.
var Patience = func() time.Duration {
	if patience, err := time.ParseDuration(os.Getenv("SEXTON_TEST_PATIENCE")); err == nil {
		return patience
	}
	return 2 * time.Minute
}()

// poll reports whether done became true within limit. It slows down, so that
// many waiting tests do not load the API server.
func (c *Client) poll(limit time.Duration, done func() bool) bool {
	c.t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 20 * time.Millisecond; !done(); pause = min(pause*3/2, 500*time.Millisecond) {
		if !time.Now().Before(deadline) {
			return false
		}
		c.sleep(pause)
	}
	return true
}

func (c *Client) sleep(period time.Duration) {
	c.t.Helper()
	select {
	case <-c.t.Context().Done():
		c.t.Fatalf("interrupted: %v", c.t.Context().Err())
	case <-time.After(period):
	}
}

// Eventually waits for a condition. what completes "waiting until ...".
func (c *Client) Eventually(what string, holds func() bool) {
	c.t.Helper()
	if !c.poll(Patience, holds) {
		c.t.Fatalf("gave up waiting until %s", what)
	}
}

// Await returns the object once a condition holds for it. what completes
// "waiting until the object ...". It fails at once if the object goes.
func (c *Client) Await(object *Object, what string, holds func(*Object) bool) *Object {
	c.t.Helper()
	held := c.poll(Patience, func() bool {
		object = c.Get(object)
		return holds(object)
	})
	if !held {
		c.t.Fatalf("gave up waiting until %s %s:\n%s", Describe(object), what, show(object))
	}
	return object
}

// AwaitGone waits until each object has gone.
func (c *Client) AwaitGone(objects ...*Object) {
	c.t.Helper()
	for _, object := range objects {
		var current *Object
		gone := c.poll(Patience, func() bool {
			current = c.Find(object)
			return current == nil
		})
		if !gone {
			c.t.Fatalf("gave up waiting until %s has gone:\n%s", Describe(object), show(current))
		}
	}
}

func show(value any) string {
	text, err := yaml.Marshal(value)
	if err != nil {
		return err.Error()
	}
	return string(text[:min(len(text), 8000)])
}

// Quiet is long enough for Sexton to have acted, unless the machine is busy.
const Quiet = 3 * time.Second

// operatorLookUp covers Sexton's next look at an operator, which no watch brings.
const operatorLookUp = 2 * time.Second

// Survive checks that no object goes or begins to, as [Env.Stays] would.
// The garbage collector gets its turn too.
func (e *Env) Survive(objects ...*Object) {
	e.t.Helper()
	e.spared(objects, "is being deleted", func(_, current *Object) bool { return !Terminating(current) })
}

// Untouched is [Env.Survive] for any write since these versions of the objects.
func (e *Env) Untouched(objects ...*Object) {
	e.t.Helper()
	e.spared(objects, "was written to", func(given, current *Object) bool {
		return given.GetResourceVersion() == current.GetResourceVersion()
	})
}

func (e *Env) spared(objects []*Object, complaint string, holds func(given, current *Object) bool) {
	e.t.Helper()
	referencing := false
	check := func() {
		e.t.Helper()
		for _, object := range objects {
			current := e.Get(object)
			if !holds(object, current) {
				e.t.Fatalf("%s %s:\n%s", Describe(object), complaint, show(current))
			}
			referencing = referencing || len(current.GetOwnerReferences()) > 0
		}
	}
	// Neither a deletion nor a write can be undone, so a look at the end sees all.
	e.giveSextonItsChance(e.sleep)
	check()
	if referencing {
		e.catchUpCollector()
		check()
	}
}

// Stays checks that a condition holds until Sexton has had its chance: it has
// caught up, and has acted on every deadline of up to five seconds in the
// settings of the test's kinds. With no Sexton to ask, it waits for [Quiet].
func (e *Env) Stays(what string, holds func() bool) {
	e.t.Helper()
	e.giveSextonItsChance(func(period time.Duration) { e.Throughout(period, what, holds) })
	e.Throughout(0, what, holds)
}

func (e *Env) giveSextonItsChance(wait func(time.Duration)) {
	e.t.Helper()
	if !e.CatchUp() {
		wait(Quiet)
		return
	}
	deadline := e.shortDeadline()
	if deadline == 0 {
		return
	}
	// A deadline runs from when Sexton has seen the operator's state, however late that is.
	for _, period := range []time.Duration{operatorLookUp, deadline} {
		wait(period)
		e.CatchUp()
	}
}

// Consistently checks that a condition holds for a period that begins once
// Sexton has caught up, and until it has done what fell due in that period.
func (e *Env) Consistently(period time.Duration, what string, holds func() bool) {
	e.t.Helper()
	e.Throughout(0, what, holds)
	e.CatchUp()
	e.Throughout(period, what, holds)
	e.CatchUp()
	e.Throughout(0, what, holds)
}

// Throughout checks that a condition holds for a period by the clock, whatever
// Sexton is doing. It is for a test that keeps Sexton from catching up, as by writing without end.
func (c *Client) Throughout(period time.Duration, what string, holds func() bool) {
	c.t.Helper()
	if c.poll(period, func() bool { return !holds() }) {
		c.t.Fatalf("it is no longer true that %s", what)
	}
}

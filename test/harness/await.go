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
	if !c.poll(Patience, func() bool { object = c.Get(object); return holds(object) }) {
		c.t.Fatalf("gave up waiting until %s %s:\n%s", Describe(object), what, show(object))
	}
	return object
}

// AwaitGone waits until each object has gone.
func (c *Client) AwaitGone(objects ...*Object) {
	c.t.Helper()
	for _, object := range objects {
		var current *Object
		if !c.poll(Patience, func() bool { current = c.Find(object); return current == nil }) {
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

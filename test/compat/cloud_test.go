package compat

import (
	"maps"
	"sync"
)

// An external is something that an operator made outside the cluster, such as a database login.
type external struct{ namespace, name string }

func (f family) external(thing string) external {
	return external{namespace: f.namespace, name: "external " + thing + " of " + f.name}
}

// A cloud is all that lies outside the cluster. It outlasts an operator's restart.
type cloud struct {
	mu        sync.Mutex
	externals map[external]bool
	// hoursPassed has the namespaces in which even the slowest clean-up has had its time.
	hoursPassed map[string]bool
}

func newCloud() *cloud {
	return &cloud{externals: map[external]bool{}, hoursPassed: map[string]bool{}}
}

func (c *cloud) set(e external, exists bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if exists {
		c.externals[e] = true
	} else {
		delete(c.externals, e)
	}
}

func (c *cloud) all() map[external]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.externals)
}

func (c *cloud) letHoursPass(namespace string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hoursPassed[namespace] = true
}

func (c *cloud) hoursHavePassed(namespace string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hoursPassed[namespace]
}

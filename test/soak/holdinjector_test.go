package soak

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
)

// holdFaults are what can happen to a call.
var holdFaults = []struct {
	name string
	fault
}{
	{"a server error", fault{status: http.StatusInternalServerError}},
	{"too many requests", fault{status: http.StatusTooManyRequests}},
	{"a lost reply", fault{}},
}

// deepest is how many calls of one shape each meet every fault. Only a poll makes more.
const deepest = 4

// newFaultyCases makes a case for each fault and each number up to deepest, in which the call with that number fails,
// of every shape. That costs far fewer namespaces than one for each call. In one more case every call fails.
func (e *holdEnv) newFaultyCases(injector *holdInjector) (all []*heldCase) {
	for _, f := range holdFaults {
		for nth := range deepest + 1 {
			story := fmt.Sprintf("with %s at each call number %d", f.name, nth)
			if nth == everyCall {
				story = fmt.Sprintf("with %s at every call for a while", f.name)
			}
			c := e.newCase(story)
			injector.targets[c.name] = holdTarget{f.fault, nth}
			all = append(all, c)
		}
	}
	return all
}

// A holdTarget says which of a case's calls fail: the nth of each shape, or everyCall until the outages end.
type holdTarget struct {
	fault
	nth int
}

const everyCall = 0

// A holdInjector fails the calls that its targets name. Of the calls that all cases share, every other one
// of each shape fails, until that shape has met every fault.
type holdInjector struct {
	targets map[string]holdTarget

	mu           sync.Mutex
	outagesEnded bool
	// calls counts those of each shape for each case, and under "" the shared ones.
	calls map[string]map[string]int
	// failed has the shapes that each fault has hit.
	failed map[fault][]string
}

func newHoldInjector() *holdInjector {
	return &holdInjector{
		targets: map[string]holdTarget{},
		calls:   map[string]map[string]int{},
		failed:  map[fault][]string{},
	}
}

func (i *holdInjector) endOutages() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.outagesEnded = true
}

func (i *holdInjector) intercept(c call, send forward) (*http.Response, error) {
	f, hit := i.note(c)
	switch {
	case !hit:
		return send()
	case f.status != 0:
		return refusal(c, f.status)
	}
	if response, err := send(); err == nil {
		response.Body.Close()
	}
	return nil, errCut
}

func (i *holdInjector) note(c call) (f fault, hit bool) {
	name, shape := c.caseName(), c.shape()
	// The webhooks' conditions list many namespaces.
	if strings.Contains(shape, "webhookconfigurations") {
		name = ""
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.calls[name] == nil {
		i.calls[name] = map[string]int{}
	}
	i.calls[name][shape]++
	nth := i.calls[name][shape]
	target, targeted := i.targets[name]
	switch {
	case name == "" && nth%2 == 1 && nth/2 < len(holdFaults):
		return holdFaults[nth/2].fault, true
	case targeted && target.nth == nth:
		i.failed[target.fault] = append(i.failed[target.fault], shape)
		return target.fault, true
	}
	return target.fault, targeted && target.nth == everyCall && !i.outagesEnded
}

// expectToHaveFailed checks that each fault has hit every shape of call that all the controls have made.
func (i *holdInjector) expectToHaveFailed(t *testing.T, controls []*heldCase) {
	t.Helper()
	i.mu.Lock()
	defer i.mu.Unlock()
	t.Logf("A hold takes calls of %d shapes, and all holds share %d", len(i.calls[controls[0].name]), len(i.calls[""]))
	var writes int
	for shape := range i.calls[controls[0].name] {
		if slices.ContainsFunc(controls, func(c *heldCase) bool { return i.calls[c.name][shape] == 0 }) {
			continue
		}
		if (point{shape: shape}).writes() {
			writes++
		}
		for _, f := range holdFaults {
			if !slices.Contains(i.failed[f.fault], shape) {
				t.Errorf("%s never met %s", shape, f.name)
			}
		}
	}
	if writes == 0 {
		t.Error("the holds without a fault showed no write")
	}
}

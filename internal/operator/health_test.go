package operator_test

import (
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/test/fixture"
)

const (
	running = v1alpha1.OperatorRunning
	down    = v1alpha1.OperatorDown
	gone    = v1alpha1.OperatorGone
	unknown = v1alpha1.OperatorUnknown
)

// declared is a candidate that the settings name, whose account exists and has its rights, and that nothing uses.
func declared(changes ...func(*operator.Candidate)) operator.Candidate {
	account := config.Account{Namespace: "ops", Name: "manager"}
	c := operator.Candidate{Account: account, Named: true, InCluster: true, Exists: true, MayUpdate: true}
	for _, change := range changes {
		change(&c)
	}
	return c
}

func withPod(pod operator.Pod) func(*operator.Candidate) {
	return func(c *operator.Candidate) { c.Pods = append(c.Pods, pod) }
}

var readyPod = withPod(operator.Pod{Name: "p", Ready: true})

func deployed(c *operator.Candidate)         { c.Workloads = []string{"Deployment ops/manager"} }
func noAccount(c *operator.Candidate)        { c.Exists = false }
func noRights(c *operator.Candidate)         { c.MayUpdate = false }
func namespaceDeleted(c *operator.Candidate) { c.NamespaceTerminating = true }
func lookupFailed(c *operator.Candidate)     { c.Failure = "timeout" }
func neverInAPod(c *operator.Candidate)      { c.InCluster = false }

func TestOperatorsStateFollowsFromItsAccountPodsAndWorkloads(t *testing.T) {
	stopping := withPod(operator.Pod{Name: "p", StopsBy: fixture.Now.Add(time.Second)})
	crashing := withPod(operator.Pod{Name: "p", Restarted: true, Problem: "CrashLoopBackOff"})
	lost := withPod(operator.Pod{Ready: true, StopsBy: fixture.Now.Add(-time.Hour)})
	for name, c := range map[string]struct {
		candidate operator.Candidate
		want      v1alpha1.OperatorState
		evidence  string
	}{
		"a ready pod":                      {declared(crashing, readyPod), running, "is ready"},
		"a pod that is shutting down":      {declared(stopping), running, "shutting down"},
		"the same without its account":     {declared(stopping, noAccount), running, "shutting down"},
		"a ready pod in a dying namespace": {declared(readyPod, namespaceDeleted), running, "is ready"},
		"a crash loop":                     {declared(crashing, deployed), down, "CrashLoopBackOff"},
		"scaled to zero":                   {declared(deployed), down, "Deployment ops/manager"},
		"no right to update":               {declared(readyPod, noRights), down, "right to update"},
		"a pod on a lost node":             {declared(lost), down, "not ready"},
		"a deleted account":                {declared(noAccount), gone, "ops/manager does not exist"},
		"an unused account":                {declared(), gone, "no workload or pod"},
		"a dying namespace without pods":   {declared(deployed, namespaceDeleted), gone, "terminating"},
		"never seen in a pod":              {declared(neverInAPod), unknown, "outside the cluster"},
		"a failed look-up":                 {declared(noAccount, lookupFailed), unknown, "timeout"},
	} {
		got := operator.Facts{Candidates: []operator.Candidate{c.candidate}}.Judge(fixture.Now)
		if got.State != c.want || !strings.Contains(got.Evidence, c.evidence) {
			t.Errorf("%s: got %+v, want %s with %q", name, got, c.want, c.evidence)
		}
	}
}

func TestMostAliveCandidateDecidesAndOnlyANamedOneProvesAbsence(t *testing.T) {
	stranger := func(changes ...func(*operator.Candidate)) operator.Candidate {
		c := declared(changes...)
		c.Named = false
		c.InCluster = false
		return c
	}
	uninstalled := declared(noAccount)
	for name, c := range map[string]struct {
		candidates []operator.Candidate
		failure    string
		want       v1alpha1.OperatorState
	}{
		"nobody":                       {nil, "", unknown},
		"a typing error":               {[]operator.Candidate{uninstalled, declared(readyPod)}, "", running},
		"a reinstall":                  {[]operator.Candidate{uninstalled, stranger(readyPod)}, "", running},
		"a reinstall that is not up":   {[]operator.Candidate{uninstalled, stranger(deployed)}, "", down},
		"another namespace's operator": {[]operator.Candidate{uninstalled, stranger(readyPod, noRights)}, "", gone},
		"only a stranger, gone":        {[]operator.Candidate{stranger(noAccount)}, "", unknown},
		"only a stranger, down":        {[]operator.Candidate{stranger(deployed)}, "", unknown},
		"a stranger's failed look-up":  {[]operator.Candidate{uninstalled, stranger(lookupFailed)}, "", unknown},
		"roles that cannot be read":    {[]operator.Candidate{uninstalled}, "forbidden", unknown},
	} {
		facts := operator.Facts{Candidates: c.candidates, Failure: c.failure}
		if got := facts.Judge(fixture.Now); got.State != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

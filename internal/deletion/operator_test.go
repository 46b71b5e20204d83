package deletion_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/operator"
)

const running, down, gone, unknown = v1alpha1.OperatorRunning, v1alpha1.OperatorDown, v1alpha1.OperatorGone, v1alpha1.OperatorUnknown

func TestOperatorsStateFollowsFromItsAccountPodsAndWorkloads(t *testing.T) {
	ready, stopping := []operator.Pod{{Name: "p", Ready: true}}, []operator.Pod{{Name: "p", StopsBy: start.Add(time.Second)}}
	crashing, workload := []operator.Pod{{Name: "p", Restarted: true, Problem: "CrashLoopBackOff"}}, []string{"Deployment ops/manager"}
	for name, c := range map[string]struct {
		change   func(*operator.Candidate)
		want     v1alpha1.OperatorState
		evidence string
	}{
		"a ready pod":                      {func(c *operator.Candidate) { c.Pods = slices.Concat(crashing, ready) }, running, "is ready"},
		"a pod that is shutting down":      {func(c *operator.Candidate) { c.Pods = stopping }, running, "shutting down"},
		"the same without its account":     {func(c *operator.Candidate) { c.Pods, c.Exists = stopping, false }, running, "shutting down"},
		"a ready pod in a dying namespace": {func(c *operator.Candidate) { c.Pods, c.NamespaceTerminating = ready, true }, running, "is ready"},
		"a crash loop":                     {func(c *operator.Candidate) { c.Pods, c.Workloads = crashing, workload }, down, "CrashLoopBackOff"},
		"scaled to zero":                   {func(c *operator.Candidate) { c.Workloads = workload }, down, "Deployment ops/manager"},
		"no right to update":               {func(c *operator.Candidate) { c.Pods, c.MayUpdate = ready, false }, down, "right to update"},
		"a pod on a lost node":             {func(c *operator.Candidate) { c.Pods = []operator.Pod{{Ready: true, StopsBy: start.Add(-time.Hour)}} }, down, "not ready"},
		"a deleted account":                {func(c *operator.Candidate) { c.Exists = false }, gone, "ops/manager does not exist"},
		"an unused account":                {func(*operator.Candidate) {}, gone, "no workload or pod"},
		"a dying namespace without pods":   {func(c *operator.Candidate) { c.Workloads, c.NamespaceTerminating = workload, true }, gone, "terminating"},
		"never seen in a pod":              {func(c *operator.Candidate) { c.InCluster = false }, unknown, "outside the cluster"},
		"a failed look-up":                 {func(c *operator.Candidate) { c.Exists, c.Failure = false, "timeout" }, unknown, "timeout"},
	} {
		got := operator.Facts{Candidates: []operator.Candidate{candidate(c.change)}}.Judge(start)
		if got.State != c.want || !strings.Contains(got.Evidence, c.evidence) {
			t.Errorf("%s: got %+v, want %s with %q", name, got, c.want, c.evidence)
		}
	}
}

func TestMostAliveCandidateDecidesAndOnlyANamedOneProvesAbsence(t *testing.T) {
	other := func(c operator.Candidate) operator.Candidate {
		c.Named, c.InCluster = false, false
		return c
	}
	powerless := other(runningOperator)
	powerless.MayUpdate = false
	for name, c := range map[string]struct {
		candidates []operator.Candidate
		failure    string
		want       v1alpha1.OperatorState
	}{
		"nobody":                       {nil, "", unknown},
		"a typing error":               {[]operator.Candidate{goneOperator, runningOperator}, "", running},
		"a reinstall":                  {[]operator.Candidate{goneOperator, other(runningOperator)}, "", running},
		"a reinstall that is not up":   {[]operator.Candidate{goneOperator, other(downOperator)}, "", down},
		"another namespace's operator": {[]operator.Candidate{goneOperator, powerless}, "", gone},
		"only a stranger, gone":        {[]operator.Candidate{other(goneOperator)}, "", unknown},
		"only a stranger, down":        {[]operator.Candidate{other(downOperator)}, "", unknown},
		"a stranger's failed look-up":  {[]operator.Candidate{goneOperator, other(unknownOperator)}, "", unknown},
		"roles that cannot be read":    {[]operator.Candidate{goneOperator}, "forbidden", unknown},
	} {
		if got := (operator.Facts{Candidates: c.candidates, Failure: c.failure}).Judge(start); got.State != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

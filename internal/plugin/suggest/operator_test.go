package suggest

import (
	"slices"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/test/fixture"
)

// A declared account that no pod uses counts as Gone, and its finalizers would be released.
func TestOnlyAnAccountThatRunsInTheClusterIsCertainlyTheOperator(t *testing.T) {
	const finalizer = "cache.example.com/cleanup"
	addedBy := func(inPod string) fixture.Change {
		note := `[{"finalizer":"` + finalizer + `","account":"ops/manager","inPod":` + inPod + `}]`
		return fixture.Annotation(v1alpha1.AddedByKey, note)
	}
	wroteStatus := fixture.Managed(object.Manager{Name: "manager", Status: true})
	deployment := []string{"Deployment ops/manager"}
	for name, c := range map[string]struct {
		sign      fixture.Change
		workloads []string
		certain   bool
	}{
		"it added a finalizer from a pod":          {addedBy("true"), nil, true},
		"it added a finalizer from outside":        {addedBy("false"), nil, false},
		"it wrote the status, and has a workload":  {wroteStatus, deployment, true},
		"it wrote the status, and has no workload": {wroteStatus, nil, false},
		"it has only a role and a workload":        {fixture.NoLabels, deployment, true},
		"it has only a role":                       {fixture.NoLabels, nil, false},
	} {
		account := config.Account{Namespace: "ops", Name: "manager"}
		owner := fixture.Object(fixture.Memcached, "shop/cache", fixture.Finalizers(finalizer), c.sign)
		s := sample{
			owners:   []*object.Meta{owner},
			updaters: []operator.Candidate{{Account: account, Exists: true, Workloads: c.workloads}},
		}
		if got := s.operator(); !slices.Equal(got.Accounts, []string{"ops/manager"}) || got.Certain != c.certain {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

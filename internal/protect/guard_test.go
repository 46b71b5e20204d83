package protect_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/test/fixture"
)

type answer string

const (
	passes  answer = "passes"
	warns   answer = "warns"
	refuses answer = "refuses"
)

func answerOf(verdict protect.Verdict) (answer, object.Explanation) {
	switch {
	case verdict.Refuses():
		return refuses, verdict.Refusals[0]
	case len(verdict.Warnings) > 0:
		return warns, verdict.Warnings[0]
	}
	return passes, object.Explanation{}
}

func guard(t *testing.T, c protect.Cluster, m *object.Meta, by string) (answer, object.Explanation) {
	t.Helper()
	target := targetOf(t, c, m)
	needs := c.GuardedNeeds(target, protect.Requester{Username: by})
	return answerOf(c.Guard(target, needs, sets.New(*release)))
}

func TestGuardRefusesWhileACleanupIsPendingOrItsAppIsBeingRemoved(t *testing.T) {
	workload := fixture.Object(fixture.Deployment, "depot/manager")
	namespace := fixture.Object(fixture.Namespace, "depot")
	secret := fixture.Object(fixture.Secret, "shop/cloud")
	live := memcached("shop/cache", naming(secret))
	pending := fixture.With(live, deleted)
	removed := fixture.With(live, inApp(release))
	expired := fixture.With(live, fixture.Deleted(fixture.Now.Add(-time.Hour)))

	for name, c := range map[string]struct {
		target, owner *object.Meta
		setting, by   string
		want          answer
		mentions      string
	}{
		"a live owner":         {target: workload, owner: live, want: warns, mentions: "destroys their data"},
		"a pending clean-up":   {target: workload, owner: pending, want: refuses, mentions: "2030-03-01T13:00:00Z"},
		"an app being removed": {target: workload, owner: removed, want: refuses, mentions: "Helm release shop/cache"},
		"an owner that the app keeps": {
			target: workload, owner: fixture.With(removed, fixture.Annotation("helm.sh/resource-policy", "keep")),
			want: warns,
		},
		"after an hour":     {target: workload, owner: expired, want: passes},
		"a later release":   {target: workload, owner: expired, setting: "release-after=2h", want: refuses},
		"never a release":   {target: workload, owner: expired, setting: "release-after=never", want: passes},
		"a bad setting":     {target: workload, owner: pending, setting: "workers=many", want: refuses},
		"audit":             {target: workload, owner: pending, setting: "mode=audit", want: warns, mentions: "audits"},
		"refuse":            {target: workload, owner: live, setting: "guard-operator=refuse", want: refuses},
		"warn":              {target: workload, owner: pending, setting: "guard-operator=warn", want: warns},
		"off":               {target: workload, owner: pending, setting: "guard-operator=off", want: passes},
		"the operator asks": {target: workload, owner: pending, by: manager.Username(), want: passes},
		"another workload":  {target: fixture.Object(fixture.Deployment, "depot/web"), owner: pending, want: passes},
		"allow-delete": {
			target: fixture.With(workload, fixture.Annotation(v1alpha1.AllowDeleteKey, "true")), owner: pending,
			want: warns,
		},

		"its namespace, which waits by itself": {target: namespace, owner: pending, want: passes},
		"its namespace, for a live owner":      {target: namespace, owner: live, want: warns},
		"its namespace, with the app":          {target: namespace, owner: removed, want: refuses},
		"its namespace, with the owner":        {target: namespace, owner: memcached("depot/a"), want: passes},

		"a named Secret": {target: secret, owner: pending, want: refuses, mentions: "Memcached shop/cache"},
		"one with the finalizer": {
			target: fixture.With(secret, fixture.Finalizers(v1alpha1.NeededFinalizer)), owner: pending, want: passes,
		},
		"another app's, whose finalizer may be newer than the delete": {
			target: fixture.With(secret, fixture.Finalizers(v1alpha1.NeededFinalizer), inApp(release)),
			owner:  pending,
			want:   refuses,
		},
		"one under refuse":           {target: secret, owner: live, setting: "guard-operator=refuse", want: warns},
		"one, and no known operator": {target: secret, owner: pending, setting: "operator=", want: passes},
	} {
		got, why := guard(t, newCluster(strings.Fields(c.setting), c.owner), c.target, c.by)
		wayOut := strings.Contains(why.Message, v1alpha1.AllowDeleteKey)
		if got != c.want || !strings.Contains(why.Message, c.mentions) || wayOut != (got == refuses) {
			t.Errorf("%s: it %s: %s", name, got, why)
		}
	}
}

func TestGuardsCommandDeletesOnlyTheOwnersThatWouldBeStranded(t *testing.T) {
	var many []*object.Meta
	for i := range 11 {
		many = append(many, memcached(fmt.Sprintf("shop/%c", 'a'+i)))
	}
	free := fixture.Object(fixture.Memcached, "shop/free")
	two := []*object.Meta{memcached("shop/a"), memcached("depot/b")}
	workload := fixture.Object(fixture.Deployment, "depot/manager")
	const deletes = "kubectl delete memcacheds.cache.example.com -n "
	for name, c := range map[string]struct {
		target *object.Meta
		owners []*object.Meta
		fix    string
	}{
		"two namespaces":             {workload, two, deletes + "depot b && " + deletes + "shop a"},
		"all of a namespace":         {workload, many, deletes + "shop --all"},
		"not all of a namespace":     {workload, append(many, free), deletes + "shop a b c d e f g h i j"},
		"no opt-in":                  {workload, []*object.Meta{memcached("plain/a")}, ""},
		"a namespace with only some": {fixture.Object(fixture.Namespace, "depot"), two, deletes + "shop a"},
	} {
		if _, why := guard(t, newCluster(nil, c.owners...), c.target, ""); why.Fix != c.fix {
			t.Errorf("%s: got %s", name, why)
		}
	}
}

func TestCRDStaysWhileItsObjectsHaveAnOperatorsFinalizer(t *testing.T) {
	cluster := newCluster(nil)
	kept := &protect.Cleanup{Policy: cluster.Policies.Kind(fixture.Memcached.GroupKind())}
	backup := fixture.Object(fixture.Backup, "plain/nightly", finalized)
	for name, c := range map[string]struct {
		object *object.Meta
		kept   *protect.Cleanup
		want   answer
	}{
		"a live owner":                        {memcached("shop/a"), nil, refuses},
		"a pending clean-up":                  {memcached("shop/a", deleted), nil, refuses},
		"no operator's finalizer":             {fixture.Object(fixture.Memcached, "shop/a"), kept, passes},
		"audit":                               {memcached("trial/a"), nil, warns},
		"no opt-in":                           {memcached("plain/a"), nil, passes},
		"no opt-in, and the operator is kept": {memcached("plain/a"), kept, refuses},
		"a sibling":                           {backup, nil, passes},
		"a sibling, and the operator is kept": {backup, kept, refuses},
	} {
		crd := fixture.Object(kube.CRDs, c.object.Resource.String())
		if got, why := answerOf(cluster.GuardCRD(crd, []*object.Meta{c.object}, c.kept)); got != c.want {
			t.Errorf("%s: it %s: %s", name, got, why)
		}
	}
}

package protect_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/test/fixture"
)

func TestStagesOfADeletedNamespaceAndTheirDeadlines(t *testing.T) {
	const held = "HoldingNamespace until 2030-03-01T12:10:00Z"
	const timeout = 10 * time.Minute
	owner := memcached("shop/cache")
	paused := fixture.With(owner, fixture.Annotation(v1alpha1.PausedKey, "true"))
	pods := protect.Remains{Pods: true}

	for name, c := range map[string]struct {
		setting, mark string
		owner         *object.Meta
		after         time.Duration
		remains       protect.Remains
		want          protect.Stage
		until         time.Duration
	}{
		"a clean-up":            {owner: owner, want: protect.HoldsAll, until: timeout},
		"a paused owner":        {owner: paused, want: protect.HoldsAll, until: timeout},
		"a bad setting":         {setting: "workers=many", owner: owner, want: protect.HoldsAll, until: timeout},
		"a bad timeout":         {setting: "teardown-timeout=x", owner: owner, want: protect.HoldsAll, until: timeout},
		"overdue":               {owner: owner, after: timeout},
		"switched off":          {setting: "order-teardown=false", owner: owner, mark: held, remains: pods},
		"audit":                 {setting: "mode=audit", owner: owner, until: timeout},
		"Kubernetes' finalizer": {owner: fixture.With(owner, fixture.Finalizers("orphan"))},
		"pods, never held":      {remains: pods},
		"pods after a hold":     {mark: held, remains: pods, want: protect.HoldsForPods, until: time.Minute},
		"no pods after a hold":  {mark: held},
		"another finalizer": {
			mark: held, remains: protect.Remains{Finalized: true}, want: protect.HoldsAll, until: timeout,
		},
		"pods, long after": {owner: owner, mark: held, remains: pods, after: timeout + time.Minute},
		"pods overdue":     {mark: "PodsFirst until 2030-03-01T12:01:00Z", remains: pods, after: time.Minute},
		"a garbled mark":   {mark: "yes", remains: pods},
		"a mark far ahead": {
			mark: "HoldingNamespace until 2099-01-01T00:00:00Z", after: timeout + time.Minute,
			remains: protect.Remains{Finalized: true, Pods: true},
		},
	} {
		var objects []*object.Meta
		if c.owner != nil {
			objects = append(objects, c.owner)
		}
		cluster := newCluster(strings.Fields(c.setting), objects...)
		cluster, namespace := deleteNamespace(cluster, "shop", c.mark, c.after)

		hold := cluster.NextHold(namespace, c.remains)

		if hold.Stage != c.want || c.until > 0 && !hold.Until.Equal(fixture.Now.Add(c.until)) {
			t.Errorf("%s: got %q until %v", name, hold.Stage, hold.Until)
		}
		if audits := hold.Reason == protect.WouldHold; audits != (name == "audit") {
			t.Errorf("%s: the reason is %q", name, hold.Reason)
		}
	}
}

func TestWhatWaitsInADeletedNamespace(t *testing.T) {
	secret := fixture.Object(fixture.Secret, "depot/cloud")
	store := fixture.Object(fixture.Backup, "depot/store", finalized, naming(secret))
	parent := fixture.Object(fixture.Backup, "depot/parent", finalized)
	left := memcached("depot/left", naming(memcached("depot/right")))
	right := memcached("depot/right", naming(left))
	first := memcached("depot/first", naming(store))
	second := memcached("depot/second", naming(first))
	cluster, namespace := deleteNamespace(newCluster(nil, store, left, right, first, second), "depot", "", 0)
	cluster.Operators = operators{parts: []object.Key{parent.Key(), second.Key()}}
	hold := cluster.Hold(namespace)
	settings := fixture.Object(fixture.ConfigMap, "depot/settings")
	allowed := fixture.Annotation(v1alpha1.AllowDeleteKey, "true")

	for name, c := range map[string]struct {
		object        *object.Meta
		goes, stalled bool
	}{
		"an owner":                      {object: second, goes: true, stalled: true},
		"owners that need each other":   {object: left, goes: true, stalled: true},
		"a finalizer on a built-in":     {object: fixture.With(settings, finalized), goes: true, stalled: true},
		"what a person lets go":         {object: fixture.With(secret, allowed), goes: true, stalled: true},
		"an owner that another names":   {object: first},
		"a sibling that an owner names": {object: store},
		"what the sibling names":        {object: fixture.With(secret, finalized)},
		"what owns the operator":        {object: parent},
		"the operator":                  {object: fixture.Object(fixture.Deployment, "depot/manager", finalized)},
		"a grandchild": {
			object: fixture.Object(fixture.Deployment, "depot/part", fixture.References(store.AsOwner())),
		},
		"anything else": {object: settings},
		"an owner's own workload": {
			object: fixture.Object(fixture.Deployment, "depot/db", fixture.References(first.AsOwner())),
		},
		"another workload":             {object: fixture.Object(fixture.Deployment, "depot/web"), stalled: true},
		"a claim":                      {object: fixture.Object(fixture.PVC, "depot/data"), stalled: true},
		"a sibling that nothing names": {object: fixture.Object(fixture.Backup, "depot/nightly"), stalled: true},
	} {
		target := targetOf(t, cluster, c.object)
		why, refused := cluster.Verdict(namespace, target, "kubernetes")
		if refused == c.goes || cluster.LetsGo(hold, target, true) != c.stalled {
			t.Errorf("%s: refused is %v", name, refused)
		}
		for _, text := range []string{fixture.Memcached.String(), "2030-03-01T12:10:00Z", v1alpha1.TeardownTimeoutKey} {
			if refused && !strings.Contains(why.String(), text) {
				t.Errorf("%s: the refusal lacks %s: %s", name, text, why)
			}
		}
		if _, refused := cluster.Refusal(hold, target, manager.Username()); refused {
			t.Errorf("%s: the operator has to wait", name)
		}
	}
}

func TestOperatorsNamespaceKeepsOnlyWhatPendingCleanupsElsewhereNeed(t *testing.T) {
	credentials := fixture.Object(fixture.Secret, "plain/cloud")
	workload := fixture.Object(fixture.Deployment, "plain/manager")
	for name, c := range map[string]struct {
		owner    *object.Meta
		operator string
		held     bool
	}{
		"pending":                {memcached("shop/a", deleted, naming(credentials)), "plain/manager", true},
		"live":                   {memcached("shop/a", naming(credentials)), "plain/manager", false},
		"not opted in":           {memcached("nowhere/a", deleted, naming(credentials)), "plain/manager", false},
		"a stranger's namespace": {memcached("shop/a", deleted, naming(credentials)), "depot/manager", false},
		"pending for too long": {
			memcached("shop/a", fixture.Deleted(fixture.Now.Add(-time.Hour)), naming(credentials)),
			"plain/manager", false,
		},
	} {
		cluster, namespace := deleteNamespace(newCluster([]string{"operator=" + c.operator}, c.owner), "plain", "", 0)
		// A replica does not wait for the leader's mark.
		hold := cluster.Hold(namespace)
		for m, want := range map[*object.Meta]bool{
			credentials: c.held,
			workload:    c.held,
			fixture.Object(fixture.Deployment, "plain/web"): false,
		} {
			if _, refused := cluster.Refusal(hold, targetOf(t, cluster, m), "kubernetes"); refused != want {
				t.Errorf("%s: refused is %v for %s", name, refused, m)
			}
		}
		if marked := cluster.NextHold(namespace, protect.Remains{}).Stage == protect.HoldsForOthers; marked != c.held {
			t.Errorf("%s: marked is %v", name, marked)
		}
	}
}

func TestOperatorKeepsItsRightsInANamespaceWhereAnOwnerNamesSomething(t *testing.T) {
	credentials := fixture.Object(fixture.Secret, "depot/cloud")
	bindings := &object.Resource{Group: config.RBACGroup, Kind: "RoleBinding", Namespaced: true}
	reader := protect.Part{Account: config.Account{Namespace: "plain", Name: "manager"}, Only: "depot"}
	rights := []protect.Target{
		{Meta: fixture.Object(fixture.Role, "depot/reader")},
		{Meta: fixture.Object(bindings, "depot/reader"), Parts: []protect.Part{reader}},
	}
	for owner, held := range map[*object.Meta]bool{
		memcached("shop/pending", deleted, naming(credentials)): true,
		memcached("shop/live", naming(credentials)):             false,
		memcached("shop/names-nothing", deleted):                false,
	} {
		cluster, namespace := deleteNamespace(newCluster([]string{"operator=plain/manager"}, owner), "depot", "", 0)
		for _, target := range rights {
			if _, refused := cluster.Refusal(cluster.Hold(namespace), target, "kubernetes"); refused != held {
				t.Errorf("%s: refused is %v for %s", owner, refused, target)
			}
		}
	}
}

func TestNamespaceLengthensItsTimeoutOnlyAsFarAsTheKindAllows(t *testing.T) {
	metadata := fixture.NamespaceNamed("shop")
	metadata.Annotations = map[string]string{v1alpha1.TeardownTimeoutKey: "3650d"}
	for setting, want := range map[string]time.Duration{"": time.Hour, "teardown-timeout=3h": 3 * time.Hour} {
		cluster := newCluster(strings.Fields(setting), memcached("shop/cache"))
		cluster.Policies = cluster.Policies.WithNamespace(config.NamespaceOf(metadata))
		cluster, namespace := deleteNamespace(cluster, "shop", "", 0)
		if until := cluster.Hold(namespace).Until; !until.Equal(fixture.Now.Add(want)) {
			t.Errorf("%q: the hold lasts until %s", setting, until)
		}
	}
}

func TestSomeOwnerCanAlwaysGoAndNeverOneThatALaterOneNeeds(t *testing.T) {
	fixture.Check(t, func(r *rapid.T) {
		at := func(i int) string { return fmt.Sprint("shop/owner-", i) }
		owners := make([]*object.Meta, rapid.IntRange(1, 6).Draw(r, "owners"))
		names := map[string][]string{}
		for i := range owners {
			owners[i] = memcached(at(i))
			for _, j := range rapid.SliceOfN(rapid.IntRange(0, len(owners)-1), 0, 2).Draw(r, "names") {
				owners[i] = fixture.With(owners[i], naming(memcached(at(j))))
				names[at(i)] = append(names[at(i)], at(j))
			}
		}
		needs := func(from, to string) bool {
			reached := slices.Clone(names[from])
			for i := 0; i < len(reached) && i < 100; i++ {
				reached = append(reached, names[reached[i]]...)
				reached = append(reached[:i+1], slices.DeleteFunc(reached[i+1:], func(name string) bool {
					return slices.Contains(reached[:i+1], name)
				})...)
			}
			return slices.Contains(reached, to)
		}

		cluster, namespace := deleteNamespace(newCluster(nil, owners...), "shop", "", 0)
		goes := 0
		for i, owner := range owners {
			if _, refused := cluster.Refusal(cluster.Hold(namespace), protect.Target{Meta: owner}, ""); refused {
				continue
			}
			goes++
			for j := range owners {
				if needs(at(j), at(i)) && !needs(at(i), at(j)) {
					r.Fatalf("%s goes before %s, which needs it", at(i), at(j))
				}
			}
		}
		if goes == 0 {
			r.Fatal("all wait for each other")
		}
	})
}

func TestOperatorsServiceKeepsItsEndpoints(t *testing.T) {
	cluster, namespace := deleteNamespace(newCluster(nil, memcached("shop/a", deleted)), "depot", "", 0)
	service := fixture.Object(&object.Resource{Kind: "Service"}, "depot/webhook")
	cluster.Operators = operators{parts: []object.Key{service.Key()}}
	endpoints := &object.Resource{Kind: "Endpoints"}
	slice := &object.Resource{Group: "discovery.k8s.io", Kind: "EndpointSlice"}
	for m, want := range map[*object.Meta]bool{
		fixture.Object(endpoints, "depot/webhook"):                                               true,
		fixture.Object(endpoints, "depot/web"):                                                   false,
		fixture.Object(slice, "depot/x", fixture.Label("kubernetes.io/service-name", "webhook")): true,
	} {
		if _, refused := cluster.Verdict(namespace, targetOf(t, cluster, m), ""); refused != want {
			t.Errorf("refused is %v for %s", refused, m)
		}
	}
}

// failingKinds has owners that keep failing to be listed.
type failingKinds struct{ protect.Objects }

func (failingKinds) HasSynced(schema.GroupKind) bool { return false }

func TestKindThatCannotBeListedEndsNoHoldAndBeginsNone(t *testing.T) {
	for mark, want := range map[string]protect.Stage{
		"HoldingNamespace until 2030-03-01T12:10:00Z": protect.HoldsAll,
		"": "",
	} {
		cluster, namespace := deleteNamespace(newCluster(nil), "shop", mark, 0)
		cluster.Objects = failingKinds{cluster.Objects}
		if hold := cluster.NextHold(namespace, protect.Remains{}); hold.Stage != want {
			t.Errorf("%q: got %q", mark, hold.Stage)
		}
	}
}

package e2e

import (
	"fmt"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// padded makes a name of that length.
func padded(name string, length int) string {
	return name + strings.Repeat("x", length-len(name))
}

func TestNamesAtKubernetesLengthLimitsWork(t *testing.T) {
	env := harness.Shared(t)
	const label, subdomain = 63, 253
	scope := len(env.Unique(""))
	s := memcachedShop{Env: env, namespace: env.Namespace(padded("shop", label-scope))}
	elsewhere := env.Namespace(padded("elsewhere", label-scope))
	s.operator = env.Operator(env.PlainNamespace(padded("ops", label-scope)), padded("operator", 120))
	// The kind's list is named KINDList, and its CRD PLURAL.GROUP.
	kind := padded("Memcached", label-len("List"))
	group := strings.Join([]string{
		padded("a", label), padded("b", label), padded("c", subdomain-len(kind+"s.")-scope-2*(label+1)),
	}, ".")
	s.memcached = env.Kind(kind, harness.InGroup(group), harness.Declare(s.operator),
		harness.Set("owner-label", "cluster"), releaseAfterGone("1s"))
	finalizer := padded(padded("d", label)+".", subdomain) + "/" + padded("cleanup", label)

	longest := s.operator.AddFinalizer(s.owner(padded("cache", subdomain)), finalizer)
	labelled := s.owner(padded("labelled", label))
	children := []*harness.Object{
		s.child(padded("misowned", subdomain), harness.MisownedBy(longest)),
		s.child(padded("named", subdomain), harness.NamesOwner(longest)),
		s.Create(harness.ConfigMap(elsewhere, padded("abroad", subdomain), harness.NamesOwner(longest))),
		s.child(padded("ruled", subdomain), harness.Label("cluster", labelled.GetName())),
	}
	s.AwaitWitness(longest)
	s.operator.Uninstall()

	s.deleteEach([]*harness.Object{longest, labelled})

	s.AwaitGone(append(children, longest, labelled)...)
	record := s.AwaitPhase(longest, v1alpha1.PhaseFinished)
	if harness.FinalizerIn(record, finalizer).State != v1alpha1.FinalizerReleased {
		t.Errorf("the record does not show the release: %+v", record.Status)
	}
	s.AwaitEvent(longest, "Released")
}

// RBAC objects and users are where Kubernetes allows almost any character in a name.
func TestQuotesAndStarsInNamesAndUsersStayText(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("dependent-names", "{name}-*, {name}.svc"))
	cache := s.finalizedOwner("cache")
	role := func(name string, edits ...harness.Edit) *harness.Object {
		return harness.Build(&rbacv1.Role{}, s.namespace, name, edits...)
	}
	collected := []*harness.Object{
		s.operator.Create(role("cache.svc")),
		s.operator.Create(role(`cache-"*" || true`)),
		s.operator.Create(role("new\nline", harness.MisownedBy(cache))),
	}
	spared := []*harness.Object{
		s.operator.Create(role("cache_svc")),
		s.operator.Create(role(`*-*`)),
		s.Create(role("star", harness.Annotation(v1alpha1.OwnerKey, "Memcached."+s.memcached.Group+"/*"))),
	}
	for i, user := range []string{`system:serviceaccount:*:*`, s.operator.User() + `" || "' || '`} {
		config := rest.CopyConfig(s.Config)
		config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: []string{"system:masters"}}
		someone := harness.Attach(t, config)
		spared = append(spared, someone.Create(role("cache-"+strings.Repeat("'", i+1))))
		someone.RemoveFinalizer(someone.AddFinalizer(cache, "example.com/odd"), "example.com/odd")
	}

	// The command in a report must hit the object that it is about, and no other.
	adopted := s.Create(role(`cache-"it's $HOME" *`))
	_, command, _ := strings.Cut(s.awaitReport(cache, adopted), "kubectl ")
	s.terminal(t).shell("kubectl " + command)

	s.Delete(cache)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(append(collected, cache, adopted)...)
	s.Survive(spared...)
}

func TestAccountWithQuotesOrAStarMatchesNobodyAndBreaksNoOtherKind(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	var spared []*harness.Object
	for kind, account := range map[string]string{
		"Star":  s.operator.Namespace + "/*",
		"Quote": s.operator.Namespace + `/x" || true || "`,
	} {
		odd := s.Kind(kind, harness.ManagedBy(s.operator), childrenByName, harness.Set("operator", account))
		owner := s.Create(odd.New(s.namespace, strings.ToLower(kind)))
		spared = append(spared, s.child(owner.GetName()+"-settings"))
		s.Delete(owner)
	}

	cache := s.owner("cache")

	expectReferenceLink(t, s.child("cache-settings"), cache)
	expectFreeOfSexton(t, spared...)
	s.Untouched(spared...)
}

func TestOwnerOfOneMebibyteGetsARecordThatKeepsItsIDs(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("1s"))
	// JSON needs six bytes for each of these characters.
	escaped := strings.Repeat("<", 1<<20/6)
	owners := []*harness.Object{
		s.finalizedOwner("one-value", harness.Field("spec.script", strings.Repeat("x", 1<<20))),
		s.finalizedOwner("escaped", harness.Field("spec.script", escaped)),
	}
	for _, owner := range owners {
		s.operator.SetStatus(owner, map[string]any{"instanceID": "i-0123456789"})
	}
	s.operator.Uninstall()

	s.deleteEach(owners)

	for _, owner := range owners {
		s.awaitReleaseAs(t, owner, v1alpha1.OperatorGone)
		record := s.Record(owner)
		keepsID := len(record.Spec.Identifiers) == 1 && record.Spec.Identifiers[0].Value == "i-0123456789"
		if len(s.Manifest(record)) < 1<<20/6 || !keepsID {
			t.Errorf("the record of %s has a short manifest, or has lost the ID: %+v", owner.GetName(), record.Spec)
		}
	}
}

// thousandsOfFinalizers gives an owner 6,000, none of which is an operator's.
func thousandsOfFinalizers(owner *harness.Object) {
	var names []string
	for i := range 6000 {
		names = append(names, fmt.Sprint("example.com/step-", i))
	}
	owner.SetFinalizers(names)
}

func TestOwnerWithThousandsOfFinalizersIsHeldAndDelaysNoOtherNamespace(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, releaseAfterGone("1s"), harness.Set("workers", "1"))
	heavy := s.finalizedOwner("heavy", thousandsOfFinalizers)
	child := s.child("heavy-settings")
	other := s.Create(s.memcached.New(s.Namespace("other"), "cache", harness.Finalizer(memcachedFinalizer)))
	s.operator.Uninstall()

	s.Delete(heavy)
	s.Delete(other)

	s.AwaitGone(other)
	record := s.AwaitPhase(heavy, v1alpha1.PhaseHeld)
	const limit = "more than 64 finalizers"
	expectMention(t, "the record", record.Status.Message, limit)
	expectMention(t, "the Event", s.AwaitEvent(heavy, "Held").Note, limit)
	s.terminal(t).ask(target("why", heavy)...).expect(report.Held, limit)
	if entries := len(record.Status.Finalizers); entries > 128 {
		t.Errorf("the record lists %d finalizers", entries)
	}
	if left := len(s.Await(heavy, "has lost Sexton's finalizer", not(harness.Held)).GetFinalizers()); left != 6001 {
		t.Errorf("%d finalizers are left", left)
	}
	s.Survive(child)

	s.Patch(heavy, `{"metadata":{"finalizers":["`+memcachedFinalizer+`"]}}`)
	s.awaitReleaseAs(t, heavy, v1alpha1.OperatorGone)
}

// Outside a namespace that enforces, the admission policy has to compare the two lists.
func TestOptingOutTakesSextonsFinalizerFromAmongThousands(t *testing.T) {
	s := openShop(harness.Shared(t))
	heavy := s.owner("heavy", thousandsOfFinalizers)
	s.Await(heavy, "has Sexton's finalizer", harness.Held)

	s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, ""))

	if left := len(s.Await(heavy, "has lost Sexton's finalizer", not(harness.Held)).GetFinalizers()); left != 6000 {
		t.Errorf("%d finalizers are left", left)
	}
}

func TestOneNamespaceCannotUseUpTheReleaseLimit(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("release-limit", "4/1h"), releaseAfterGone("1s"))
	var crowd []*harness.Object
	for i := range 5 {
		crowd = append(crowd, s.finalizedOwner(fmt.Sprint("cache-", i)))
	}
	other := s.Create(s.memcached.New(s.Namespace("other"), "cache", harness.Finalizer(memcachedFinalizer)))
	s.operator.Uninstall()
	s.deleteEach(crowd)
	s.Eventually("the limit holds some back", func() bool {
		return s.Metrics().Sum("sexton_owners_over_release_limit", "kind", s.memcached.Name) > 0
	})

	s.Delete(other)

	s.AwaitGone(other)
	s.AwaitMetric(3, "sexton_owners_over_release_limit", "kind", s.memcached.Name)
	example := s.memcached.New(s.namespace, "")
	s.Eventually("the released owners have gone", func() bool { return len(s.List(example)) == 3 })
	waiting := &s.List(example)[0]
	s.terminal(t).ask(target("why", waiting)...).expect(report.WillRelease, "kept for other namespaces")
}

func TestOneNamespaceCannotCrowdOutTheRecordsOfAnother(t *testing.T) {
	s := openShop(harness.Private(t), releaseAtOnce, harness.Set("inject-finalizer", "false"))
	s.startSexton("--max-records=2")
	stuck := func(namespace, name string) *harness.Object {
		owner := s.Create(s.memcached.New(namespace, name, harness.Finalizer(memcachedFinalizer)))
		s.Delete(owner)
		return owner
	}

	leaked := stuck(s.namespace, "leaked")
	s.AwaitPhase(leaked, v1alpha1.PhaseFinished)
	busy := s.Namespace("busy")
	s.AwaitGone(stuck(busy, "first"), stuck(busy, "second"), stuck(busy, "third"))
	s.Eventually("two records are left", func() bool { return len(s.Records(s.memcached)) == 2 })
	if s.Record(leaked) == nil {
		t.Error("a namespace has lost its only record of a leak")
	}

	// An audit has its record at once, and keeps it open.
	const share = 100
	trial := s.NamespaceIn(v1alpha1.ModeAudit, "trial")
	for i := range share {
		stuck(trial, fmt.Sprint("cache-", i))
	}
	s.Eventually("each has a record", func() bool { return len(s.Records(s.memcached)) == 2+share })
	tooMany := stuck(trial, "too-many")
	expectMention(t, "the Event", s.AwaitEvent(tooMany, "NotRecorded").Note, "--max-records")
	s.AwaitPhase(stuck(s.NamespaceIn(v1alpha1.ModeAudit, "quiet"), "cache"), v1alpha1.PhaseWaiting)
	if s.Record(tooMany) != nil {
		t.Error("a namespace has more open records than its share")
	}
}

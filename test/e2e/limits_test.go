package e2e

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/api/v1alpha1"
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

package link_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestAdmissionAndTheControllerLinkByEachKindOfEvidence(t *testing.T) {
	owner := func(text string) fixture.Change { return fixture.Annotation(v1alpha1.OwnerKey, text) }
	java := func(m *object.Meta) {
		fixture.Annotation("io.javaoperatorsdk/primary-name", "cache")(m)
		fixture.Annotation("io.javaoperatorsdk/primary-namespace", "shop")(m)
		fixture.Annotation("io.javaoperatorsdk/primary-type", "cache.example.com/v1/Memcached")(m)
	}
	controlled := fixture.References(fixture.Controller(fixture.Object(fixture.Deployment, "web")))
	referencing := controlledBy(cache)
	check := func(name string, m *object.Meta, want string) {
		t.Helper()
		m = fixture.With(m, byOperator)
		expect(t, name+", at admission", newWorld().create(m, operator), want)
		expect(t, name+", in the controller", newWorld().reconcile(m), want)
	}
	check("no evidence", configMap("shop/conf"), "nothing")

	check("a correct reference", configMap("shop/cache-conf", referencing), "references cache")
	check("a reference across namespaces", configMap("depot/conf", referencing), "label link to cache by reference")
	check("a reference from cluster scope",
		fixture.Object(fixture.ClusterRole, "reader", referencing), "label link to cache by reference")
	check("a reference outranks a name", configMap("shop/conf", annotated, controlledBy(region)), "references north")

	check("an annotation", configMap("shop/conf", owner("Memcached.cache.example.com/cache")), linkedByAnnotation)
	check("an annotation, loosely typed",
		configMap("shop/conf", owner(" memcacheds.cache.example.com/cache\n")), linkedByAnnotation)
	check("an annotation across namespaces", configMap("depot/conf", annotated), "label link to cache by annotation")
	check("an annotation for a namesake",
		configMap("depot/conf", owner("Memcached.cache.example.com/cache")), "nothing")
	check("an annotation outranks the rule",
		configMap("shop/cache-conf", owner("Region.geo.example.com/north")),
		"reference link to north by annotation, references north")
	check("a missing owner hides the rule",
		configMap("shop/cache-conf", owner("Memcached.cache.example.com/other")), "nothing")
	check("a kind that is not covered", fixture.Object(fixture.PVC, "shop/cache-data", annotated), "nothing")
	tracked := fixture.Annotation("argocd.argoproj.io/tracking-id", "app:/ConfigMap:shop/conf")
	check("what Argo CD applied", configMap("shop/conf", annotated, tracked), "label link to cache by annotation")

	check("operator-sdk", configMap("depot/conf", sdkAnnotated), "label link to cache by sdk")
	check("the Java SDK", configMap("depot/conf", java), "label link to cache by sdk")
	check("operator-sdk beside the owner", configMap("shop/conf", sdkAnnotated), "nothing")
	check("the Java SDK beside the owner", configMap("shop/conf", java), "nothing")
	check("an SDK under another controller",
		configMap("depot/conf", sdkAnnotated, controlled), "references deployments-web")

	check("a field", backupOf("cache"), "reference link to cache by field, references cache")

	check("the rule", configMap("shop/cache-conf"), linkedByRule)
	check("the rule in another namespace", configMap("depot/cache-conf"), "nothing")
	check("the rule on a Secret", fixture.Object(fixture.Secret, "shop/cache-key"), "nothing")
	check("the rule under a controller", configMap("shop/cache-conf", controlled), "references deployments-web")
}

func TestNothingIsLinkedOutsideTheOptIn(t *testing.T) {
	for _, namespace := range []string{"trial", "typo", "plain", "kube-system", "sexton-system"} {
		m := configMap(namespace+"/conf", annotated)
		expect(t, "created in "+namespace, newWorld().create(m, person), "nothing")
		expectReport(t, newWorld(), m, v1alpha1.ReasonNotOptedIn, "label --overwrite namespace "+namespace)

		elsewhere := fixture.Object(fixture.Memcached, namespace+"/cache")
		m = configMap("shop/conf", fixture.Annotation(v1alpha1.OwnerKey, elsewhere.Key().String()))
		expect(t, "owner in "+namespace, newWorld().with(elsewhere).create(m, person), "nothing")
	}
	for _, setting := range []string{"mode=off", "mode=audit", "workers=many", "collect-dependents=false"} {
		expect(t, setting, newWorld(setting).create(configMap("shop/conf", annotated), person), "nothing")
	}
	expectReport(t, newWorld("mode=audit"), configMap("shop/conf", annotated), "", "would be linked")
}

func TestRuleNeedsTheOperatorToBeTheCreator(t *testing.T) {
	w := newWorld()
	m := configMap("shop/cache-conf")
	expect(t, "created by a person", w.create(m, person), "nothing")
	expect(t, "updated by the operator", w.update(m, fixture.With(m, touched)), "nothing")

	byKubectl := fixture.Managed(object.Manager{Name: "kubectl-create", Content: true})
	labelledAfter := func(age time.Duration) fixture.Change {
		return fixture.Managed(object.Manager{Name: "kubectl-label", Wrote: m.Created.Add(age)})
	}
	expect(t, "labelled later", w.reconcile(fixture.With(m, byOperator, labelledAfter(time.Hour))), linkedByRule)

	const adopt = "kubectl annotate -n shop configmaps/cache-conf --overwrite " +
		"sexton.dev/owner=Memcached.cache.example.com/shop/cache"
	editedLater := object.Manager{Name: "memcached-operator", Content: true, Wrote: m.Created.Add(time.Minute)}
	for _, stored := range []*object.Meta{
		m,
		fixture.With(m, byKubectl),
		fixture.With(m, byKubectl, fixture.Managed(object.Manager{Name: "memcached-operator"})),
		fixture.With(m, byKubectl, byOperator),
		fixture.With(m, labelledAfter(0), byOperator),
		fixture.With(m, labelledAfter(time.Hour), fixture.Managed(editedLater)),
		fixture.With(m, byOperator, fixture.Created(cache.Created.Add(-time.Second))),
	} {
		expectReport(t, w, stored, v1alpha1.ReasonCreatorUnknown, adopt)
	}

	sharedName := w.with(fixture.With(cache, fixture.Managed(object.Manager{Name: "manager", Status: true})))
	expectReport(t, sharedName, fixture.With(m, writtenBy("manager")), v1alpha1.ReasonCreatorUnknown, adopt)

	byHelm := fixture.Managed(object.Manager{
		Name:       "helm",
		Content:    true,
		Status:     true,
		Finalizers: []string{"example.com/x"},
	})
	expectReport(t, w.with(fixture.With(cache, byHelm)), fixture.With(m, byHelm), v1alpha1.ReasonCreatorUnknown, adopt)
}

func TestRuleWithALabelAndNamesNeedsBothAndOneOwner(t *testing.T) {
	w := newWorld("owner-label=cluster").with(cache, sibling)
	cluster := fixture.Label("cluster", "cache")
	expect(t, "only the name", w.create(configMap("shop/cache-conf"), operator), "nothing")
	expect(t, "only the label", w.create(configMap("shop/conf", cluster), operator), "nothing")
	expect(t, "both", w.create(configMap("shop/cache-2-conf", cluster), operator), linkedByRule)

	w = newWorld().with(cache, sibling)
	ambiguous := configMap("shop/cache-2-conf", byOperator)
	expect(t, "two owners", w.create(ambiguous, operator), "nothing")
	expectReport(t, w, ambiguous, v1alpha1.ReasonSeveralOwners, "To adopt it")
}

func TestStatefulSetControllerStandsForTheOperatorOnPVCsOnly(t *testing.T) {
	const controller = "system:serviceaccount:kube-system:statefulset-controller"
	w := newWorld("extra-dependents=pvc", "inject-owner-references=false")
	pvc := fixture.Object(fixture.PVC, "shop/cache-0")
	expect(t, "a PVC", w.create(pvc, controller), "label link to cache by rule")
	expect(t, "a ConfigMap", w.create(configMap("shop/cache-0"), controller), "nothing")
}

func TestBindingAUsersPVCDoesNotMakeItTheOperators(t *testing.T) {
	w := newWorld("extra-dependents=pvc")
	bound := fixture.Object(fixture.PVC, "shop/cache-backup", writtenBy("kube-controller-manager"))
	expect(t, "a StatefulSet's", w.reconcile(bound), linkedByRule)
	expect(t, "a user's", w.reconcile(fixture.With(bound, writtenBy("kubectl-create"))), "nothing")
}

func TestMalformedReferenceIsRepairedInPlaceAndGetsNoLabels(t *testing.T) {
	other := fixture.Object(fixture.Deployment, "shop/web").AsOwner()
	for name, spoil := range map[string]func(*metav1.OwnerReference){
		"no group":       func(ref *metav1.OwnerReference) { ref.APIVersion = "v1" },
		"a dead version": func(ref *metav1.OwnerReference) { ref.APIVersion = "cache.example.com/v0" },
		"a wrong kind":   func(ref *metav1.OwnerReference) { ref.Kind = "memcacheds" },
		"no type":        func(ref *metav1.OwnerReference) { ref.APIVersion, ref.Kind = "", "" },
	} {
		ref := fixture.Controller(cache)
		spoil(&ref)
		m := configMap("shop/conf", fixture.References(ref, other))
		got := newWorld().create(m, operator)
		want := []metav1.OwnerReference{fixture.Controller(cache), other}
		if diff := cmp.Diff(want, got.References); diff != "" || got.Labels != "" {
			t.Errorf("%s: labels %q, references (-want +got):\n%s", name, got.Labels, diff)
		}
	}
}

func TestReferenceIsLeftAsItIsWhereARepairCouldHarm(t *testing.T) {
	malformed := configMap("shop/conf", fixture.References(fixture.Malformed(cache)))
	orphaning := fixture.With(dying, fixture.Finalizers("orphan"))
	paused := fixture.With(cache, fixture.Annotation(v1alpha1.PausedKey, "true"))
	served := fixture.Controller(cache)
	served.APIVersion = "cache.example.com/v1beta1"
	for name, verdict := range map[string]link.Verdict{
		"another UID":            newWorld().with(reborn).decide(malformed, nil),
		"a keep mark":            newWorld().decide(fixture.With(malformed, kept), nil),
		"an orphaning owner":     newWorld().with(orphaning).decide(malformed, nil),
		"a paused owner":         newWorld().with(paused).decide(malformed, nil),
		"a paused kind":          newWorld("paused=true").decide(malformed, nil),
		"audit mode":             newWorld("mode=audit").decide(malformed, nil),
		"a fighting operator":    newWorld("inject-owner-references=false").decide(malformed, nil),
		"another served version": newWorld().decide(configMap("shop/conf", fixture.References(served)), nil),
	} {
		if !verdict.Edit.Empty() {
			t.Errorf("%s: got the edit %+v", name, verdict.Edit)
		}
	}
}

func TestOwnerAnnotationNeedsTheRightToDelete(t *testing.T) {
	w := newWorld().restricted()
	plain := configMap("shop/conf")
	m := fixture.With(plain, annotated)
	for name, old := range map[string]*object.Meta{"create": nil, "update": plain} {
		verdict := w.decide(m, &link.Write{Old: old, Username: person})
		stored := fixture.With(m, fixture.Edited(verdict.Edit))
		expect(t, name, w.reconcile(stored), "nothing")
		if !strings.Contains(fmt.Sprint(verdict.Warnings), "was dropped") {
			t.Errorf("%s: warnings %q", name, verdict.Warnings)
		}
	}
}

func TestOwnerAnnotationWithoutEffectDrawsAWarning(t *testing.T) {
	owner := func(text string) fixture.Change { return fixture.Annotation(v1alpha1.OwnerKey, text) }
	withoutNamespace := owner("Memcached.cache.example.com/cache")
	for cause, m := range map[string]*object.Meta{
		"not of the form":       configMap("shop/conf", owner("cache")),
		"not an opted-in kind":  configMap("shop/conf", owner("Backup.cache.example.com/nightly")),
		"extra-dependents":      fixture.Object(fixture.PVC, "shop/data", annotated),
		"its owner's namespace": fixture.Object(fixture.ClusterRole, "reader", withoutNamespace),
	} {
		verdict := newWorld().decide(m, &link.Write{Username: person})
		if !verdict.Edit.Empty() || !strings.Contains(fmt.Sprint(verdict.Warnings), cause) {
			t.Errorf("got %+v, want only a warning with %q", verdict, cause)
		}
	}
}

func FuzzOwnerAnnotations(f *testing.F) {
	f.Add("Memcached.cache.example.com/shop/cache", "", "")
	f.Add("", "Memcached.cache.example.com", "shop/cache")
	f.Add("a.b/c/d/e", "cache.example.com/v1/Memcached", "cache")
	w := newWorld()
	f.Fuzz(func(t *testing.T, owner, sdkType, sdkName string) {
		if key, err := link.ParseOwner(owner); err == nil {
			if again, err := link.ParseOwner(key.String()); err != nil || again != key {
				t.Errorf("%q reads as %v, which reads as %v, %v", owner, key, again, err)
			}
		}
		for _, keys := range [][2]string{
			{"operator-sdk/primary-resource-type", "operator-sdk/primary-resource"},
			{"io.javaoperatorsdk/primary-type", "io.javaoperatorsdk/primary-name"},
		} {
			m := configMap("depot/conf",
				fixture.Annotation(v1alpha1.OwnerKey, owner),
				fixture.Annotation("io.javaoperatorsdk/primary-namespace", "shop"),
				fixture.Annotation(keys[0], sdkType),
				fixture.Annotation(keys[1], sdkName),
			)
			// The name in a hint goes into the path of a request.
			for _, hint := range link.OwnerHints(m, w.policies) {
				if name := hint.Owner.Name; !object.ValidName(name) || !strings.Contains(owner+sdkName, name) {
					t.Errorf("a hint names %q", hint.Owner)
				}
			}
			if _, illegal := w.create(m, person).ReferenceTo(cache.UID); illegal {
				t.Error("wrote a reference across namespaces")
			}
		}
	})
}

func TestPVCIsLinkedByRuleUnlessSomebodyElsesStatefulSetFitsIt(t *testing.T) {
	pvc := fixture.Object(fixture.PVC, "shop/data-cache-hot-0", writtenBy("kube-controller-manager"))
	set := func(name string, changes ...fixture.Change) *object.Meta {
		return fixture.Object(link.StatefulSets, "shop/"+name, changes...)
	}
	w := newWorld("dependent-names={name}-*, data-{name}-*", "extra-dependents=persistentvolumeclaims")
	linkedEarlier := w.reconcile(pvc)

	for name, c := range map[string]struct {
		set  *object.Meta
		want string
	}{
		"referenced by the operator": {set("cache-hot", controlledBy(cache)), linkedByRule},
		"the operator's by rule":     {set("cache-hot", byOperator), linkedByRule},
		"one that does not fit":      {set("cache"), linkedByRule},
		"a user's":                   {set("cache-hot"), "nothing"},
		"a user's, by another split": {set("hot"), "nothing"},
		"another owner's":            {set("cache-hot", controlledBy(sibling)), "nothing"},
	} {
		w := w.with(cache, c.set)
		expect(t, name+", in admission", w.create(pvc, "system:kube-controller-manager"), c.want)
		expect(t, name+", in the controller", w.reconcile(pvc), c.want)
		expect(t, name+", linked earlier", w.reconcile(linkedEarlier), c.want)

		ownership, _ := link.OwnershipOf(pvc, link.Owner{Meta: dying}, w.owners, w.policies)
		doubted := ownership.Against == v1alpha1.ReasonCreatorUnknown
		if doubted != (c.want != linkedByRule) {
			t.Errorf("%s, at deletion: %+v", name, ownership)
		}
	}
}

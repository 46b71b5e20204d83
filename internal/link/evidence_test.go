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
	referencing := fixture.References(fixture.Controller(cache))
	for name, c := range map[string]struct {
		object *object.Meta
		want   string
	}{
		"no evidence":                     {configMap("shop/conf"), "nothing"},
		"a correct reference":             {configMap("shop/cache-conf", referencing), "references cache"},
		"a reference across namespaces":   {configMap("depot/conf", referencing), "label link to cache by reference"},
		"a reference from cluster scope":  {fixture.Object(fixture.ClusterRole, "reader", referencing), "label link to cache by reference"},
		"a reference outranks a name":     {configMap("shop/conf", annotated, fixture.References(fixture.Controller(region))), "references north"},
		"an annotation":                   {configMap("shop/conf", owner("Memcached.cache.example.com/cache")), "reference link to cache by annotation, references cache"},
		"an annotation, loosely typed":    {configMap("shop/conf", owner(" memcacheds.cache.example.com/cache\n")), "reference link to cache by annotation, references cache"},
		"an annotation across namespaces": {configMap("depot/conf", annotated), "label link to cache by annotation"},
		"an annotation for a namesake":    {configMap("depot/conf", owner("Memcached.cache.example.com/cache")), "nothing"},
		"an annotation outranks the rule": {configMap("shop/cache-conf", owner("Region.geo.example.com/north")), "reference link to north by annotation, references north"},
		"a missing owner hides the rule":  {configMap("shop/cache-conf", owner("Memcached.cache.example.com/other")), "nothing"},
		"a kind that is not covered":      {fixture.Object(fixture.Claim, "shop/cache-data", annotated), "nothing"},
		"operator-sdk":                    {configMap("depot/conf", sdkAnnotated), "label link to cache by sdk"},
		"the Java SDK":                    {configMap("depot/conf", java), "label link to cache by sdk"},
		"operator-sdk beside the owner":   {configMap("shop/conf", sdkAnnotated), "nothing"},
		"the Java SDK beside the owner":   {configMap("shop/conf", java), "nothing"},
		"an SDK under another controller": {configMap("depot/conf", sdkAnnotated, controlled), "references deployments-web"},
		"a field":                         {backupOf("cache"), "reference link to cache by field, references cache"},
		"the rule":                        {configMap("shop/cache-conf"), "reference link to cache by rule, references cache"},
		"the rule in another namespace":   {configMap("depot/cache-conf"), "nothing"},
		"the rule on a Secret":            {fixture.Object(fixture.Secret, "shop/cache-key"), "nothing"},
		"the rule under a controller":     {configMap("shop/cache-conf", controlled), "references deployments-web"},
		"what Argo CD applied": {
			configMap("shop/conf", annotated, fixture.Annotation("argocd.argoproj.io/tracking-id", "app:/ConfigMap:shop/conf")), "label link to cache by annotation",
		},
	} {
		m := fixture.With(c.object, byOperator)
		expect(t, name+", at admission", newWorld().create(m, operator), c.want)
		expect(t, name+", in the controller", newWorld().reconcile(m), c.want)
	}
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
	w, m := newWorld(), configMap("shop/cache-conf")
	expect(t, "created by a person", w.create(m, person), "nothing")
	expect(t, "updated by the operator", w.update(m, fixture.With(m, touched)), "nothing")

	byKubectl := fixture.Managed(object.Manager{Name: "kubectl-create", Content: true})
	labelledAfter := func(age time.Duration) fixture.Change {
		return fixture.Managed(object.Manager{Name: "kubectl-label", Wrote: m.Created.Add(age)})
	}
	expect(t, "labelled later", w.reconcile(fixture.With(m, byOperator, labelledAfter(time.Hour))), "reference link to cache by rule, references cache")
	const adopt = "kubectl annotate -n shop configmaps/cache-conf --overwrite sexton.dev/owner=Memcached.cache.example.com/shop/cache"
	for _, stored := range []*object.Meta{
		m,
		fixture.With(m, byKubectl),
		fixture.With(m, byKubectl, fixture.Managed(object.Manager{Name: "memcached-operator"})),
		fixture.With(m, byKubectl, byOperator),
		fixture.With(m, labelledAfter(0), byOperator),
		fixture.With(m, labelledAfter(time.Hour), fixture.Managed(object.Manager{Name: "memcached-operator", Content: true, Wrote: m.Created.Add(time.Minute)})),
		fixture.With(m, byOperator, fixture.Created(cache.Created.Add(-time.Second))),
	} {
		expectReport(t, w, stored, v1alpha1.ReasonCreatorUnknown, adopt)
	}
	underSharedName := fixture.With(cache, fixture.Managed(object.Manager{Name: "manager", Status: true}))
	expectReport(t, w.with(underSharedName), fixture.With(m, fixture.Managed(object.Manager{Name: "manager", Content: true})), v1alpha1.ReasonCreatorUnknown, adopt)
	helm := object.Manager{Name: "helm", Content: true, Status: true, Finalizers: []string{"example.com/x"}}
	expectReport(t, w.with(fixture.With(cache, fixture.Managed(helm))), fixture.With(m, fixture.Managed(helm)), v1alpha1.ReasonCreatorUnknown, adopt)
}

func TestRuleWithALabelAndNamesNeedsBothAndOneOwner(t *testing.T) {
	w, cluster := newWorld("owner-label=cluster").with(cache, sibling), fixture.Label("cluster", "cache")
	expect(t, "only the name", w.create(configMap("shop/cache-conf"), operator), "nothing")
	expect(t, "only the label", w.create(configMap("shop/conf", cluster), operator), "nothing")
	expect(t, "both", w.create(configMap("shop/cache-2-conf", cluster), operator), "reference link to cache by rule, references cache")

	w, ambiguous := newWorld().with(cache, sibling), configMap("shop/cache-2-conf", byOperator)
	expect(t, "two owners", w.create(ambiguous, operator), "nothing")
	expectReport(t, w, ambiguous, v1alpha1.ReasonSeveralOwners, "To adopt it")
}

func TestStatefulSetControllerStandsForTheOperatorOnClaimsOnly(t *testing.T) {
	const controller = "system:serviceaccount:kube-system:statefulset-controller"
	w := newWorld("extra-dependents=pvc", "inject-owner-references=false")
	expect(t, "a claim", w.create(fixture.Object(fixture.Claim, "shop/cache-0"), controller), "label link to cache by rule")
	expect(t, "a ConfigMap", w.create(configMap("shop/cache-0"), controller), "nothing")
}

func TestBindingAUsersClaimDoesNotMakeItTheOperators(t *testing.T) {
	w := newWorld("extra-dependents=pvc")
	bound := fixture.Object(fixture.Claim, "shop/cache-backup", fixture.Managed(object.Manager{Name: "kube-controller-manager", Content: true}))
	expect(t, "a StatefulSet's", w.reconcile(bound), "reference link to cache by rule, references cache")
	expect(t, "a user's", w.reconcile(fixture.With(bound, fixture.Managed(object.Manager{Name: "kubectl-create", Content: true}))), "nothing")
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
		if diff := cmp.Diff([]metav1.OwnerReference{fixture.Controller(cache), other}, got.References); diff != "" || got.Labels != "" {
			t.Errorf("%s: labels %q, references (-want +got):\n%s", name, got.Labels, diff)
		}
	}
}

func TestReferenceIsLeftAsItIsWhereARepairCouldHarm(t *testing.T) {
	malformed := configMap("shop/conf", fixture.References(fixture.Malformed(cache)))
	served := fixture.Controller(cache)
	served.APIVersion = "cache.example.com/v1beta1"
	for name, verdict := range map[string]link.Verdict{
		"another UID":            newWorld().with(reborn).decide(malformed, nil),
		"a keep mark":            newWorld().decide(fixture.With(malformed, kept), nil),
		"an orphaning owner":     newWorld().with(fixture.With(dying, fixture.Finalizers("orphan"))).decide(malformed, nil),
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
	w, plain := newWorld().restricted(), configMap("shop/conf")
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
	for cause, m := range map[string]*object.Meta{
		"not of the form":       configMap("shop/conf", fixture.Annotation(v1alpha1.OwnerKey, "cache")),
		"not an opted-in kind":  configMap("shop/conf", fixture.Annotation(v1alpha1.OwnerKey, "Backup.cache.example.com/nightly")),
		"extra-dependents":      fixture.Object(fixture.Claim, "shop/data", annotated),
		"its owner's namespace": fixture.Object(fixture.ClusterRole, "reader", fixture.Annotation(v1alpha1.OwnerKey, "Memcached.cache.example.com/cache")),
	} {
		if verdict := newWorld().decide(m, &link.Write{Username: person}); !verdict.Edit.Empty() || !strings.Contains(fmt.Sprint(verdict.Warnings), cause) {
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
			m := configMap("depot/conf", fixture.Annotation(v1alpha1.OwnerKey, owner), fixture.Annotation("io.javaoperatorsdk/primary-namespace", "shop"),
				fixture.Annotation(keys[0], sdkType), fixture.Annotation(keys[1], sdkName))
			// A claim's name goes into the path of a request.
			for _, claim := range link.OwnerHints(m, w.policies) {
				if name := claim.Owner.Name; !object.ValidName(name) || !strings.Contains(owner+sdkName, name) {
					t.Errorf("claims %q", claim.Owner)
				}
			}
			if _, illegal := w.create(m, person).ReferenceTo(cache.UID); illegal {
				t.Error("wrote a reference across namespaces")
			}
		}
	})
}

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

func TestReleaseNeverCostsAVolume(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterDown("1s"))
	s.AwaitCollector(s.memcached)
	cache, other := s.finalizedOwner("cache"), s.owner("other")
	servers := s.operator.Create(harness.StatefulSet(s.namespace, "servers", harness.OwnedBy(cache)))
	claims := []*harness.Object{
		s.operator.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(cache))),
		s.operator.Create(harness.Claim(s.namespace, "data-servers-0", harness.OwnedBy(servers))),
	}
	others := s.operator.Create(harness.Claim(s.namespace, "others", harness.OwnedBy(other)))
	s.operator.ScaleToZero()

	s.Delete(cache)
	s.AwaitGone(cache, servers)

	s.Survive(claims...)
	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	for _, claim := range claims {
		expectFreeOfSexton(t, s.Get(claim))
		entry := harness.DependentIn(record, claim)
		if entry.Outcome != v1alpha1.OutcomeKept || entry.Reason != v1alpha1.ReasonVolume {
			t.Errorf("the record has %+v for %s", entry, harness.Describe(claim))
		}
	}
	s.Untouched(others)
}

func TestClaimThatTheKindNamesGoesAfterAReleaseUnlessItIsKept(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce, harness.Set("extra-dependents", "pvc"))
	s.AwaitCollector(s.memcached)
	cache := s.finalizedOwner("cache")
	named := s.operator.Create(harness.Claim(s.namespace, "named", harness.OwnedBy(cache)))
	kept := s.operator.Create(harness.Claim(s.namespace, "kept",
		harness.OwnedBy(cache), harness.Annotation(v1alpha1.KeepKey, "true")))

	s.Delete(cache)

	s.AwaitGone(cache, named)
	s.Survive(kept)
}

func TestNothingIsReleasedWhileAClaimCannotBeDetached(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	cache := s.finalizedOwner("cache")
	claim := s.operator.Create(harness.Claim(s.namespace, "data",
		harness.OwnedBy(cache), harness.Label("guarded", s.namespace)))
	backend, _ := s.DenyingBackend("claims are frozen")
	webhook := harness.Webhook(s.memcached, backend)
	webhook.Rules[0].Rule = coreRule("persistentvolumeclaims")
	webhook.ObjectSelector = &metav1.LabelSelector{MatchLabels: claim.GetLabels()}
	configuration := s.Validating(webhook)
	s.AwaitRefusal(claim)

	s.Delete(cache)

	s.awaitBlocker(t, cache, v1alpha1.BlockedWebhookDenied, webhook.Name)
	if !hasOperatorFinalizer(s.Get(cache)) {
		t.Fatal("the finalizer was released")
	}
	s.Delete(configuration)
	s.AwaitGone(cache)
	expectFreeOfSexton(t, s.Get(claim))
}

// expectKept checks that objects outlive the owner's deletion, and that its record says so.
func (s memcachedShop) expectKept(t *testing.T, owner *harness.Object, objects ...*harness.Object) {
	t.Helper()
	record := s.AwaitPhase(owner, v1alpha1.PhaseFinished)
	s.Survive(objects...)
	for _, object := range objects {
		entry := harness.DependentIn(record, object)
		if entry.Outcome != v1alpha1.OutcomeKept || entry.Reason != v1alpha1.ReasonVolume {
			t.Errorf("the record has %+v for %s", entry, harness.Describe(object))
		}
	}
}

// freeze has a webhook refuse every write to an object, and returns its configuration.
func (s memcachedShop) freeze(object *harness.Object, plural string) *harness.Object {
	object = s.Update(object, harness.Label("frozen", s.namespace))
	backend, _ := s.DenyingBackend("it is frozen")
	webhook := harness.Webhook(s.memcached, backend)
	webhook.Rules[0].Rule = coreRule(plural)
	webhook.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"frozen": s.namespace}}
	configuration := s.Validating(webhook)
	s.AwaitRefusal(object)
	return configuration
}

func TestReleaseKeepsTheSecretsOfAVolumeHoweverTheyAreTied(t *testing.T) {
	t.Parallel()
	for _, finalizer := range []string{"true", "false"} {
		t.Run("inject-finalizer="+finalizer, func(t *testing.T) {
			s := openShop(harness.Shared(t), releaseAtOnce, childrenByName,
				harness.Set("extra-dependents", "secrets"), harness.Set("inject-finalizer", finalizer))
			components := s.Kind("Component", harness.NotOptedIn(), harness.InGroup(s.memcached.Group))
			s.AwaitCollector(s.memcached, components)
			cache, other := s.finalizedOwner("cache"), s.owner("other")
			component := s.Create(components.New(s.namespace, "engine", harness.OwnedBy(cache)))
			linked := s.Create(harness.Secret(s.namespace, "annotated", harness.NamesOwner(cache)))
			elsewhere := s.Create(harness.Secret(s.Namespace("depot"), "copy", harness.NamesOwner(cache)))
			kept := []*harness.Object{
				linked, elsewhere,
				s.operator.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(component))),
				s.operator.Create(harness.Secret(s.namespace, "root", harness.OwnedBy(cache))),
				s.operator.Create(harness.Secret(s.namespace, "account", harness.OwnedBy(component))),
				s.operator.Create(harness.Secret(s.namespace, "malformed", harness.MisownedBy(cache))),
				s.operator.Create(harness.Secret(s.namespace, "cache-by-name")),
				s.operator.Create(harness.Secret(s.namespace, "cache-twice", harness.OwnedBy(cache))),
			}
			config := s.child("cache-config")
			others := s.operator.Create(harness.Secret(s.namespace, "others", harness.OwnedBy(other)))
			expectReferenceLink(t, linked, cache)
			expectLabelLink(t, elsewhere, cache)

			s.Delete(cache)

			s.AwaitGone(cache, component, config)
			s.expectKept(t, cache, kept...)
			s.Untouched(others)
		})
	}
}

func TestSecretsStayOnlyIfAVolumeDoes(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	s.AwaitCollector(s.memcached)
	cache, stateless := s.finalizedOwner("cache"), s.finalizedOwner("stateless")
	servers := s.operator.Create(harness.StatefulSet(s.namespace, "servers", harness.OwnedBy(cache)))
	claim := s.Create(harness.Claim(s.namespace, "data-servers-0"))
	password := s.operator.Create(harness.Secret(s.namespace, "root", harness.OwnedBy(cache)))
	token := s.operator.Create(harness.Secret(s.namespace, "token", harness.OwnedBy(stateless)))

	s.Delete(cache)
	s.Delete(stateless)

	s.AwaitGone(cache, servers, stateless, token)
	s.expectKept(t, cache, claim, password)
}

func TestReleaseKeepsWhatAClusterScopedOwnerHolds(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce, harness.ClusterScoped())
	slices := s.Kind("Slice", harness.NotOptedIn(), harness.ClusterScoped(), harness.InGroup(s.memcached.Group))
	installed := s.Kind("Installed", harness.NotOptedIn())
	s.AwaitCollector(s.memcached, slices)
	tenant := s.operator.AddFinalizer(s.Create(s.memcached.New("", s.Unique("tenant"))), memcachedFinalizer)
	slice := s.Create(slices.New("", s.Unique("slice"), harness.OwnedBy(tenant)))
	home := s.PlainNamespace("home")
	volume := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")},
		PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}},
	}}
	kept := []*harness.Object{
		s.Update(harness.Namespace(home), harness.OwnedBy(tenant)),
		s.Update(harness.Namespace(s.PlainNamespace("annex")), harness.OwnedBy(slice)),
		s.Update(installed.CRD, harness.OwnedBy(tenant)),
		s.Create(harness.Build(volume, "", s.Unique("volume"), harness.OwnedBy(tenant))),
		s.Create(harness.Claim(home, "inside")),
		s.Create(harness.Claim(home, "owned", harness.OwnedBy(slice))),
		s.Create(harness.Secret(home, "root", harness.OwnedBy(tenant))),
	}
	preview := s.terminal(t).ask(target("preview", tenant)...)

	s.Delete(tenant)

	s.AwaitGone(tenant, slice)
	s.expectKept(t, tenant, kept...)
	preview.expectListed(report.Uncertain, kept[:4]...)
}

func TestReleaseFromADependentOfAGoneOwnerKeepsItsData(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterDown("1s"), harness.Set("collect-timeout", "2s"))
	s.AwaitCollector(s.memcached)
	cache := s.finalizedOwner("cache")
	servers := s.operator.Create(
		harness.StatefulSet(s.namespace, "servers", harness.OwnedBy(cache), harness.Finalizer(memcachedFinalizer)))
	claim := s.Create(harness.Claim(s.namespace, "data-servers-0"))
	password := s.operator.Create(harness.Secret(s.namespace, "root", harness.OwnedBy(servers)))
	s.Delete(cache)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache)

	s.operator.ScaleToZero()

	s.AwaitGone(servers)
	s.expectKept(t, cache, claim, password)
}

func TestNothingIsReleasedWhileASecretCannotBeDetached(t *testing.T) {
	s := openShop(harness.Interruptible(t), releaseAtOnce)
	s.AwaitCollector(s.memcached)
	cache := s.finalizedOwner("cache")
	claim := s.operator.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(cache)))
	frozen := s.operator.Create(harness.Secret(s.namespace, "root", harness.OwnedBy(cache)))
	linked := s.Create(harness.Secret(s.namespace, "annotated", harness.NamesOwner(cache)))
	configuration := s.freeze(frozen, "secrets")

	s.Delete(cache)

	record := s.AwaitPhase(cache, v1alpha1.PhaseBlocked)
	expectMention(t, "the blocker", record.Status.Blocker.Message, harness.Describe(frozen), "denied the request")
	s.terminal(t).ask(target("why", cache)...).expect(report.Reason(v1alpha1.BlockedWebhookDenied), frozen.GetName())
	if !hasOperatorFinalizer(s.Get(cache)) {
		t.Fatal("the finalizer was released")
	}
	// The next process knows only what the record and the objects show.
	s.WhileSextonIsDown(func() { s.Delete(configuration) })
	s.AwaitGone(cache)
	s.expectKept(t, cache, claim, frozen, linked)
}

func TestSecretsStayThoughTheRecordHasNoRoomForThem(t *testing.T) {
	s := openShop(harness.Interruptible(t), releaseAtOnce, labelLinksOnly)
	cache := s.finalizedOwner("cache")
	s.operator.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(cache)))
	const count = 510
	for i := range count {
		s.Create(harness.Secret(s.namespace, fmt.Sprint("user-", i), harness.NamesOwner(cache)))
	}
	const othersFinalizer = "example.com/other"
	slow := s.child("slow", harness.NamesOwner(cache), harness.Finalizer(othersFinalizer))
	s.Configure(s.memcached, "collect-timeout", "2s")

	s.Delete(cache)
	s.AwaitPhase(cache, v1alpha1.PhaseRetrying)
	s.WhileSextonIsDown(func() { s.RemoveFinalizer(slow, othersFinalizer) })

	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	if left := len(s.List(harness.Secret(s.namespace, ""))); left != count || record.Status.Totals.Kept != count+1 {
		t.Errorf("%d Secrets are left, and the totals are %+v", left, record.Status.Totals)
	}
}

func TestCommandKeepsTheDataThatItsPlanNames(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn())
	components := s.Kind("Component", harness.NotOptedIn(), harness.InGroup(s.memcached.Group))
	s.AwaitCollector(s.memcached, components)
	term, cache := s.terminal(t), s.finalizedOwner("cache")
	component := s.Create(components.New(s.namespace, "engine", harness.OwnedBy(cache)))
	kept := []*harness.Object{
		s.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(component))),
		s.Create(harness.Secret(s.namespace, "root", harness.OwnedBy(cache))),
		s.Create(harness.Secret(s.namespace, "annotated", harness.NamesOwner(cache))),
	}
	term.ask(target("preview", cache)...).expectListed(report.Uncertain, kept...)
	s.Delete(cache)

	term.ask(target("why", cache)...).expectListed(report.Kept, kept...)
	term.ask(target("release", cache, "--dry-run")...).expectListed(report.Kept, kept...)
	term.ask(target("release", cache, "--yes")...).expectListed(report.Kept, kept...)

	s.AwaitGone(cache, component)
	s.Survive(kept...)
}

func TestNothingIsReleasedBesideAClaimWhoseOwnersCannotBeRead(t *testing.T) {
	s := openShop(harness.Private(t), releaseAtOnce)
	s.addUnavailableAPI()
	s.startSexton()
	cache := s.finalizedOwner("cache")
	hidden := metav1.OwnerReference{APIVersion: "metrics.example.com/v1", Kind: "Store", Name: "main", UID: "store"}
	claim := s.Create(harness.Claim(s.namespace, "data", harness.Reference(hidden)))
	// A chain that ends at a kind that was uninstalled hides nothing, and another namespace is not concerned.
	ended := metav1.OwnerReference{APIVersion: "uninstalled.example.com/v1", Kind: "Store", Name: "old", UID: "old"}
	depot := s.Namespace("depot")
	s.Create(harness.Claim(depot, "old", harness.Reference(ended)))
	neighbour := s.operator.AddFinalizer(s.Create(s.memcached.New(depot, "neighbour")), memcachedFinalizer)

	s.Delete(cache)
	s.Delete(neighbour)

	s.AwaitGone(neighbour)
	blocker := s.AwaitPhase(cache, v1alpha1.PhaseBlocked).Status.Blocker
	expectMention(t, "the blocker", blocker.Message, harness.Describe(claim), "Store main", hidden.APIVersion)
	term := s.terminal(t)
	term.ask(target("why", cache)...).expect(report.Reason(blocker.Reason), harness.Describe(claim))
	refused := term.askWithStatus(1, target("release", cache, "--yes")...)
	refused.expect(report.Failure, harness.Describe(claim))
	if !hasOperatorFinalizer(s.Get(cache)) {
		t.Fatal("the finalizer was released")
	}

	s.Patch(claim, `{"metadata": {"ownerReferences": null}}`)
	s.AwaitGone(cache)
}

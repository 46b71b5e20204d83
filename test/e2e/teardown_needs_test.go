package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// neededGrace is how long a deleted object stays for an owner that is not being deleted.
const neededGrace = 10 * time.Second

var needsCredentials = harness.Set("needs", "secrets=.spec.credentials.name")

func credentialsIn(secret string) harness.Edit { return harness.Field("spec.credentials.name", secret) }

func markedNeeded(object *harness.Object) bool {
	return slices.Contains(object.GetFinalizers(), v1alpha1.NeededFinalizer)
}

func (s memcachedShop) awaitNeeded(objects ...*harness.Object) {
	for _, object := range objects {
		s.Await(object, "is marked as needed", markedNeeded)
	}
}

func (s memcachedShop) awaitUnneeded(objects ...*harness.Object) {
	for _, object := range objects {
		s.Await(object, "is no longer marked as needed", not(markedNeeded))
	}
}

// ownerWithCredentials returns an owner that has the operator's finalizer, and its Secret, once that is marked.
func (s memcachedShop) ownerWithCredentials(name string, edits ...harness.Edit) (owner, secret *harness.Object) {
	owner = s.finalizedOwner(name, append(edits, credentialsIn(name+"-credentials"))...)
	secret = s.Create(harness.Secret(s.namespace, name+"-credentials"))
	s.awaitNeeded(secret)
	return owner, secret
}

func (s memcachedShop) expectNothingReleased(t *testing.T) {
	t.Helper()
	s.CatchUp()
	if released := s.Metrics().Sum("sexton_finalizers_released_total", "kind", s.memcached.Name); released > 0 {
		t.Errorf("%v finalizers were released", released)
	}
}

func TestTeardownByHelmLeavesTheCredentialsUntilTheOperatorHasFinished(t *testing.T) {
	s := openShop(harness.Shared(t),
		harness.Set("needs", "secrets = .spec.credentials.name,\n configmaps={name}-config"))
	cache, secret := s.memcached.New(s.namespace, "cache", credentialsIn("cloud")), harness.Secret(s.namespace, "cloud")
	config, other := harness.ConfigMap(s.namespace, "cache-config"), harness.Secret(s.namespace, "other")
	release := installChartOf(t, s.Env, s.namespace, cache, secret, config, other)
	cache, secret = s.operator.AddFinalizer(s.Get(cache), memcachedFinalizer), s.Get(secret)
	s.awaitNeeded(secret, config)
	s.terminal(t).ask(target("preview", secret)...).expect(report.Needed, "Memcached "+s.namespace+"/cache")

	release.expectUninstalled()

	s.AwaitGone(other)
	s.Consistently(neededGrace+time.Second, "the operator can read what it needs", func() bool {
		return s.operator.Find(secret) != nil && s.operator.Find(config) != nil
	})
	hold := s.terminal(t).ask(target("why", secret)...).expect(report.Needed, "until the operator has finished")
	if want := s.Get(cache).GetDeletionTimestamp().Add(time.Hour); !hold.ReleaseAt.Equal(want) {
		t.Errorf("why ends the hold at %s, and not with release-after, at %s", hold.ReleaseAt, want)
	}
	expectMention(t, "the Event", s.AwaitEvent(secret, "Needed").Note, "Memcached "+s.namespace+"/cache", "until 2")
	s.AwaitMetric(2, "sexton_holds", "kind", s.memcached.Name, "reason", "Needed")

	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache, secret, config)
	s.AwaitMetric(0, "sexton_holds", "kind", s.memcached.Name, "reason", "Needed")
	s.expectNothingReleased(t)
}

func TestTeardownKeepsASecretThatASpecListsAndThatIsDeletedJustBeforeItsOwner(t *testing.T) {
	env := harness.Shared(t)
	c := newCloudTeam(t, env, env.Kind("Memcached"), "team", env.PlainNamespace("ops"))
	unnamed := env.Create(harness.Secret(c.namespace.GetName(), "unnamed"))
	c.Freeze()
	db := c.Provision("db", harness.Field("spec.upstreams", []any{
		map[string]any{"host": unnamed.GetName()},
		map[string]any{"secretRef": map[string]any{"name": c.Credentials.GetName()}},
	}))
	env.Await(c.Credentials, "is marked as needed", markedNeeded)
	env.Untouched(unnamed)

	env.Delete(c.Credentials)
	env.Delete(db)

	env.Delete(unnamed)
	if env.Find(unnamed) != nil {
		t.Error("a Secret that no spec names was held")
	}
	env.Consistently(neededGrace+time.Second, "the Secret is there", func() bool {
		return env.Find(c.Credentials) != nil
	})
	c.Thaw()
	env.AwaitGone(db, c.Credentials)
	c.expectNoLeak()
}

func inHelmRelease(name string) harness.Edit {
	return func(o *harness.Object) {
		harness.Label("app.kubernetes.io/managed-by", "Helm")(o)
		harness.Annotation("meta.helm.sh/release-name", name)(o)
		harness.Annotation("meta.helm.sh/release-namespace", o.GetNamespace())(o)
	}
}

// A reinstall of the other Helm release would adopt a terminating Secret, and then lose it.
func TestTeardownKeepsASecretOfAnotherHelmReleaseOnlyWhileACleanUpIsPending(t *testing.T) {
	s := openShop(harness.Shared(t))
	own := s.Create(harness.Secret(s.namespace, "own", inHelmRelease("shop")))
	foreign := s.Create(harness.Secret(s.namespace, "foreign", inHelmRelease("vault")))
	cache := s.finalizedOwner("cache", inHelmRelease("shop"),
		credentialsIn(own.GetName()), harness.Field("spec.tlsSecretName", foreign.GetName()))
	s.awaitNeeded(own)
	s.Untouched(foreign)
	s.Eventually("deleting the Secret draws only a warning", func() bool {
		refusal, warnings := guardsAnswer(t, s.Client, foreign)
		return refusal == "" && strings.Contains(warnings, "is needed by the operator")
	})

	s.Delete(cache)

	// The first of these races with the finalizer, which the Secret gets now.
	for range 2 {
		err := s.API.Delete(t.Context(), foreign.DeepCopy())
		expectFullRefusal(t, fmt.Sprint(err), s.memcached, withDeadline)
		s.awaitNeeded(foreign)
	}
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache)
	s.awaitUnneeded(foreign)
	s.Delete(foreign)
	s.AwaitGone(foreign)
}

func TestTeardownLetsANeededSecretGoIfTheOperatorDeletesItOrAPersonInsists(t *testing.T) {
	s := openShop(harness.Shared(t))
	tidy, ofTidy := s.ownerWithCredentials("tidy")
	overruled, ofOverruled := s.ownerWithCredentials("overruled")
	s.Delete(tidy)
	s.Delete(overruled)
	s.CatchUp()

	s.operator.Delete(ofTidy)
	s.Delete(s.Update(ofOverruled, harness.Annotation(v1alpha1.AllowDeleteKey, "true")))

	s.AwaitGone(ofTidy, ofOverruled)
	s.staysStuck(tidy)
	s.staysStuck(overruled)
}

func TestTeardownKeepsNoSecretForAnOwnerThatWasCreatedAfterItsDeletion(t *testing.T) {
	s := openShop(harness.Shared(t), needsCredentials)
	_, secret := s.ownerWithCredentials("living")
	s.Delete(secret)
	// Timestamps have whole seconds.
	s.Throughout(2*time.Second, "the Secret is there", func() bool { return s.Find(secret) != nil })

	latecomer := s.finalizedOwner("latecomer", credentialsIn(secret.GetName()))
	s.Delete(latecomer)

	s.AwaitGone(secret)
	s.staysStuck(latecomer)
}

func TestTeardownEndsEveryHoldOnANeededObject(t *testing.T) {
	s := openShop(harness.Shared(t), needsCredentials, releaseAfterGone("1s"))
	living, rotated := s.ownerWithCredentials("living")
	paused, ofPaused := s.ownerWithCredentials("paused", harness.Annotation(v1alpha1.PausedKey, "true"))
	parent, child := s.ownerWithCredentials("parent")
	child = s.operator.Update(child, harness.OwnedBy(parent))
	failing, ofFailing := s.ownerWithCredentials("failing")
	collecting, collected := s.ownerWithCredentials("collecting")
	collected = s.operator.Update(collected, harness.OwnedBy(collecting))
	production := s
	production.namespace = s.Namespace("production")
	s.Update(harness.Namespace(production.namespace), harness.Annotation(v1alpha1.ReleaseAfterGoneKey, "never"))
	forever, ofForever := production.ownerWithCredentials("forever")

	began := time.Now()
	for _, object := range []*harness.Object{
		rotated,
		paused,
		ofPaused,
		parent,
		failing,
		ofFailing,
		collecting,
		forever,
		ofForever,
	} {
		s.Delete(object)
	}
	s.operator.Delete(child)
	s.operator.RemoveFinalizer(collecting, memcachedFinalizer)

	t.Log("A dependent goes with its owner, or before it if the operator deletes it.")
	s.AwaitGone(collecting, collected, child)

	t.Log("A Secret can be rotated by delete and create.")
	s.AwaitGone(rotated)
	if waited := time.Since(began); waited < neededGrace-time.Second {
		t.Errorf("a living owner's Secret went after %s", waited)
	}
	s.awaitNeeded(s.Create(harness.Secret(s.namespace, rotated.GetName())))

	t.Log("A clean-up that never succeeds keeps its Secret until the release.")
	s.Stays("the Secret is there", func() bool { return s.Find(ofFailing) != nil })
	s.operator.Uninstall()
	s.AwaitGone(failing, ofFailing)

	t.Log("Pause and never hold for an hour, or until a person takes the way out.")
	for owner, secret := range map[*harness.Object]*harness.Object{paused: ofPaused, forever: ofForever} {
		hold := s.terminal(t).ask(target("why", secret)...).expect(report.Needed)
		if want := s.Get(owner).GetDeletionTimestamp().Add(time.Hour); !hold.ReleaseAt.Equal(want) {
			t.Errorf("the hold for %s ends at %s, want %s", harness.Describe(owner), hold.ReleaseAt, want)
		}
		expectMention(t, "the Event", s.AwaitEvent(secret, "Needed").Note, v1alpha1.AllowDeleteKey)
		s.Update(secret, harness.Annotation(v1alpha1.AllowDeleteKey, "true"))
		s.AwaitGone(secret)
	}
	for _, owner := range []*harness.Object{living, paused, forever} {
		if !hasOperatorFinalizer(s.Get(owner)) {
			t.Errorf("%s was released", harness.Describe(owner))
		}
	}
}

func TestTeardownOfOwnersThatNeedEachOtherTakesBoth(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("needs", "memcacheds.missing.example.com=.spec.peer"))
	expectMention(t, "the Event", s.AwaitEvent(s.memcached.CRD, "BadSettings").Note, v1alpha1.NeedsKey, "no resource")
	s.Configure(s.memcached, "needs", s.memcached.Name+"=.spec.peer")
	left := s.finalizedOwner("left", harness.Field("spec.peer", "right"))
	right := s.finalizedOwner("right", harness.Field("spec.peer", "left"))
	s.awaitNeeded(left, right)

	s.Delete(left)
	s.Delete(right)
	s.operator.RemoveFinalizer(left, memcachedFinalizer)
	s.Stays("the one that has finished stays for the other", func() bool { return s.Find(left) != nil })
	s.operator.RemoveFinalizer(right, memcachedFinalizer)

	s.AwaitGone(left, right)
	s.expectNothingReleased(t)
}

func TestTeardownFinalizerOnANeededObjectIsTakenBack(t *testing.T) {
	s := openShop(harness.Interruptible(t), needsCredentials)
	moved, former := s.ownerWithCredentials("moved")
	next := s.Create(harness.Secret(s.namespace, "next"))
	s.Update(moved, credentialsIn("next"))
	s.awaitUnneeded(former)
	s.awaitNeeded(next)

	t.Log("A restore brings it back, or an update wipes it.")
	s.awaitUnneeded(s.Create(harness.ConfigMap(s.namespace, "restored", harness.Finalizer(v1alpha1.NeededFinalizer))))
	s.RemoveFinalizer(next, v1alpha1.NeededFinalizer)
	s.awaitNeeded(next)

	t.Log("The namespace only audits, and Sexton says what it would have held.")
	s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, "audit"))
	s.awaitUnneeded(next)
	s.Delete(next)
	s.AwaitGone(next)
	expectMention(t, "the Event", s.AwaitEvent(moved, "WouldHoldNeeded").Note,
		"Secret "+s.namespace+"/next", "would have held")

	t.Log("The kind opts out during a hold.")
	s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, "enforce"))
	owner, held := s.ownerWithCredentials("held")
	s.Delete(owner)
	s.Delete(held)
	s.AwaitEvent(held, "Needed")
	s.Configure(s.memcached, "mode", "off")
	s.AwaitGone(held)

	t.Log("A hold outlasts Sexton's death, and a setting that changed meanwhile counts.")
	s.Configure(s.memcached, "needs", "secrets=.spec.credentials.name,configmaps=shared")
	s.Configure(s.memcached, "mode", "enforce")
	shared := s.Create(harness.ConfigMap(s.namespace, "shared"))
	owner, held = s.ownerWithCredentials("outlasting")
	s.awaitNeeded(shared)
	s.WhileSextonIsDown(func() {
		s.Delete(held)
		s.Delete(owner)
		s.Configure(s.memcached, "needs", "secrets=.spec.credentials.name")
	})
	s.awaitUnneeded(shared)
	s.Stays("the Secret is there", func() bool { return s.Find(held) != nil })
	s.operator.RemoveFinalizer(owner, memcachedFinalizer)
	s.AwaitGone(owner, held)
}

func TestTeardownHoldsEndWhenSextonIsSwitchedOffOrUninstalled(t *testing.T) {
	s := openShop(harness.Private(t), needsCredentials)
	s.startSexton()
	_, marked := s.ownerWithCredentials("living")
	hold := func(name string) *harness.Object {
		owner, secret := s.ownerWithCredentials(name)
		s.Delete(owner)
		s.Delete(secret)
		s.AwaitEvent(secret, "Needed")
		return secret
	}

	held := hold("first")
	s.Sexton.Restart("--mode=off")
	s.AwaitGone(held)
	s.awaitUnneeded(marked)

	s.Sexton.Restart("--mode=enforce")
	s.awaitNeeded(marked)
	held = hold("second")
	awaitRefusal(t, s.Env, s.operator.Deployment)
	awaitRefusal(t, s.Env, s.memcached.CRD)
	s.Sexton.Kill()
	if result := s.terminal(t).run("uninstall", "--yes"); result.Status != 0 {
		t.Fatalf("uninstall: %s%s", result.Stdout, result.Stderr)
	}
	if s.Find(held) != nil || markedNeeded(s.Get(marked)) {
		t.Error("uninstalling left sexton.dev/needed behind")
	}
	s.AwaitGone(harness.Build(&registrationv1.ValidatingWebhookConfiguration{}, "", "sexton"))
	s.expectUnguarded(t, s.Client, s.operator.Deployment, s.operator.ServiceAccount, s.memcached.CRD)
	for _, lease := range s.List(harness.Build(&coordinationv1.Lease{}, harness.SystemNamespace, "")) {
		t.Errorf("uninstalling left %s behind", harness.Describe(&lease))
	}
}

func TestTeardownNeedsAreSuggestedAndAMistypedPathIsNamedAtOnce(t *testing.T) {
	type schema = apiextensionsv1.JSONSchemaProps
	object := func(field string, of schema) schema {
		return schema{Type: "object", Properties: map[string]schema{field: of}}
	}
	s := openShop(harness.Shared(t), harness.EditCRD(func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema = new(object("spec",
			object("account", object("login", schema{Type: "string"}))))
	}))
	// Sexton cannot guess that this field names a Secret.
	s.finalizedOwner("cache", harness.Field("spec.account.login", "cloud"))
	secret := s.Create(harness.Secret(s.namespace, "cloud"))
	s.Untouched(secret)

	typed := s.Kubectl("annotate", "crd", s.memcached.Name, v1alpha1.NeedsKey+"=secrets=.spec.accounts.login")
	expectMention(t, "kubectl's warning", typed.Stderr, ".spec.accounts.login", "schema has no field")
	s.Configure(s.memcached, "needs", "")

	term := s.terminal(t)
	suggestion := term.ask("suggest", s.memcached.Name)
	term.paste(suggestion.next("kubectl annotate --overwrite crd " + s.memcached.Name + " " + v1alpha1.NeedsKey))
	s.awaitNeeded(secret)
}

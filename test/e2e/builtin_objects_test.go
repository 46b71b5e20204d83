package e2e

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

func TestGoneOperatorsFinalizerIsReleasedFromObjectsThatItDoesNotOwn(t *testing.T) {
	env := harness.Shared(t)
	// operator-finalizers holds in the whole cluster, so the name must be this test's own.
	domain := env.Unique("proxy") + ".example.com"
	theirs, protected := domain+"/exposed", domain+"/billed"
	s := openShop(env, harness.Set("operator-finalizers", domain+"/*"), harness.Set("protect-finalizers", protected),
		releaseAfterGone("1s"), releaseAfter("1s"))
	finalized, password := harness.Finalizer(theirs), base64.StdEncoding.EncodeToString([]byte("hunter2"))
	secret := s.Create(harness.Secret(s.namespace, "login", finalized,
		harness.Field("data.login", password), harness.Annotation("example.com/applied", password)))
	service := s.Create(harness.Service(s.namespace, "web", finalized))
	pausedOwner := s.owner("paused", harness.Annotation(v1alpha1.PausedKey, "true"))
	unclaimed := s.Create(harness.ConfigMap(s.namespace, "unclaimed", harness.Finalizer("example.com/unclaimed")))
	unwatched := s.Create(env.Kind("Backup", harness.NotOptedIn()).New(s.namespace, "paused",
		harness.Annotation(v1alpha1.PausedKey, "true")))
	env.Kind("Tunnel", harness.Set("operator-finalizers", "tunnel."+domain+"/*"), releaseAfterGone("1s"))
	shared := s.Create(harness.ConfigMap(s.namespace, "shared", harness.Finalizer("tunnel."+domain+"/open"), finalized))
	held := []*harness.Object{
		s.Create(harness.ConfigMap(s.namespace, "protected", harness.Finalizer(protected))),
		s.Create(harness.ConfigMap(s.namespace, "paused", finalized, harness.Annotation(v1alpha1.PausedKey, "true"))),
		s.Create(harness.ConfigMap(s.namespace, "owner-is-paused", finalized, harness.OwnedBy(pausedOwner))),
		s.Create(harness.ConfigMap(s.namespace, "unwatched-owner-is-paused", finalized, harness.OwnedBy(unwatched))),
		s.Create(harness.ConfigMap(s.namespace, "kept", finalized, harness.Annotation(v1alpha1.KeepKey, "true"))),
		shared,
	}
	elsewhere := s.Create(harness.ConfigMap(s.PlainNamespace("plain"), "elsewhere", finalized))
	living := s.Create(harness.ConfigMap(s.namespace, "living", finalized))
	s.deleteEach(append([]*harness.Object{secret, service, unclaimed, elsewhere}, held...))
	// No watch shows a claim: only its namespace's conditions do.
	depot := harness.Namespace(s.Namespace("depot"))
	claim := s.Create(harness.Claim(depot.GetName(), "data", finalized))
	s.Delete(depot)
	term := s.terminal(t)

	term.ask(target("why", service)...).expect(report.Held, "no deadline applies while the operator is Running")
	term.ask(target("why", unclaimed)...).expect(report.Held, "no sexton.dev/operator-finalizers names it")
	remain := func(objects ...*harness.Object) func() bool {
		return func() bool {
			return !slices.ContainsFunc(objects, func(o *harness.Object) bool { return s.Find(o) == nil })
		}
	}
	s.Stays("they wait for their running operator", remain(secret, service))
	s.operator.Uninstall()

	s.AwaitGone(secret, service, claim, depot)
	for _, object := range []*harness.Object{secret, service, claim} {
		record := s.AwaitPhase(object, v1alpha1.PhaseFinished)
		entry := harness.FinalizerIn(record, theirs)
		if entry.State != v1alpha1.FinalizerReleased || entry.OperatorState != v1alpha1.OperatorGone {
			t.Errorf("the record of %s has %+v", harness.Describe(object), entry)
		}
		manifest := s.Manifest(record)
		if !strings.Contains(manifest, object.GetName()) || strings.Contains(manifest, password) {
			t.Errorf("the manifest of %s is %s", harness.Describe(object), manifest)
		}
	}
	// Nothing says who the tunnels' operator is, and the one that has gone does not speak for it.
	s.Await(shared, "has lost only the gone operator's finalizer", func(current *harness.Object) bool {
		return slices.Equal(current.GetFinalizers(), []string{"tunnel." + domain + "/open"})
	})
	term.ask(target("why", held[0])...).expect(report.Protected, "protect-finalizers")
	term.ask(target("why", held[2])...).expect(report.Held, "which is paused")
	s.Stays("the others are held", remain(append(held, unclaimed, elsewhere)...))
	s.Untouched(living)

	// That Sexton had seen them shows in what follows the end of a pause.
	s.Update(pausedOwner, harness.Annotation(v1alpha1.PausedKey, "false"))
	s.AwaitGone(held[2])
}

func TestReleaseTakesAnyTerminatingObject(t *testing.T) {
	s := openPlainShop(harness.Shared(t))
	finalized, term := harness.Finalizer(memcachedFinalizer), s.terminal(t)
	config := s.Create(harness.ConfigMap(s.namespace, "settings", finalized,
		harness.Field("data.note", "confidential")))
	guarded := s.Create(harness.ConfigMap(s.PlainNamespace("storage"), "guarded",
		harness.Finalizer("ceph.rook.io/disaster-protection")))
	s.deleteEach([]*harness.Object{config, guarded})

	term.expectError(target("release", guarded, "--yes"), "nothing that release may do")
	term.paste(term.ask(target("why", config)...).next(releaseCommand))

	s.AwaitGone(config)
	manifest := s.Manifest(s.AwaitPhase(config, v1alpha1.PhaseFinished))
	if manifest == "" || strings.Contains(manifest, "confidential") {
		t.Errorf("the manifest is %q", manifest)
	}

	refusal := term.run("restore", s.Record(config).Name, "--yes")
	expectMention(t, "the refusal to restore it", refusal.Stdout+refusal.Stderr, "is no custom resource")

	cache, claim := s.owner("cache", finalized), s.Create(harness.Claim(s.namespace, "data", finalized))
	namespace := s.deleteNamespace(claim)
	s.Await(cache, "is terminating", harness.Terminating)
	s.Await(claim, "is held by the operator alone", func(current *harness.Object) bool {
		return len(current.GetFinalizers()) == 1
	})

	term.ask(target("release", namespace, "--yes")...).expectListed(report.Released, cache, claim)

	s.AwaitGone(cache, claim, namespace)
}

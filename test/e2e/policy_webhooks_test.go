package e2e

import (
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestDeadWebhookThatMayBeAPolicyIsNeverBypassed(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*registrationv1.ValidatingWebhook){
		"it names another group too": func(w *registrationv1.ValidatingWebhook) {
			w.Rules[0].APIGroups = append(w.Rules[0].APIGroups, "unused.example.com")
		},
		"it is Kyverno's": func(w *registrationv1.ValidatingWebhook) { w.Name = "validate.kyverno.svc-fail" },
	} {
		t.Run(name, func(t *testing.T) {
			s := openShop(harness.Shared(t), releaseAtOnce)
			cache, webhook := s.finalizedOwner("cache"), s.leftoverWebhook()
			edit(&webhook)
			configuration := s.Validating(webhook)
			s.AwaitRefusal(cache)

			s.Delete(cache)

			blocker := s.awaitBlocker(t, cache, v1alpha1.BlockedDeadWebhook, webhook.Name)
			expectMention(t, "the fix", blocker.Fix, "kubectl edit", configuration.GetName())
			s.Untouched(configuration)
		})
	}
}

func TestPauseThatADeadWebhookKeepsInPlaceCanBeIgnored(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	cache := s.finalizedOwner("cache", harness.Annotation(v1alpha1.PausedKey, "true"))
	child := s.child("settings", harness.OwnedBy(cache))
	s.operator.Uninstall()
	s.Validating(s.leftoverWebhook())
	s.AwaitRefusal(cache)
	s.Delete(cache)

	term := s.terminal(t)
	command := term.ask(target("why", cache)...).next(releaseCommand)
	expectMention(t, "the command", command, "--ignore-pause")
	term.paste(command)

	s.AwaitGone(cache, child)
}

func TestNamespaceGoesAlthoughADeadWebhookRefusesDeletes(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("release-after-gone", "1s"))
	cache := s.finalizedOwner("cache")
	s.operator.Uninstall()
	webhook := s.leftoverWebhook()
	webhook.Rules[0].Operations = []registrationv1.OperationType{registrationv1.Update, registrationv1.Delete}
	configuration := s.Validating(webhook)
	s.AwaitRefusal(cache)

	s.Delete(harness.Namespace(s.namespace))

	s.AwaitGone(cache, harness.Namespace(s.namespace))
	if record := s.AwaitPhase(cache, v1alpha1.PhaseFinished); len(record.Status.Bypassed) != 1 {
		t.Errorf("the record does not name the webhook: %+v", record.Status)
	}
	s.awaitAsItBegan(configuration)
}

func TestFinalizerThatAWebhookPutsBackIsNotRecordedAsReleased(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	cache := s.finalizedOwner("cache")
	backend := s.PatchingBackend(`[{"op": "add", "path": "/metadata/finalizers", "value": ["` + v1alpha1.Finalizer + `", "` + memcachedFinalizer + `"]}]`)
	configuration := s.Mutating(harness.Webhook(s.memcached, backend))
	s.Eventually("the webhook puts the finalizer back", func() bool {
		return hasOperatorFinalizer(s.RemoveFinalizer(s.AddFinalizer(cache, memcachedFinalizer), memcachedFinalizer))
	})

	s.Delete(cache)

	s.awaitBlocker(t, cache, v1alpha1.BlockedWriteUndone, memcachedFinalizer)
	if record := s.Record(cache); record.Status.Totals.Released != 0 {
		t.Errorf("the record shows a release: %+v", record.Status)
	}
	s.Delete(configuration)
	s.AwaitGone(cache)
}

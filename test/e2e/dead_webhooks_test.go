package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/controlplane"
	"sexton.dev/sexton/test/harness"
)

// leftoverWebhook is what an uninstalled operator leaves: it calls a Service that does not exist.
func (s memcachedShop) leftoverWebhook() registrationv1.ValidatingWebhook {
	return harness.Webhook(s.memcached, harness.ServiceBackend(s.operator.Namespace, "webhook"))
}

// awaitAsItBegan waits until a configuration's webhooks are those of the given version, and sees that they stay so.
func (s memcachedShop) awaitAsItBegan(configuration *harness.Object) {
	same := func(current *harness.Object) bool {
		return cmp.Equal(current.Object["webhooks"], configuration.Object["webhooks"])
	}
	s.Await(configuration, "is as it began", same)
	s.Consistently(harness.Quiet, "the configuration is as it began", func() bool { return same(s.Get(configuration)) })
}

func blockingReferenceTo(owner *harness.Object) harness.Edit {
	reference := harness.ReferenceTo(owner)
	reference.Controller, reference.BlockOwnerDeletion = new(true), new(true)
	return harness.Reference(reference)
}

func TestUninstalledOperatorsDeadWebhooksAreBypassedAndEndAsTheyBegan(t *testing.T) {
	t.Parallel()
	for _, propagation := range []client.PropagationPolicy{"Background", harness.Foreground} {
		t.Run(string(propagation), func(t *testing.T) {
			s := openShop(harness.Shared(t), childrenByName, releaseAfterGone("2s"))
			shards := s.Kind("Shard", harness.Declare(s.operator), releaseAfterGone("2s"))
			if propagation == harness.Foreground {
				s.AwaitCollector(s.memcached, shards)
			}
			cache, finalized := s.finalizedOwner("cache"), harness.Finalizer(memcachedFinalizer)
			children := []*harness.Object{
				s.operator.Create(harness.Deployment(s.namespace, "server", blockingReferenceTo(cache), finalized)),
				s.operator.Create(harness.Service(s.namespace, "cache-peers", finalized)),
				s.operator.Create(shards.New(s.namespace, "first", blockingReferenceTo(cache), finalized)),
			}
			s.operator.Uninstall()
			webhook := s.leftoverWebhook()
			mutating := s.Mutating(webhook)
			webhook.MatchConditions = []registrationv1.MatchCondition{
				{Name: "its-own", Expression: `request.name != "exempt"`},
			}
			validating := s.Validating(webhook)
			s.AwaitRefusal(cache)

			s.Delete(cache, propagation)

			s.AwaitGone(append(children, cache)...)
			if record := s.AwaitPhase(cache, v1alpha1.PhaseFinished); len(record.Status.Bypassed) != 2 {
				t.Errorf("the record does not name both webhooks: %q", record.Status.Bypassed)
			}
			s.AwaitEvent(cache, "Bypassed")
			s.awaitAsItBegan(mutating)
			s.awaitAsItBegan(validating)
		})
	}
}

func TestDeadWebhookDoesNotTrapSextonsOwnFinalizer(t *testing.T) {
	s := openShop(harness.Shared(t))
	deleted, optedOut := s.owner("deleted"), s.owner("opted-out")
	configuration := s.Validating(s.leftoverWebhook())
	s.AwaitRefusal(deleted)

	s.Delete(deleted)
	s.AwaitGone(deleted)
	s.Configure(s.memcached, "mode", "")

	s.awaitFreeOfSexton(optedOut)
	s.awaitAsItBegan(configuration)
}

func TestWebhookWithoutEndpointsIsBypassedOnlyAfterTheDeadline(t *testing.T) {
	const deadline = 8 * time.Second
	s := openShop(harness.Shared(t), releaseAfterGone(deadline.String()))
	cache := s.owner("cache")
	began := time.Now()
	service := &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 443}}}}
	s.Create(harness.Build(service, s.operator.Namespace, "webhook"))
	configuration := s.Validating(s.leftoverWebhook())
	s.AwaitRefusal(cache)

	s.Delete(cache)

	s.AwaitGone(cache)
	if waited := time.Since(began); waited < deadline {
		t.Errorf("the webhook was bypassed after %v without endpoints", waited)
	}
	s.awaitAsItBegan(configuration)
}

func TestDeadWebhookThatMayNotBeBypassedBlocksUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	closedPort, err := controlplane.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		bypass string
		edit   func(*registrationv1.ValidatingWebhook)
	}{
		"the bypass is off": {"false", func(*registrationv1.ValidatingWebhook) {}},
		"it has a wildcard": {"true", func(w *registrationv1.ValidatingWebhook) {
			w.Rules[0].APIGroups = []string{"*"}
		}},
		"it has a URL": {"true", func(w *registrationv1.ValidatingWebhook) {
			w.ClientConfig = registrationv1.WebhookClientConfig{URL: new("https://" + closedPort)}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := openShop(harness.Shared(t), releaseAfterGone("1s"), harness.Set("bypass-dead-webhooks", c.bypass))
			cache := s.finalizedOwner("cache", harness.Label("guarded", s.namespace))
			child := s.child("settings", harness.OwnedBy(cache))
			s.operator.Uninstall()
			webhook := s.leftoverWebhook()
			// A wildcard must not reach other tests.
			webhook.ObjectSelector = &metav1.LabelSelector{MatchLabels: cache.GetLabels()}
			c.edit(&webhook)
			configuration := s.Validating(webhook)
			s.AwaitRefusal(cache)

			s.Delete(cache)

			blocker := s.awaitBlocker(t, cache, v1alpha1.BlockedDeadWebhook, webhook.Name)
			expectMention(t, "the fix", blocker.Fix, "kubectl", configuration.GetName())
			s.Untouched(configuration, child)
			if c.bypass == "false" {
				s.terminal(t).shell(blocker.Fix)
			} else {
				s.Delete(configuration)
			}
			s.AwaitGone(cache, child)
		})
	}
}

func TestBypassLeftByACrashIsTakenOut(t *testing.T) {
	s := openShop(harness.Interruptible(t))
	webhook := s.leftoverWebhook()
	webhook.MatchConditions = []registrationv1.MatchCondition{{Name: "its-own", Expression: "true"}}
	configuration := s.Validating(webhook)

	s.WhileSextonIsDown(func() {
		webhook.MatchConditions = append(webhook.MatchConditions, registrationv1.MatchCondition{
			Name: v1alpha1.BypassPrefix + "0123abcd", Expression: `request.userInfo.username != "sexton"`,
		})
		crashed := &registrationv1.ValidatingWebhookConfiguration{Webhooks: []registrationv1.ValidatingWebhook{webhook}}
		s.Replace(harness.Build(crashed, "", configuration.GetName()))
	})

	s.awaitAsItBegan(configuration)
}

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
	s := openShop(harness.Shared(t), releaseAfterGone("1s"))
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
	both := fmt.Sprintf("[%q, %q]", v1alpha1.Finalizer, memcachedFinalizer)
	backend := s.PatchingBackend(`[{"op": "add", "path": "/metadata/finalizers", "value": ` + both + `}]`)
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

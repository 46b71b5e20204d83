package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

func blocked(reason v1alpha1.BlockedReason) report.Reason { return report.Reason(reason) }

func TestWhyNamesTheOperatorThatWentWithItsNamespaceAndItsCommandFreesIt(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.Namespace("shop")}
	s.operator = env.Operator(s.namespace, "memcached-operator")
	s.memcached = env.Kind("Memcached", append(patient, briefHold, harness.Declare(s.operator))...)
	cache := s.finalizedOwner("cache")
	child := s.child("settings", harness.OwnedBy(cache), harness.Finalizer(memcachedFinalizer))
	abroad := s.Create(harness.ConfigMap(env.Namespace("elsewhere"), "settings", harness.NamesOwner(cache)))
	s.AwaitWitness(cache) // The command goes by it, and a terminating namespace takes no new one.
	namespace := s.deleteNamespace(cache)
	s.AwaitGone(s.operator.ServiceAccount)
	s.Await(child, "is terminating", harness.Terminating)

	why := s.terminal(t).ask(target("why", namespace)...)

	why.expectListed(report.Terminating, cache, child)
	why.expect(report.Operator, "Gone", s.operator.ID())
	left := time.Until(why.expect(report.WillRelease, "release-after-gone").ReleaseAt)
	if left < 20*time.Minute || left > 31*time.Minute {
		t.Errorf("the release is due in %v, with a deadline of 30m", left)
	}
	s.terminal(t).paste(why.next(releaseCommand))
	s.AwaitGone(cache, child, abroad, namespace)
	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	if s.Manifest(record) == "" || harness.FinalizerIn(record, memcachedFinalizer).State != v1alpha1.FinalizerReleased {
		t.Errorf("the record lacks the manifest or the release: %+v", record)
	}
}

func TestWhyNamesTheRightThatWentWithTheNamespace(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.Namespace("shop")}
	s.memcached = env.Kind("Memcached", append(patient, briefHold)...)
	s.operator = s.localOperator(env.PlainNamespace("ops"))
	cache := s.finalizedOwner("cache")
	namespace := s.deleteNamespace(cache)
	s.AwaitGone(s.operator.Grants...)

	why := s.terminal(t).ask(target("why", namespace)...)

	why.expect(report.Operator, "Down", s.operator.ID(), "lacks the right")
	why.expect(report.WillRelease, "release-after-down")
	s.terminal(t).paste(why.next(releaseCommand))
	s.AwaitGone(namespace)
}

func TestWhyTellsOneNamespacesOperatorFromAnothers(t *testing.T) {
	env := harness.Shared(t)
	memcached, term := env.Kind("Memcached", patient...), terminal{t, env}
	tenant := func(name string) (memcachedShop, *harness.Object) {
		s := memcachedShop{Env: env, namespace: env.Namespace(name), memcached: memcached}
		s.operator = s.localOperator(s.namespace)
		return s, s.finalizedOwner("cache")
	}
	healthy, attended := tenant("healthy")
	uninstalled, abandoned := tenant("uninstalled")
	uninstalled.operator.Uninstall()
	healthy.deleteEach([]*harness.Object{attended, abandoned})

	running, gone := term.ask(target("why", attended)...), term.ask(target("why", abandoned)...)

	running.expect(report.Operator, "Running")
	expectMention(t, "the next command", running.next("kubectl logs"), healthy.operator.Pod.GetName())
	term.shell(running.next("kubectl logs"))
	gone.expect(report.Operator, "Gone", uninstalled.operator.ID())
	term.paste(gone.next(releaseCommand))
	env.AwaitGone(abandoned)
	if !hasOperatorFinalizer(env.Get(attended)) {
		t.Error("the other namespace's owner was released too")
	}
}

func TestWhyCountsTheObjectsOfADeletedCRDInOneLineAndItsCommandLeavesNoDependent(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	owners := s.createMany(t, 20, func(i int) *harness.Object {
		return s.memcached.New(s.namespace, fmt.Sprint("cache-", i), harness.Finalizer(memcachedFinalizer))
	})
	children := s.createMany(t, len(owners), func(i int) *harness.Object {
		return harness.ConfigMap(s.namespace, fmt.Sprint("settings-", i), harness.OwnedBy(owners[i]))
	})
	children = append(children,
		s.Create(harness.Build(&corev1.LimitRange{}, s.namespace, "unwatched", harness.OwnedBy(owners[0]))),
		s.child("shared", harness.OwnedBy(owners[0]), harness.OwnedBy(owners[1])))
	s.operator.Uninstall()
	s.DeleteAnyway(s.memcached.CRD)
	for _, owner := range owners {
		s.Await(owner, "is terminating", harness.Terminating)
	}

	why := s.terminal(t).ask("why", "crd", s.memcached.Name)

	if len(why.Findings) != 1 || len(why.Findings[0].Objects) != len(owners) {
		t.Errorf("want one finding for all %d owners:\n%s", len(owners), why.text)
	}
	why.expect(report.Operator, "Gone")
	s.terminal(t).paste(why.next(releaseCommand))
	s.AwaitGone(append(children, s.memcached.CRD)...)
}

func TestWhyNamesADeadWebhookAndItsCommandsGetPastIt(t *testing.T) {
	t.Parallel()
	for bypass, propagation := range map[string]client.PropagationPolicy{
		"true":  harness.Foreground,
		"false": "Background",
	} {
		t.Run("bypass "+bypass, func(t *testing.T) {
			s := openShop(harness.Shared(t), append(patient, harness.Set("bypass-dead-webhooks", bypass))...)
			cache := s.finalizedOwner("cache")
			child := s.child("settings", blockingReferenceTo(cache), harness.Finalizer(memcachedFinalizer))
			s.operator.Uninstall()
			webhook := s.leftoverWebhook()
			configuration := s.Validating(webhook)
			s.AwaitRefusal(cache)
			if propagation == harness.Foreground {
				s.AwaitCollector(s.memcached)
			}
			s.Delete(cache, propagation)

			why := s.terminal(t).ask(target("why", cache)...)

			why.expect(blocked(v1alpha1.BlockedDeadWebhook), webhook.Name, "Service does not exist")
			if bypass == "true" {
				why.expect(report.WillBypass)
				why.expectListed(report.Finalizer, child)
			} else {
				s.terminal(t).paste(why.next("kubectl delete validatingwebhookconfiguration"))
			}
			s.terminal(t).paste(why.next(releaseCommand))
			s.AwaitGone(cache, child)
			if bypass == "true" {
				s.awaitAsItBegan(configuration)
			}
		})
	}
}

func TestWhyQuotesADenialWithoutItsControlCharactersAndReleaseStopsAtIt(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	cache := s.finalizedOwner("cache")
	backend, _ := s.DenyingBackend("replicas must be odd\x1b]0;title\a\u009b2J")
	configuration := s.Validating(harness.Webhook(s.memcached, backend))
	s.AwaitRefusal(cache)
	s.Delete(cache)
	term := s.terminal(t)

	why, text := term.ask(target("why", cache)...), term.run(target("why", cache)...).Stdout

	why.expect(blocked(v1alpha1.BlockedWebhookDenied), "replicas must be odd")
	expectMention(t, "the fix", why.next("kubectl edit"), configuration.GetName())
	expectMention(t, "the text", text, "odd")
	if strings.ContainsAny(text+why.text, "\x1b\a\u009b") {
		t.Errorf("a control character got through: %q", text+why.text)
	}
	refused := term.askWithStatus(1, target("release", cache, "--yes")...)
	refused.expect(report.Failure, "replicas must be odd")
	s.Untouched(configuration)
}

func TestWhyQuotesAValidationRule(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	cache := s.finalizedOwner("cache")
	editDefinition(t, s.Env, s.memcached, func(spec *apiextensionsv1.CustomResourceDefinitionSpec) {
		spec.Versions[0].Schema.OpenAPIV3Schema.XValidations = apiextensionsv1.ValidationRules{
			{Rule: `self.metadata.name.startsWith("mc-")`, Message: "names begin with mc-"},
		}
	})
	s.AwaitRefusal(cache)
	s.Delete(cache)

	why := s.terminal(t).ask(target("why", cache)...)

	why.expect(blocked(v1alpha1.BlockedValidationFailed), "names begin with mc-")
	s.terminal(t).shell(why.next("kubectl edit crd " + s.memcached.Name))
}

func TestWhyFindsWhatAForcedNamespaceLeftAndItsCommandsFinishIt(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	cache := s.finalizedOwner("cache")
	namespace := s.deleteNamespace(cache)
	s.Eventually("the namespace is forced away", func() bool {
		typed := &corev1.Namespace{}
		err := s.API.Get(t.Context(), client.ObjectKey{Name: s.namespace}, typed)
		typed.Spec.Finalizers = nil
		return err == nil && s.API.SubResource("finalize").Update(t.Context(), typed) == nil
	})
	s.AwaitGone(namespace)
	term := s.terminal(t)

	ofNamespace, ofOwner := term.ask(target("why", namespace)...), term.ask(target("why", cache)...)

	ofNamespace.expect(blocked(v1alpha1.BlockedNamespaceGone))
	ofNamespace.expectListed(report.Terminating, cache)
	ofOwner.expect(blocked(v1alpha1.BlockedNamespaceGone))
	term.paste(ofOwner.next("kubectl create namespace"))
	term.paste(ofOwner.next(releaseCommand))
	s.AwaitGone(cache)
}

func TestWhyOffersNoReleaseOfAFinalizerThatGuardsDataAndReleaseRefuses(t *testing.T) {
	const rook = "cephcluster.ceph.rook.io"
	s := openShop(harness.Shared(t))
	cache := s.operator.AddFinalizer(s.owner("cache"), rook)
	child := s.child("settings", harness.OwnedBy(cache))
	s.operator.Uninstall()
	s.Delete(cache)
	term := s.terminal(t)

	why, preview := term.ask(target("why", cache)...), term.ask(target("preview", cache)...)

	expectMention(t, "the way to allow it", why.expect(report.Protected, "guards data").Command,
		v1alpha1.AllowFinalizersKey+"="+rook)
	if command, offered := why.offers(releaseCommand); offered {
		t.Errorf("why offers %s", command)
	}
	preview.expect(report.Protected)
	preview.expectListed(report.Deferred, child)
	term.expectError(target("release", cache, "--yes"), "nothing that release may do")
	s.Survive(child)
}

func TestWhyNamesThePodWhoseFinalizerHoldsANamespace(t *testing.T) {
	const theirs = "agent.example.com/drain"
	s := openShop(harness.Shared(t), patient...)
	pod := s.Update(s.Operator(s.namespace, "agent").Pod, harness.Finalizer(theirs))
	cache := s.owner("cache")
	namespace := s.deleteNamespace(pod)

	why := s.terminal(t).ask(target("why", namespace)...)

	why.expectListed(report.Terminating, pod)
	why.expect(report.Finalizer, theirs)
	// In older versions of Kubernetes the other objects do not wait for the pods.
	if current := s.Find(cache); current != nil && !harness.Terminating(current) {
		why.expectListed(report.PodsFirst, cache)
	}
	s.terminal(t).paste(why.next(releaseCommand))
	s.AwaitGone(namespace)
}

func TestWhyKnowsTheDeadlineOfADependentThatOutlivedItsOwner(t *testing.T) {
	s := openShop(harness.Shared(t), append(patient, harness.Set("collect-timeout", "1s"))...)
	cache := s.finalizedOwner("cache")
	child := s.child("settings", harness.OwnedBy(cache), harness.Finalizer(memcachedFinalizer))
	s.Delete(cache)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.operator.Uninstall()
	s.AwaitPhase(cache, v1alpha1.PhaseRetrying)

	why := s.terminal(t).ask(target("why", child)...)

	if why.expect(report.WillRelease).ReleaseAt.IsZero() {
		t.Errorf("there is no deadline:\n%s", why.text)
	}
	s.terminal(t).paste(why.next("kubectl patch"))
	s.AwaitGone(child)
}

func TestWhyNamesTheWebhookThatKeepsADeletionFromBeginningAndDeletesNothing(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache, term := s.owner("cache"), s.terminal(t)
	namespace := s.Get(harness.Namespace(s.namespace))
	for _, object := range []*harness.Object{cache, namespace, s.memcached.CRD} {
		expectMention(t, "the summary", term.ask(target("why", object)...).Summary, "is not being deleted")
	}
	webhook := s.leftoverWebhook()
	webhook.Rules[0].Operations = []registrationv1.OperationType{registrationv1.Update, registrationv1.Delete}
	s.Validating(webhook)
	s.AwaitRefusal(cache)

	term.ask(target("why", cache)...).expect(blocked(v1alpha1.BlockedDeadWebhook), "deleting it", webhook.Name)

	s.Survive(cache, namespace, s.memcached.CRD)
}

func TestUserOfOneNamespaceGetsAPartialAnswerAndNoFalseGone(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	cache := s.finalizedOwner("cache")
	s.Delete(cache)
	tenant := s.Account(s.namespace, "tenant")
	tenant.Grant(s.namespace, s.memcached.Rights(), harness.Rights("", "configmaps,pods,serviceaccounts"))
	term, as := s.terminal(t), "--as="+tenant.User()

	why := term.ask(target("why", cache, as)...)

	why.expect(report.Finalizer, memcachedFinalizer)
	why.expect(report.SettingsUnread)
	if state := why.expect(report.Operator).OperatorState; state != v1alpha1.OperatorUnknown {
		t.Errorf("an operator that the user cannot see is %s", state)
	}
	expectMention(t, "the unread list", strings.Join(why.Unread, "\n"), "settings on CRDs", "forbidden", "operator")
	scan := term.askWithStatus(3, "scan", "-n", s.namespace, as, "--stuck-after=1h", "--exit-code")
	if len(scan.Unread) == 0 {
		t.Errorf("the scan does not say that it is partial:\n%s", scan.text)
	}
	term.expectError(target("release", cache, as, "--yes", "--record", t.TempDir()+"/record.yaml"),
		"refusing", "cannot be read")
}

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

func (a answer) expectUnlisted(reason report.Reason, objects ...*harness.Object) {
	a.t.Helper()
	for _, object := range objects {
		if a.lists(reason, object) {
			a.t.Errorf("%s is listed as %s:\n%s", harness.Describe(object), reason, a.text)
		}
	}
}

func TestPreviewTellsATenantOnlyWhatHiddenSettingsCannotChange(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly, harness.Set("extra-dependents", "secrets"))
	cache := s.finalizedOwner("cache")
	linked := []*harness.Object{
		s.child("cache-ruled"),
		s.operator.Create(harness.Secret(s.namespace, "cache-password")),
	}
	referenced := s.child("referenced", harness.OwnedBy(cache))
	s.AwaitWitness(cache)
	tenant := s.Account(s.namespace, "tenant")
	tenant.Grant(s.namespace, s.memcached.Rights(), harness.Rights("", "configmaps,secrets"))

	preview := s.terminal(t).ask(target("preview", cache, "--as="+tenant.User())...)

	preview.expectListed(report.Unknown, linked...)
	preview.expectListed(report.Deferred, referenced)
	if len(preview.with(report.Kept))+len(preview.with(report.WillRelease)) > 0 {
		t.Errorf("the preview promises what it cannot know:\n%s", preview.text)
	}
	s.Delete(cache)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(append(linked, referenced)...)
}

func TestPreviewNamesWhatWillHangWithoutItsOperator(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	cache, idle := s.finalizedOwner("cache"), s.owner("idle")
	claim := s.operator.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(cache)))
	term := s.terminal(t)

	ofOwner := term.ask(target("preview", cache)...)
	ofOwner.expectListed(report.Uncertain, claim)
	ofOwner.expectUnlisted(report.Collected, claim)
	var preview answer
	for _, part := range []*harness.Object{
		s.Get(harness.Namespace(s.operator.Namespace)),
		s.operator.ServiceAccount,
		s.operator.Deployment,
	} {
		preview = term.ask(target("preview", part)...)
		preview.expectListed(report.Stranded, cache)
		preview.expectUnlisted(report.Stranded, idle)
		preview.expect(report.Finalizer, memcachedFinalizer)
		preview.expect(report.WillHang, "Gone")
		preview.expect(report.WillRelease, "release-after-gone")
	}
	term.runCommands(preview)
	term.ask(target("preview", s.operator.Deployment, "--cascade=orphan")...).expectUnlisted(report.Stranded, cache)

	s.Delete(s.operator.Deployment)
	s.Delete(cache)
	s.awaitOperatorState(cache, v1alpha1.OperatorGone)
}

func TestPreviewOfANamespaceForeseesWhatBecomesOfTheOperator(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		inside bool
		state  v1alpha1.OperatorState
	}{
		"it runs inside":            {true, v1alpha1.OperatorGone},
		"its RoleBinding is inside": {false, v1alpha1.OperatorDown},
	} {
		t.Run(name, func(t *testing.T) {
			env := harness.Shared(t)
			s := memcachedShop{Env: env, namespace: env.Namespace("shop")}
			// By default the namespace would wait for the operator, and nothing would hang.
			s.memcached = env.Kind("Memcached", append(patient, unordered)...)
			home := s.namespace
			if !c.inside {
				home = env.PlainNamespace("ops")
			}
			s.operator = s.localOperator(home)
			cache := s.finalizedOwner("cache")

			preview := s.terminal(t).ask("preview", "namespace/"+s.namespace)

			preview.expectListed(report.Waits, cache)
			preview.expect(report.WillHang, string(c.state))
			s.deleteNamespace(cache)
			s.awaitOperatorState(cache, c.state)
		})
	}
}

func (s memcachedShop) warn(object *harness.Object, message string) {
	s.Create(harness.Build(&corev1.Event{
		InvolvedObject: corev1.ObjectReference{
			Namespace: s.namespace,
			Kind:      object.GetKind(),
			Name:      object.GetName(),
			UID:       object.GetUID(),
		},
		Type:    corev1.EventTypeWarning,
		Reason:  "CleanupFailed",
		Message: message,
	}, s.namespace, object.GetName()+".warning"))
}

func TestWhyQuotesWhatControllersSayAndNamesWhoUsesAClaim(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	condition := func(kind, status, message string) map[string]any {
		return map[string]any{"type": kind, "status": status, "message": message}
	}
	cache := s.operator.SetStatus(s.finalizedOwner("cache"), map[string]any{"conditions": []any{
		condition("Synced", "False", "the bucket is not empty\x1b[2J"),
		condition("Degraded", "True", "the API is throttled"),
		condition("Stalled", "False", "all is well"), condition("Ready", "True", "all is well"), "not a condition",
	}})
	server := s.SetStatus(s.Create(harness.Deployment(s.namespace, "server", harness.Finalizer(thirdPartys))),
		map[string]any{"conditions": []any{condition("Available", "False", "no replica is available")}})
	claim := s.Create(harness.Claim(s.namespace, "data"))
	pod := s.Create(harness.Build(&corev1.Pod{Spec: corev1.PodSpec{
		ServiceAccountName: s.Account(s.namespace, "reader").Name,
		NodeName:           "imaginary",
		Containers:         []corev1.Container{{Name: "main", Image: "none"}},
		Volumes: []corev1.Volume{
			{
				Name: "data",
				VolumeSource: corev1.VolumeSource{
					PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"},
				},
			},
		},
	}}, s.namespace, "reader"))
	s.warn(cache, "access was denied")
	s.warn(server, "the backup failed")
	s.deleteEach([]*harness.Object{cache, server, claim})
	term := s.terminal(t)

	ofCache := term.ask(target("why", cache)...)
	ofServer := term.ask(target("why", server)...)
	ofClaim := term.ask(target("why", claim)...)

	ofCache.expect(report.Condition, "Synced=False", "the bucket is not empty")
	ofCache.expect(report.Condition, "Degraded=True", "throttled")
	ofCache.expect(report.Warning, "CleanupFailed", "access was denied")
	text := term.run(target("why", cache)...).Stdout
	if strings.Contains(text, "well") || strings.Contains(text, "\x1b") || strings.Contains(text, "backup") {
		t.Errorf("why shows a healthy condition, a control character or another object's warning: %q", text)
	}
	ofServer.expect(report.Condition, "no replica is available")
	ofServer.expect(report.Warning, "the backup failed")
	ofClaim.expectListed(report.InUse, pod)
	term.runCommands(ofClaim)
	term.runCommands(ofServer)
	s.AwaitGone(server)
}

func TestWhyExplainsThatWhoeverAddedAFinalizerIsNotItsOperator(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.Namespace("shop"), memcached: env.Kind("Memcached", patient...)}
	pipeline := s.Account(s.namespace, "pipeline")
	pipeline.Grant(s.namespace, s.memcached.Rights())
	applied := pipeline.Create(s.memcached.New(s.namespace, "applied", withSpec))
	pipeline.AddFinalizer(applied, memcachedFinalizer)
	typed := s.owner("typed", harness.Finalizer(memcachedFinalizer))
	s.deleteEach([]*harness.Object{applied, typed})

	ofApplied, ofTyped := s.terminal(t).ask(target("why", applied)...), s.terminal(t).ask(target("why", typed)...)

	ofApplied.expect(report.Operator, "Unknown", "does not show which")
	ofApplied.expect(report.AddedBy, pipeline.ID(), "a pipeline")
	ofTyped.expect(report.AddedBy, "field manager")
}

func TestReleaseOfANamespaceFailsWithWhatStillHoldsIt(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	cache := s.finalizedOwner("cache")
	held := s.Create(harness.ConfigMap(s.namespace, "held", harness.Finalizer("kubernetes.io/pv-protection")))
	guarded := s.Create(harness.Service(s.namespace, "guarded"))
	backend, _ := s.DenyingBackend("it still serves traffic")
	webhook := harness.Webhook(s.memcached, backend)
	webhook.Rules[0].APIGroups, webhook.Rules[0].Resources = []string{""}, []string{"services"}
	webhook.Rules[0].Operations = append(webhook.Rules[0].Operations, "DELETE")
	webhook.NamespaceSelector = &metav1.LabelSelector{
		MatchLabels: map[string]string{corev1.LabelMetadataName: s.namespace},
	}
	configuration := s.Validating(webhook)
	s.AwaitRefusal(guarded)
	s.operator.Uninstall()
	// Kubernetes reports only the first of two refusals, and Sexton's hold would be a second.
	s.Update(harness.Namespace(s.namespace), harness.Annotation(v1alpha1.TeardownTimeoutKey, "1s"))
	namespace := s.deleteNamespace(cache)
	s.Await(namespace, "reports the refusal", func(current *harness.Object) bool {
		return strings.Contains(fmt.Sprint(current.Object["status"]), "serves traffic")
	})
	term := s.terminal(t)

	result := term.askWithStatus(1, target("release", namespace, "--yes")...)

	result.expectListed(report.Released, cache)
	result.expectListed(report.Stuck, held, guarded)
	result.expect(report.NamespaceCondition, "NamespaceDeletionContentFailure", "it still serves traffic")
	s.Delete(configuration)
}

func TestWhatTheSettingsDoNotCoverIsOnRecordAndFoundButNeverDeleted(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, releaseAfterGone("2s"))
	cache, ordinary := s.finalizedOwner("cache", withSpec), s.owner("ordinary")
	s.finalizedOwner("cache-two")
	ruled := []*harness.Object{
		s.operator.Create(harness.Claim(s.namespace, "cache-data")),
		s.operator.Create(harness.Secret(s.namespace, "cache-password")),
	}
	left := append([]*harness.Object{
		s.clusterRoleOf(cache, harness.OwnedBy(cache)),
		s.operator.Create(harness.Claim(s.namespace, "named", harness.NamesOwner(cache))),
	}, ruled...)
	others := []*harness.Object{
		s.Create(harness.Secret(s.namespace, "cache-users")),
		s.operator.Create(harness.Secret(s.namespace, "cache-two-password")),
		s.operator.Create(harness.Claim(s.namespace, "cache-kept", keepMarks[0])),
	}
	unrecorded := s.operator.Create(harness.Claim(s.namespace, "scratch", harness.NamesOwner(ordinary)))
	s.operator.Uninstall()
	s.deleteEach([]*harness.Object{cache, ordinary})

	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)

	for _, object := range left {
		entry := harness.DependentIn(record, object)
		if entry.Outcome != v1alpha1.OutcomeLeft || entry.Reason != v1alpha1.ReasonNotCovered {
			t.Errorf("the record has %+v for %s", entry, harness.Describe(object))
		}
	}
	s.AwaitGone(ordinary)
	s.Survive(slices.Concat(left, others)...)
	if record.Status.Totals.Left != int32(len(left)) || s.Record(ordinary) != nil {
		t.Errorf("want %d left, and no record of an ordinary deletion: %+v", len(left), record.Status)
	}
	term := s.terminal(t)

	why := term.ask(target("why", cache)...)
	expectMention(t, "the summary", why.Summary, "has gone")
	why.expect(report.Operator, "was Gone")
	why.expectListed(report.Left, left...)
	term.runCommands(why)

	scan := term.ask("scan", "-n", s.namespace)
	scan.expectListed(report.NotCovered, append(ruled, unrecorded)...)
	scan.expectUnlisted(report.NotCovered, others...)
	if age := time.Since(scan.expect(report.NotCovered).Since); age < 0 || age > time.Hour {
		t.Errorf("a leak is %v old", age)
	}
	text := term.run("scan", "-n", s.namespace).Stdout
	expectMention(t, "the text", text, "old)", "kubectl delete")
	for line := range strings.Lines(text) {
		if utf8.RuneCountInString(line) > 120 {
			t.Errorf("this line does not fit a terminal: %s", line)
		}
	}
	term.runCommands(scan)
	s.AwaitGone(ruled[1])
}

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// These share a control plane, one after another, because each changes Sexton's installation.
func TestPluginKnowsSextonsAccountAndRights(t *testing.T) {
	env := harness.Private(t)
	for _, story := range []struct {
		name string
		tell func(*testing.T, *harness.Env)
	}{
		{"Sexton is nobody's operator", sextonIsNoOperator},
		{"nor is it in another namespace, for a user who cannot see its Deployment", sextonElsewhereIsNoOperator},
	} {
		t.Run(story.name, func(t *testing.T) { story.tell(t, env.Scope(t)) })
	}
}

// runPodAs makes a ready pod of Sexton's account in a namespace.
func runPodAs(env *harness.Env, home string) *harness.Object {
	pod := env.Create(harness.Build(&corev1.Pod{Spec: corev1.PodSpec{
		ServiceAccountName: "sexton",
		Containers:         []corev1.Container{{Name: "sexton", Image: "sexton"}},
	}}, home, "sexton"))
	return env.SetStatus(pod, map[string]any{
		"phase":      corev1.PodRunning,
		"conditions": []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	})
}

// bindSexton gives a ClusterRole to Sexton's account in a namespace, in the place of any account that had it.
func bindSexton(env *harness.Env, role, home string) {
	binding := harness.Build(&rbacv1.ClusterRoleBinding{
		RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: home, Name: "sexton"}},
	}, "", role)
	if env.Find(binding) != nil {
		env.Delete(binding)
	}
	env.Create(binding)
}

func (a answer) expectSilence(words ...string) {
	a.t.Helper()
	for _, word := range words {
		if strings.Contains(a.text, word) {
			a.t.Errorf("the answer mentions %q:\n%s", word, a.text)
		}
	}
}

func sextonIsNoOperator(t *testing.T, env *harness.Env) {
	const sexton = harness.SystemNamespace + "/sexton"
	env.Sexton.Start()
	defer env.Sexton.Stop()
	s := openShop(env, patient...)
	unattended := s.Kind("Queue")
	// Besides the role that Sexton fills, an administrator may have given it one by hand.
	byHand := []rbacv1.PolicyRule{s.memcached.Rights(), unattended.Rights()}
	bindSexton(env, s.Create(harness.Build(&rbacv1.ClusterRole{Rules: byHand}, "", "by-hand")).GetName(),
		harness.SystemNamespace)
	runPodAs(env, harness.SystemNamespace)
	cache := s.finalizedOwner("cache")
	queue := s.Create(unattended.New(s.namespace, "queue", harness.Finalizer(memcachedFinalizer)))
	s.operator.Uninstall()
	s.deleteEach([]*harness.Object{cache, queue})
	due := harness.FinalizerIn(s.awaitOperatorState(cache, v1alpha1.OperatorGone), memcachedFinalizer).ReleaseAt
	term := s.terminal(t)

	why := term.ask(target("why", cache)...)

	if at := why.expect(report.WillRelease).ReleaseAt; at.Sub(due.Time).Abs() > time.Second {
		t.Errorf("why has the release at %v, and the record at %v", at, due)
	}
	for _, a := range []answer{
		why,
		term.ask("status"),
		term.ask(target("preview", cache)...),
		term.ask(target("release", cache, "--dry-run")...),
	} {
		a.expect(report.Operator, "Gone", s.operator.ID())
		a.expectSilence(sexton)
	}
	term.ask(target("why", queue)...).expect(report.Candidate, "no ServiceAccount has a role")
	term.ask("suggest", unattended.Name).expectSilence(sexton)

	s.Configure(s.memcached, "operator", s.operator.ID()+","+sexton)
	s.Eventually("an Event says that Sexton's account does not count", func() bool {
		return slices.ContainsFunc(s.Events(s.memcached.CRD), func(event eventsv1.Event) bool {
			return strings.Contains(event.Note, sexton+" is Sexton's own")
		})
	})
	term.ask("scan", "-n", s.namespace).expect(report.SettingsWarning, sexton, "Sexton's own")
	term.ask(target("why", cache)...).expect(report.Operator, "Gone")
}

func sextonElsewhereIsNoOperator(t *testing.T, env *harness.Env) {
	s := openShop(env, patient...)
	sexton := s.Account(s.PlainNamespace("platform"), "sexton")
	sexton.Grant("", s.memcached.Rights())
	bindSexton(env, "sexton", sexton.Namespace)
	runPodAs(env, sexton.Namespace)
	cache := s.finalizedOwner("cache")
	s.operator.Uninstall()
	s.Delete(cache)
	auditor := s.Account(s.namespace, "auditor")
	auditor.Grant("",
		harness.Rights("authorization.k8s.io", "subjectaccessreviews", "create"),
		harness.Rights(rbacv1.GroupName, "clusterroles,clusterrolebindings,roles,rolebindings", "list"),
		harness.Rights("apiextensions.k8s.io", "customresourcedefinitions", "list"),
		harness.Rights("", "namespaces,pods,serviceaccounts", "get", "list"),
		harness.Rights(s.memcached.Group, s.memcached.Plural, "get", "list"))
	term := s.terminal(t)

	term.ask(target("why", cache)...).expect(report.Operator, "Gone", s.operator.ID())
	term.ask(target("why", cache, "--as="+auditor.User())...).expectSilence(sexton.ID(), "Running")
}

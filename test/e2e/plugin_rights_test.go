package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/registration"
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
		{"a missing right shows once, and ends every promise", missingRightEndsPromises},
		{"a right that is withheld on purpose is no finding", withheldRightIsNoFinding},
		{"a right that Sexton will grant itself is not missing", grantableRightIsNotMissing},
		{"a controller that audits or is scaled to zero promises nothing", idleControllerPromisesNothing},
	} {
		t.Run(story.name, func(t *testing.T) { story.tell(t, env.Scope(t)) })
	}
}

// runPodAs makes a ready pod of Sexton's account in a namespace.
func runPodAs(env *harness.Env, home string) {
	pod := env.Create(harness.Build(&corev1.Pod{Spec: corev1.PodSpec{
		ServiceAccountName: "sexton",
		Containers:         []corev1.Container{{Name: "sexton", Image: "sexton"}},
	}}, home, "sexton"))
	env.SetStatus(pod, map[string]any{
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
	expectMention(t, "the controller's Event", s.AwaitEvent(cache, "ReleaseScheduled").Note, "operator (Gone)")
	term := s.terminal(t)

	why := term.ask(target("why", cache)...)

	why.expect(report.WillRelease, "release-after-gone")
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

// An installation looks like a Sexton that runs in the cluster, and has only the rights that a test gives it.
type installation struct {
	*harness.Account
	deployment *harness.Object
}

// installWith replaces the installation of an earlier story, and opts that story's kinds out.
func installWith(t *testing.T, env *harness.Env, flags ...any) installation {
	t.Helper()
	for _, crd := range env.List(harness.Build(&apiextensionsv1.CustomResourceDefinition{}, "", "")) {
		if crd.GetAnnotations()[v1alpha1.ModeKey] != "" {
			env.Update(&crd, harness.Annotation(v1alpha1.ModeKey, ""))
		}
	}
	account := env.Account(env.PlainNamespace("platform"), "sexton")
	hooks := harness.Build(&registrationv1.MutatingWebhookConfiguration{}, "", "sexton")
	if env.Find(hooks) != nil {
		env.Delete(hooks)
	}
	deployment := env.Create(harness.Deployment(account.Namespace, "sexton",
		harness.Field("spec.selector.matchLabels", map[string]any{"app.kubernetes.io/name": "sexton"}),
		harness.Field("spec.template.metadata.labels", map[string]any{"app.kubernetes.io/name": "sexton"}),
		harness.Field("spec.template.spec.serviceAccountName", "sexton"),
		harness.Field("spec.template.spec.containers", []any{
			map[string]any{"name": "sexton", "image": "sexton", "args": append([]any{}, flags...)},
		})))
	t.Cleanup(func() { _ = env.API.Delete(context.WithoutCancel(t.Context()), deployment) })
	env.SetStatus(deployment, map[string]any{"replicas": 1, "readyReplicas": 1})
	answerProbes(t, env)
	return installation{account, deployment}
}

// answerProbes has the API server give the warnings by which Sexton's webhooks show that they are reached.
func answerProbes(t *testing.T, env *harness.Env) {
	const name = "answer-probes"
	policy := harness.Build(&registrationv1.ValidatingAdmissionPolicy{
		Spec: registrationv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &registrationv1.MatchResources{ResourceRules: []registrationv1.NamedRuleWithOperations{{
				RuleWithOperations: registrationv1.RuleWithOperations{
					Operations: []registrationv1.OperationType{registrationv1.Create},
					Rule: registrationv1.Rule{
						APIGroups:   []string{v1alpha1.GroupVersion.Group},
						APIVersions: []string{"*"},
						Resources:   []string{"cleanups"},
					},
				},
			}}},
			Validations: []registrationv1.Validation{
				{Expression: "false", Message: registration.MutatingReached},
				{Expression: "false", Message: registration.ValidatingReached},
			},
		},
	}, "", name)
	if env.Find(policy) == nil {
		env.Create(policy)
		env.Create(harness.Build(&registrationv1.ValidatingAdmissionPolicyBinding{
			Spec: registrationv1.ValidatingAdmissionPolicyBindingSpec{
				PolicyName:        name,
				ValidationActions: []registrationv1.ValidationAction{registrationv1.Warn},
			},
		}, "", name))
	}
	env.Eventually("a probe is answered", func() bool {
		unreached, err := registration.Probe(t.Context(), env.Config, time.Now())
		return err == nil && len(unreached) == 0
	})
}

func (a answer) expectNone(reasons ...report.Reason) {
	a.t.Helper()
	for _, reason := range reasons {
		if len(a.with(reason)) > 0 {
			a.t.Errorf("there is a finding %s:\n%s", reason, a.text)
		}
	}
}

// expectMissing checks that an answer tells of a missing right once for each resource, with the value that grants it.
func (a answer) expectMissing(resources ...string) {
	a.t.Helper()
	var got []string
	for _, f := range a.with(blocked(v1alpha1.BlockedForbidden)) {
		got = append(got, f.Field)
		expectMention(a.t, "the finding", f.Message, "add "+f.Field+" to the chart's rbac.extraResources")
	}
	if !slices.Equal(got, resources) {
		a.t.Errorf("rights are missing for %q, want %q:\n%s", got, resources, a.text)
	}
}

// holdingNamespace is the reason of the finding that promises a namespace's hold.
const holdingNamespace = report.Reason("HoldingNamespace")

func missingRightEndsPromises(t *testing.T, env *harness.Env) {
	const clusterRoles = "clusterroles.rbac.authorization.k8s.io"
	sexton := installWith(t, env)
	sexton.Grant("", harness.Rights("", "configmaps"))
	extras := harness.Set("extra-dependents", "clusterroles")
	s := openShop(env, append(patient, extras)...)
	sexton.Grant("", s.Kind("Queue", extras).Rights())
	cache, session := s.finalizedOwner("cache"), s.finalizedOwner("session")
	held := s.owner("held", harness.Finalizer(v1alpha1.Finalizer))
	child := s.child("settings", harness.NamesOwner(cache))
	term, namespace := s.terminal(t), s.Get(harness.Namespace(s.namespace))

	term.askWithStatus(2, "status", "--exit-code").expectMissing(clusterRoles, s.memcached.Name)
	preview := term.ask(target("preview", cache)...)
	preview.expectMissing(clusterRoles, s.memcached.Name)
	preview.expectNone(report.WillRelease, report.Collected)
	preview.expectListed(report.Kept, child)
	term.ask(target("preview", namespace)...).expectNone(holdingNamespace)

	s.deleteEach([]*harness.Object{cache, session, held})
	s.Delete(namespace)
	why := term.ask(target("why", namespace)...)
	why.expectMissing(clusterRoles, s.memcached.Name)
	why.expect(report.NotAllowed, "will not release", "list", s.memcached.Name)
	why.expect(report.NotAllowed, "cannot take it off")
	why.expectNone(report.WillRelease, holdingNamespace)
	term.ask(target("release", cache, "--dry-run")...).expectListed(report.Released, cache)

	// A user who may read everything may still not ask about another account's rights.
	viewer := s.Account(sexton.Namespace, "viewer")
	viewer.Grant("", harness.Rights("apps", "deployments", "list"), harness.Rights("*", "*", "get", "list"))
	partial := term.askWithStatus(3, "status", "--exit-code", "--as="+viewer.User())
	expectMention(t, "the unread list", strings.Join(partial.Unread, "\n"), "whether Sexton has the rights")

	sexton.Grant("", s.memcached.Rights(), harness.Rights(rbacv1.GroupName, "clusterroles"))
	term.ask("status", "--exit-code")
	why = term.ask(target("why", namespace)...)
	why.expect(holdingNamespace)
	why.expect(report.WillRelease, "Sexton releases it")
}

func withheldRightIsNoFinding(t *testing.T, env *harness.Env) {
	sexton := installWith(t, env)
	s := openShop(env, patient...)
	sexton.Grant("", s.memcached.Rights(), harness.Rights("", "configmaps", "get", "list", "watch"))
	sexton.Grant(s.namespace, harness.Rights("", "configmaps", "patch", "delete"))
	cache := s.finalizedOwner("cache", harness.Field("spec.secretName", "login"))
	login := s.Create(harness.Secret(s.namespace, "login"))
	password := s.Create(harness.Secret(s.namespace, "password", harness.NamesOwner(cache)))
	token := s.Create(harness.Secret(s.namespace, "token", harness.OwnedBy(cache)))
	limits := s.Create(harness.Build(&corev1.LimitRange{}, s.namespace, "limits", harness.OwnedBy(cache)))
	child := s.child("settings", harness.NamesOwner(cache))
	// The RoleBinding will do only while no other namespace enforces.
	for _, name := range namespacesInEnforceMode(env) {
		if name != s.namespace {
			s.Update(harness.Namespace(name), harness.Label(v1alpha1.ModeKey, ""))
		}
	}
	term := s.terminal(t)

	term.ask("status", "--exit-code").expectMissing()
	preview := term.ask(target("preview", cache)...)
	preview.expectMissing()
	preview.expectListed(report.Collected, child, token, limits)
	preview.expectListed(report.Kept, password)
	preview.expect(report.NotAllowed, "delete secrets")
	term.ask(target("preview", login)...).expectNone(report.Needed)
	ofCRD := term.ask(target("preview", s.memcached.CRD)...)
	ofCRD.expectListed(report.Collected, child)
	ofCRD.expectListed(report.Uncertain, limits)

	s.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(cache)))
	s.operator.Uninstall()
	s.Delete(cache)
	why := term.ask(target("why", cache)...)
	why.expect(report.NotAllowed, "list secrets", "volume")
	why.expectNone(report.WillRelease)
}

func namespacesInEnforceMode(env *harness.Env) (names []string) {
	enforcing := client.MatchingLabels{v1alpha1.ModeKey: string(v1alpha1.ModeEnforce)}
	for _, namespace := range env.List(harness.Namespace(""), enforcing) {
		names = append(names, namespace.GetName())
	}
	return names
}

func grantableRightIsNotMissing(t *testing.T, env *harness.Env) {
	sexton := installWith(t, env)
	granted := harness.Build(&rbacv1.ClusterRole{}, "", "sexton-granted")
	if env.Find(granted) == nil {
		env.Create(granted)
	}
	fill := harness.Rights(rbacv1.GroupName, "clusterroles", "escalate", "get", "patch")
	fill.ResourceNames = []string{granted.GetName()}
	sexton.Grant("", fill)
	s := openShop(env, harness.Set("extra-dependents", "limitranges"))
	term := s.terminal(t)

	term.askWithStatus(2, "status", "--exit-code").expectMissing("limitranges")
	s.Delete(granted)
	term.askWithStatus(2, "status", "--exit-code").expectMissing("limitranges", s.memcached.Name)
}

func idleControllerPromisesNothing(t *testing.T, env *harness.Env) {
	sexton := installWith(t, env, "--mode=audit")
	s := openShop(env, patient...)
	sexton.Grant("", s.memcached.Rights("get", "list", "watch"))
	cache := s.finalizedOwner("cache")
	term, namespace := s.terminal(t), s.Get(harness.Namespace(s.namespace))

	status := term.ask("status", "--exit-code")
	status.expect(report.NotEnforced, "--mode=audit")
	status.expectMissing()
	term.ask(target("preview", namespace)...).expectNone(holdingNamespace)
	s.Delete(cache)
	s.Delete(namespace)
	why := term.ask(target("why", namespace)...)
	why.expect(report.NotEnforced, "--mode=audit")
	why.expectNone(report.WillRelease, holdingNamespace)

	s.Update(sexton.deployment, harness.Field("spec.replicas", int64(0)))
	expectMention(t, "the summary", term.askWithStatus(2, "status", "--exit-code").Summary, "scaled to zero")
	why = term.ask(target("why", namespace)...)
	why.expect(report.NotRunning, "scaled to zero")
	why.expectNone(report.WillRelease, holdingNamespace)
}

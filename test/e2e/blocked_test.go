package e2e

import (
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// awaitBlocker waits until the owner is Blocked, and checks by what.
func (s memcachedShop) awaitBlocker(
	t *testing.T, owner *harness.Object, reason v1alpha1.BlockedReason, name string,
) v1alpha1.Blocker {
	t.Helper()
	blocker := s.AwaitPhase(owner, v1alpha1.PhaseBlocked).Status.Blocker
	if blocker == nil || blocker.Reason != reason || !strings.Contains(blocker.Name, name) || blocker.Fix == "" {
		t.Fatalf("want the blocker %s named %s, with a fix, got %+v", reason, name, blocker)
	}
	s.AwaitEvent(owner, "Blocked")
	if strings.HasPrefix(blocker.Fix, "kubectl edit") || strings.HasPrefix(blocker.Fix, "kubectl get") {
		s.terminal(t).shell(blocker.Fix)
	}
	return *blocker
}

// editDefinition changes the CRD of a kind that is in use.
func editDefinition(
	t *testing.T, env *harness.Env, kind *harness.Kind, edit func(*apiextensionsv1.CustomResourceDefinitionSpec),
) {
	t.Helper()
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := env.API.Get(t.Context(), client.ObjectKey{Name: kind.Name}, crd); err != nil {
		t.Fatal(err)
	}
	patch := client.MergeFrom(crd.DeepCopy())
	edit(&crd.Spec)
	if err := env.API.Patch(t.Context(), crd, patch); err != nil {
		t.Fatal(err)
	}
}

func TestLiveWebhookThatDeniesIsQuotedRetriedSlowlyAndNeverBypassed(t *testing.T) {
	// The denial imitates the API server's words for a dead webhook.
	const denial = `replicas must be odd: failed calling webhook "guard": service "webhook" not found`
	s := openShop(harness.Shared(t), releaseAfterGone("1s"))
	cache := s.finalizedOwner("cache")
	child := s.child("settings", harness.OwnedBy(cache))
	s.operator.Uninstall()
	backend, calls := s.DenyingBackend(denial)
	webhook := harness.Webhook(s.memcached, backend)
	configuration := s.Validating(webhook)
	s.AwaitRefusal(cache)

	s.Delete(cache)

	blocker := s.awaitBlocker(t, cache, v1alpha1.BlockedWebhookDenied, webhook.Name)
	expectMention(t, "the blocker", blocker.Message, denial)
	expectMention(t, "the fix", blocker.Fix, configuration.GetName())
	stuck := func() bool { return hasOperatorFinalizer(s.Get(cache)) }
	s.Consistently(2*harness.Quiet, "the operator's finalizer is on the owner", stuck)
	before := calls.Load()
	s.Throughout(harness.Quiet, "the operator's finalizer is on the owner", stuck)
	if retries := calls.Load() - before; retries > 3 {
		t.Errorf("after backing off, Sexton still tried %d times in %v", retries, harness.Quiet)
	}
	s.Untouched(configuration, child)
	s.Delete(configuration)
	s.AwaitGone(cache, child)
	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	if record.Status.Blocker != nil || len(record.Status.Bypassed) > 0 {
		t.Errorf("the finished record shows a blocker or a bypass: %+v", record.Status)
	}
}

// denyByPolicy has an admission policy deny what the rule matches, among the objects with these labels.
// It returns the binding, which has the policy's name.
func (s memcachedShop) denyByPolicy(
	rule registrationv1.RuleWithOperations, labels map[string]string, message string,
) *harness.Object {
	name := s.Unique("deny")
	policy := registrationv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &registrationv1.MatchResources{
			ObjectSelector: &metav1.LabelSelector{MatchLabels: labels},
			ResourceRules:  []registrationv1.NamedRuleWithOperations{{RuleWithOperations: rule}},
		},
		Validations: []registrationv1.Validation{{Expression: "false", Message: message}},
	}
	binding := registrationv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName:        name,
		ValidationActions: []registrationv1.ValidationAction{registrationv1.Deny},
	}
	s.Create(harness.Build(&registrationv1.ValidatingAdmissionPolicy{Spec: policy}, "", name))
	return s.Create(harness.Build(&registrationv1.ValidatingAdmissionPolicyBinding{Spec: binding}, "", name))
}

// coreRule matches one resource of the core API group.
func coreRule(plural string) registrationv1.Rule {
	return registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"*"}, Resources: []string{plural}}
}

func TestAdmissionPolicyThatDeniesIsNamed(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.owner("cache")
	binding := s.denyByPolicy(s.leftoverWebhook().Rules[0], nil, "changes are frozen")
	s.AwaitRefusal(cache)

	s.Delete(cache)

	blocker := s.awaitBlocker(t, cache, v1alpha1.BlockedWebhookDenied, binding.GetName())
	expectMention(t, "the blocker", blocker.Message, "changes are frozen")
	s.Delete(binding)
	s.AwaitGone(cache)
}

func TestRootLevelValidationRuleIsQuoted(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("1s"))
	validate := func(rules ...apiextensionsv1.ValidationRule) {
		editDefinition(t, s.Env, s.memcached, func(spec *apiextensionsv1.CustomResourceDefinitionSpec) {
			spec.Versions[0].Schema.OpenAPIV3Schema.XValidations = rules
		})
	}
	cache := s.finalizedOwner("cache")
	s.operator.Uninstall()
	validate(apiextensionsv1.ValidationRule{
		Rule:    `self.metadata.name.startsWith("mc-")`,
		Message: "names begin with mc-",
	})
	s.AwaitRefusal(cache)

	s.Delete(cache)

	blocker := s.awaitBlocker(t, cache, v1alpha1.BlockedValidationFailed, s.memcached.Name)
	expectMention(t, "the blocker", blocker.Message, "names begin with mc-")
	validate()
	s.AwaitGone(cache)
}

func TestMissingRightsAreReportedForTheirKindAndStopNoOther(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName)
	readable := s.Kind("Queue", harness.InGroup("readable.example.com"), releaseAfter("1s"))
	hidden := s.Kind("Vault", harness.InGroup("hidden.example.com"))
	useRights(t, s.Env, "rbac.selfGrant=false", "rbac.extraResources={"+s.memcached.Name+"}")
	s.Update(harness.Build(&rbacv1.ClusterRole{}, "", "sexton"), func(role *harness.Object) {
		rule := map[string]any{
			"apiGroups": []any{readable.Group},
			"resources": []any{readable.Plural},
			"verbs":     []any{"get", "list", "watch"},
		}
		rules, _ := role.Object["rules"].([]any)
		role.Object["rules"] = append(rules, rule)
	})
	queue := s.Create(readable.New(s.namespace, "orders", harness.Finalizer(memcachedFinalizer)))
	s.startSexton()
	f := s.everyFamily("a", s.owner)

	s.deleteEach(append(f.owners, queue))

	s.AwaitGone(f.all()...)
	expectMention(t, "the Event", s.AwaitEvent(hidden.CRD, "CannotWatch").Note,
		"forbidden", "add "+hidden.Name+" to the chart's rbac.extraResources")
	// Sexton could never take its finalizer off an object that it may not write.
	vault := s.Create(hidden.New(s.namespace, "keys"))
	s.Delete(vault)
	s.AwaitGone(vault)
	s.terminal(t).shell(s.awaitBlocker(t, queue, v1alpha1.BlockedForbidden, readable.Name).Fix)
	s.AwaitGone(queue)
}

// breakConversion adds the version v2, which discovery prefers, behind a Service that does not exist.
func (s memcachedShop) breakConversion(t *testing.T, kind *harness.Kind, storeV2 bool) {
	t.Helper()
	editDefinition(t, s.Env, kind, func(spec *apiextensionsv1.CustomResourceDefinitionSpec) {
		spec.Versions = append(spec.Versions, spec.Versions[0])
		spec.Versions[1].Name = "v2"
		spec.Versions[0].Storage, spec.Versions[1].Storage = !storeV2, storeV2
		spec.Conversion = &apiextensionsv1.CustomResourceConversion{
			Strategy: apiextensionsv1.WebhookConverter,
			Webhook: &apiextensionsv1.WebhookConversion{
				ConversionReviewVersions: []string{"v1"},
				ClientConfig: &apiextensionsv1.WebhookClientConfig{
					Service: &apiextensionsv1.ServiceReference{Namespace: s.operator.Namespace, Name: "conversion"},
				},
			},
		}
	})
}

func (s memcachedShop) addUnavailableAPI() {
	service := &harness.Object{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1",
		"kind":       "APIService",
		"spec": map[string]any{
			"group":                "metrics.example.com",
			"version":              "v1",
			"groupPriorityMinimum": int64(100),
			"versionPriority":      int64(100),
			"service":              map[string]any{"namespace": s.operator.Namespace, "name": "metrics"},
		},
	}}
	service.SetName("v1.metrics.example.com")
	s.Create(service)
}

func TestDeadConversionAndAnUnavailableAPIStopOnlyWhatTheyMust(t *testing.T) {
	soon := releaseAfter("1s")
	s := openShop(harness.Private(t), childrenByName, soon)
	current := s.Kind("Mesh", harness.InGroup("current.example.com"), soon)
	migrated := s.Kind("Gateway", harness.InGroup("migrated.example.com"), soon)
	mesh := s.Create(current.New(s.namespace, "mesh", harness.Finalizer(memcachedFinalizer)))
	meshChild := s.child("routes", harness.OwnedBy(mesh))
	gateway := s.Create(migrated.New(s.namespace, "gateway", harness.Finalizer(memcachedFinalizer)))
	s.Delete(gateway)
	s.breakConversion(t, current, false)
	s.breakConversion(t, migrated, true)
	s.addUnavailableAPI()
	s.AwaitRefusal(gateway)

	s.startSexton()

	f := s.everyFamily("a", s.finalizedOwner)
	s.deleteEach(append(f.owners, mesh))
	s.AwaitGone(append(f.all(), mesh, meshChild)...)

	// The gateway is stored in a version that can no longer be converted.
	expectMention(t, "the Event", s.AwaitEvent(migrated.CRD, "CannotWatch").Note, "conversion", migrated.Name)

	// Deleting a CRD makes Sexton look through every API for dependents.
	last := s.owner("last")
	lastChild := s.child("last-settings")
	s.Configure(s.memcached, "collect-timeout", "5s")
	s.Delete(s.memcached.CRD)
	s.AwaitGone(lastChild, s.memcached.CRD)
	if record := s.Record(last); record != nil && record.Status.Phase == v1alpha1.PhaseBlocked {
		t.Errorf("another API blocks the owner: %+v", record.Status)
	}
	if err := s.Sexton.Ready(t.Context()); err != nil {
		t.Errorf("Sexton is not ready: %v", err)
	}

	s.Patch(migrated.CRD, `{"spec": {"conversion": {"strategy": "None", "webhook": null}}}`)
	s.Eventually("the gateway has gone", func() bool {
		err := s.API.Get(t.Context(), client.ObjectKeyFromObject(gateway), gateway.DeepCopy())
		return err != nil && client.IgnoreNotFound(err) == nil
	})
}

package e2e

import (
	"fmt"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/rights"
	"sexton.dev/sexton/test/harness"
)

// token makes requests with Sexton's own credentials.
type token struct {
	t *testing.T
	client.Client
}

func (k token) patch(object *harness.Object, patch string) error {
	kind := types.MergePatchType
	if strings.HasPrefix(patch, "[") {
		kind = types.JSONPatchType
	}
	return k.Patch(k.t.Context(), object.DeepCopy(), client.RawPatch(kind, []byte(patch)))
}

func (k token) mark(object *harness.Object, among, key, value string) error {
	return k.patch(object, fmt.Sprintf(`{"metadata": {%q: {%q: %q}}}`, among, key, value))
}

// refused expects the policy's own words, which an error in one of its expressions would not give.
func (k token) refused(words string, attempts map[string]error) {
	k.t.Helper()
	for what, err := range attempts {
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "denied request: Sexton may "+words) {
			k.t.Errorf("%s: got %v, want a refusal with %q", what, err, words)
		}
	}
}

// lacksRight expects RBAC's refusal, which holds where admission is not asked.
func (k token) lacksRight(attempts map[string]error) {
	k.t.Helper()
	for what, err := range attempts {
		if !kube.IsMissingRight(err) {
			k.t.Errorf("%s: got %v, want a missing right", what, err)
		}
	}
}

// connect asks for a subresource of something that does not exist, so that a request that passed would reach nothing.
func (k token) connect(env *harness.Env, namespace, resource, subresource string, params ...string) error {
	core := kubernetes.NewForConfigOrDie(env.Sexton.Kube).CoreV1().RESTClient()
	request := core.Get().NamespaceIfScoped(namespace, resource != "nodes").Resource(resource)
	for _, param := range params {
		request = request.Param(param, "true")
	}
	return request.Name("absent").SubResource(subresource).Do(k.t.Context()).Error()
}

// subresources tries each that lets a caller run something, reach something, or write more than metadata.
func (k token) subresources(env *harness.Env, deployment *harness.Object) map[string]error {
	ctx, namespace := k.t.Context(), deployment.GetNamespace()
	merge := func(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }
	return map[string]error{
		"exec":            k.connect(env, namespace, "pods", "exec", "command", "stdout"),
		"attach":          k.connect(env, namespace, "pods", "attach", "stdout"),
		"port-forward":    k.connect(env, namespace, "pods", "portforward"),
		"a pod proxy":     k.connect(env, namespace, "pods", "proxy"),
		"a service proxy": k.connect(env, namespace, "services", "proxy"),
		"a node proxy":    k.connect(env, namespace, "nodes", "proxy"),
		"a status":        k.Status().Patch(ctx, deployment.DeepCopy(), merge(`{"status": {"replicas": 7}}`)),
		"a scale":         k.SubResource("scale").Patch(ctx, deployment.DeepCopy(), merge(`{"spec": {"replicas": 7}}`)),
	}
}

// grant adds one rule to the role that Sexton fills.
func (k token) grant(group, resource, verb string) error {
	return k.patch(grantedRole(),
		fmt.Sprintf(`{"rules": [{"apiGroups": [%q], "resources": [%q], "verbs": [%q]}]}`, group, resource, verb))
}

// The plane is private, because each attempt that passed would widen every other test's Sexton.
func TestStolenTokenCannotWidenItsRights(t *testing.T) {
	env, ctx := harness.Private(t), t.Context()
	k := token{t, harness.Attach(t, env.Sexton.Kube).API}
	shop := env.Namespace("shop")
	web := env.Create(harness.Deployment(shop, "web"))
	policy := harness.Build(&registrationv1.ValidatingAdmissionPolicy{}, "", "sexton")
	binding := harness.Build(&registrationv1.ValidatingAdmissionPolicyBinding{}, "", "sexton")
	fixedRole := harness.Build(&rbacv1.ClusterRole{}, "", "sexton")
	roleBinding := harness.Build(&rbacv1.ClusterRoleBinding{}, "", "sexton")

	k.lacksRight(map[string]error{
		"deleting the policy":    k.Delete(ctx, policy),
		"changing the policy":    k.patch(policy, `{"spec": {"failurePolicy": "Ignore"}}`),
		"deleting its binding":   k.Delete(ctx, binding),
		"changing its binding":   k.patch(binding, `{"spec": {"validationActions": ["Audit"]}}`),
		"changing another role":  k.patch(fixedRole, `{"rules": null}`),
		"changing a binding":     k.patch(roleBinding, `{"subjects": null}`),
		"deleting the role":      k.Delete(ctx, grantedRole()),
		"reading a pod's log":    k.connect(env, shop, "pods", "log"),
		"reading a node":         k.connect(env, shop, "nodes", ""),
		"reaching a node":        k.connect(env, shop, "nodes", "proxy"),
		"running a command":      k.connect(env, shop, "pods", "exec", "command", "stdout"),
		"replacing all its role": k.Update(ctx, env.Get(grantedRole())),
	})
	k.refused("grant itself no built-in", map[string]error{
		"the core group":       k.grant("", "nodes", "get"),
		"apps":                 k.grant("apps", "controllerrevisions", "get"),
		"the policies' group":  k.grant(registrationv1.GroupName, "validatingadmissionpolicies", "delete"),
		"RBAC":                 k.grant(rbacv1.GroupName, "clusterroles", "patch"),
		"a group yet to come":  k.grant("future.k8s.io", "things", "get"),
		"every group":          k.grant("*", "nodes", "get"),
		"a group with a star":  k.grant("*.example.com", "things", "get"),
		"a second, bad, group": k.patch(grantedRole(), twoGroups),
	})
	k.refused("grant itself only named resources", map[string]error{
		"every resource":    k.grant("cache.example.com", "*", "get"),
		"a subresource":     k.grant("cache.example.com", "memcacheds/status", "patch"),
		"every subresource": k.grant("cache.example.com", "*/scale", "patch"),
		"a URL":             k.patch(grantedRole(), `{"rules": [{"nonResourceURLs": ["/logs"], "verbs": ["get"]}]}`),
	})
	for _, verb := range []string{"*", "create", "update", "deletecollection", "escalate", "bind", "impersonate"} {
		k.refused("grant itself only get", map[string]error{verb: k.grant("cache.example.com", "memcacheds", verb)})
	}
	k.refused("change only the rules", map[string]error{
		"a label of Sexton's": k.mark(grantedRole(), "labels", v1alpha1.LinkKey, "any"),
		"a finalizer":         k.patch(grantedRole(), `{"metadata": {"finalizers": ["example.com/forever"]}}`),
	})
	err := k.patch(grantedRole(), `{"aggregationRule": {"clusterRoleSelectors": [{}]}}`)
	if !apierrors.IsForbidden(err) {
		t.Errorf("aggregating every role: got %v, want a refusal", err)
	}
	for _, group := range append([]string{"cache.example.com", "cluster.x-k8s.io"}, rights.KubernetesAddOns...) {
		if err := k.grant(group, "things", "patch"); err != nil {
			t.Errorf("granting %s: %v", group, err)
		}
	}

	helmsOwn := env.Create(harness.Secret(harness.SystemNamespace, "sh.helm.release.v1.sexton.v1"))
	k.refused("change nothing outside metadata", map[string]error{
		"a Helm release": k.patch(helmsOwn, `{"stringData": {"release": "forged"}}`),
	})
	forged := harness.Secret(harness.SystemNamespace, "forged", harness.Label("owner", "helm"))
	k.refused("create no", map[string]error{
		"a Helm release": k.Create(ctx, forged),
	})

	// As a kustomize overlay with another namespace has it.
	moved := env.Account(shop, "sexton")
	escalate := harness.Rights(rbacv1.GroupName, "clusterroles", "escalate", "patch")
	escalate.ResourceNames = []string{rights.RoleName}
	moved.Grant("", escalate)
	token{t, moved.API}.refused("grant itself no built-in", map[string]error{
		"in another namespace": token{t, moved.API}.grant("", "nodes", "get"),
	})

	// Whoever names whole groups in the chart's values has only the policy between the token and a subresource.
	useRights(t, env, "rbac.apiGroups={*}")
	k.refused("not exec", k.subresources(env, web))
	foreign := env.Validating(harness.Webhook(env.Kind("Memcached"), harness.ServiceBackend(shop, "missing")))
	k.refused("not delete", map[string]error{"somebody else's webhook": k.Delete(ctx, foreign)})
}

const twoGroups = `{"rules": [{"apiGroups": ["cache.example.com", ""], "resources": ["nodes"], "verbs": ["get"]}]}`

func TestPolicyForAutopilotStillConfinesTheToken(t *testing.T) {
	env, ctx := harness.Private(t), t.Context()
	k := token{t, harness.Attach(t, env.Sexton.Kube).API}
	const autopilot = "rbac.autopilot=true"
	useRights(t, env, autopilot)
	policy := renderChart(t, env, "confinement.yaml", autopilot)[0]
	// One more rule of the test's own shows when the API server has the new policy.
	validations, _, _ := unstructured.NestedSlice(policy.Object, "spec", "validations")
	validations = append(validations, map[string]any{"expression": "request.name != 'canary'", "message": "a canary"})
	env.Update(policy, harness.Field("spec", policy.Object["spec"]), harness.Field("spec.validations", validations))
	shop, plain := env.Namespace("shop"), env.PlainNamespace("plain")
	canary := env.Create(harness.ConfigMap(shop, "canary"))
	env.Eventually("the policy is in force", func() bool {
		return k.mark(canary, "annotations", v1alpha1.KeepKey, "true") != nil
	})

	k.refused("grant itself no built-in", map[string]error{"the core group": k.grant("", "nodes", "get")})
	k.refused("change nothing outside metadata", map[string]error{
		"a spec": k.patch(env.Create(harness.Deployment(shop, "web")), `{"spec": {"replicas": 0}}`),
	})
	k.refused("not delete", map[string]error{
		"in a plain namespace": k.Delete(ctx, env.Create(harness.Secret(plain, "outside"))),
		"a Namespace":          k.Delete(ctx, harness.Namespace(shop)),
	})
	volume := harness.Build(&corev1.PersistentVolume{}, "", "data")
	k.lacksRight(map[string]error{"a volume's delete": k.Delete(ctx, volume), "its patch": k.patch(volume, "{}")})
}

func TestSextonsTokenCanDoLittleMoreThanSextonDoes(t *testing.T) {
	env, ctx := harness.Shared(t), t.Context()
	k := token{t, harness.Attach(t, env.Sexton.Kube).API}
	shop := env.Namespace("shop")
	plain := env.PlainNamespace("plain")
	audited := env.NamespaceIn(v1alpha1.ModeAudit, "audited")
	kind := env.Kind("Memcached", harness.NotOptedIn())
	const finalizer = "example.com/cleanup"
	web := env.Create(harness.Deployment(shop, "web"))
	secret := env.Create(harness.Secret(shop, "login", harness.Finalizer(finalizer)))
	outside := env.Create(harness.ConfigMap(plain, "outside"))
	stuck := env.Create(harness.ConfigMap(plain, "stuck", harness.Finalizer(finalizer)))
	env.Delete(stuck)
	lease := env.Create(harness.Build(&coordinationv1.Lease{}, plain, "leader"))
	foreign := env.Validating(harness.Webhook(kind, harness.ServiceBackend(plain, "missing")))
	own := foreign.DeepCopy()
	own.SetKind("MutatingWebhookConfiguration")
	own.SetName("sexton")

	k.lacksRight(k.subresources(env, web))
	k.refused("change nothing outside metadata", map[string]error{
		"a spec":          k.patch(web, `{"spec": {"replicas": 0}}`),
		"a Secret's data": k.patch(secret, `{"stringData": {"password": "changed"}}`),
		"a CRD's spec":    k.patch(kind.CRD, `{"spec": {"names": {"shortNames": ["changed"]}}}`),
	})
	k.refused("change no label or annotation", map[string]error{
		"a label":       k.mark(web, "labels", "app", "other"),
		"an annotation": k.mark(web, "annotations", "example.com/note", "other"),
	})
	k.refused("not change an opt-in or a setting", map[string]error{
		"a namespace's opt-in":  k.mark(harness.Namespace(plain), "labels", v1alpha1.ModeKey, "enforce"),
		"a namespace's setting": k.mark(harness.Namespace(shop), "annotations", v1alpha1.ReleaseAfterKey, "1s"),
		"a kind's opt-in":       k.mark(kind.CRD, "annotations", v1alpha1.ModeKey, "enforce"),
		"a kind's setting":      k.mark(kind.CRD, "annotations", v1alpha1.AllowFinalizersKey, "*"),
	})
	k.refused("not delete", map[string]error{
		"in a plain namespace":    k.Delete(ctx, outside),
		"in a namespace in audit": k.Delete(ctx, env.Create(harness.ConfigMap(audited, "audited"))),
		"a Lease":                 k.Delete(ctx, lease),
		"a Namespace":             k.Delete(ctx, harness.Namespace(shop)),
		"a CRD":                   k.Delete(ctx, kind.CRD),
	})
	k.lacksRight(map[string]error{"deleting somebody else's webhook": k.Delete(ctx, foreign)})
	const danglingReference = `{"metadata": {"ownerReferences": [
		{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}
	]}}`
	k.refused("only take back", map[string]error{
		"a delete by the garbage collector": k.patch(outside, danglingReference),
		"the same of a Namespace":           k.patch(harness.Namespace(plain), danglingReference),
		"a release in a plain namespace":    k.patch(stuck, `{"metadata": {"finalizers": null}}`),
	})
	k.refused("remove somebody else's finalizer only", map[string]error{
		"a living object": k.patch(secret, `{"metadata": {"finalizers": null}}`),
	})
	k.refused("not turn a Lease", map[string]error{"a label": k.mark(lease, "labels", v1alpha1.WitnessKey, "any")})
	k.refused("create no Lease", map[string]error{
		"a Lease": k.Create(ctx, harness.Build(&coordinationv1.Lease{}, shop, "leader")),
	})
	k.refused("change only the scope", map[string]error{
		"a failure policy": k.patch(foreign,
			`[{"op": "add", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}]`),
		"a backend": k.patch(foreign,
			`[{"op": "add", "path": "/webhooks/0/clientConfig/service/name", "value": "other"}]`),
		"a whole webhook":    k.patch(foreign, `{"webhooks": null}`),
		"its own, to closed": k.patch(own, `[{"op": "add", "path": "/webhooks/0/failurePolicy", "value": "Fail"}]`),
	})
	k.refused("add no condition", map[string]error{
		"a bypass for everybody": k.patch(foreign, `[{"op": "add", "path": "/webhooks/0/matchConditions", "value": [
			{"name": "sexton.dev/bypass-all", "expression": "false"}
		]}]`),
	})

	core := kubernetes.NewForConfigOrDie(env.Sexton.Kube).CoreV1().RESTClient()
	namespace := &corev1.Namespace{}
	namespace.Name = plain
	err := core.Put().Resource("namespaces").Name(plain).SubResource("finalize").Body(namespace).Do(ctx).Error()
	if !apierrors.IsForbidden(err) {
		t.Errorf("forcing a Namespace's finalizers: got %v, want a refusal", err)
	}

	env.Delete(harness.Namespace(plain))
	k.refused("not change an opt-in or a setting", map[string]error{
		"a terminating namespace": k.mark(harness.Namespace(plain), "annotations", v1alpha1.ReleaseAfterKey, "1s"),
	})
	if err := k.mark(harness.Namespace(plain), "annotations", v1alpha1.Prefix+"teardown", "now"); err != nil {
		t.Errorf("annotating a terminating namespace: %v", err)
	}
	env.RemoveFinalizer(stuck, finalizer)
}

func TestWriteThatTheConfinementRefusesIsABlocker(t *testing.T) {
	env := harness.Shared(t)
	shop, kind := env.Namespace("shop"), env.Kind("Memcached")
	cache := env.Create(kind.New(shop, "cache"))
	env.Mutating(harness.Webhook(kind, env.PatchingBackend(`[{"op": "add", "path": "/defaulted", "value": true}]`)))
	env.Eventually("the webhook changes writes", func() bool {
		trial := cache.DeepCopy()
		err := env.API.Patch(t.Context(), trial, client.RawPatch(types.MergePatchType, []byte("{}")), client.DryRunAll)
		return err == nil && trial.Object["defaulted"] != nil
	})
	env.Delete(cache)

	blocker := env.AwaitPhase(cache, v1alpha1.PhaseBlocked).Status.Blocker
	if blocker.Reason != v1alpha1.BlockedConfined {
		t.Errorf("the blocker is %+v", blocker)
	}
	expectMention(t, "the blocker", blocker.Message+blocker.Fix, "mutating webhook", "kubectl edit")
	terminal{t, env}.shell(blocker.Fix)

	// Anybody else's write takes the webhook's change, after which Sexton's has none.
	env.Patch(cache, "{}")
	env.AwaitGone(cache)
}

func TestAuditNeedsNoWriteAndNarrowRightsRaiseNoAlert(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName,
		releaseAfterGone("1s"), harness.Set("extra-dependents", "ingresses"))
	hidden := s.Kind("Vault", harness.InGroup("hidden.example.com"))
	useRights(t, s.Env, "mode=audit", "rbac.readOnly=true",
		"rbac.apiGroups[0]=", "rbac.apiGroups[1]="+s.memcached.Group)
	const declared = "vpn.example.com/exposed"
	s.Sexton.Config = "operators: {vpn: {operator: vpn/uninstalled, operator-finalizers: " + declared +
		", release-after-gone: 1s}}"
	cache := s.finalizedOwner("cache")
	service := s.Create(harness.Service(s.namespace, "web", harness.Finalizer(declared)))
	s.child("cache-settings")
	s.operator.Uninstall()

	s.Sexton.Start("--mode=audit")
	s.deleteEach([]*harness.Object{cache, service})

	for finalizer, object := range map[string]*harness.Object{memcachedFinalizer: cache, declared: service} {
		s.AwaitRecord(object, "shows what Sexton would release", func(record *v1alpha1.Cleanup) bool {
			return harness.FinalizerIn(record, finalizer).State == v1alpha1.FinalizerWouldRelease
		})
	}
	named := []string{hidden.Name, "ingresses.networking.k8s.io"}
	for _, resource := range named {
		s.AwaitMetric(1, "sexton_watch_failing", "resource", resource)
	}
	s.Stays("no other watch counts as failing", func() bool {
		return s.Metrics().Sum("sexton_watch_failing") == float64(len(named))
	})
	for line := range strings.Lines(s.Sexton.Log()) {
		for _, verb := range []string{"create", "update", "patch", "delete"} {
			if strings.Contains(line, "cannot "+verb+" resource") {
				t.Errorf("Sexton tried to write: %s", line)
			}
		}
	}
}

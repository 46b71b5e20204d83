package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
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

	// None of the targets exists, so a request that got past admission would reach nothing.
	core := kubernetes.NewForConfigOrDie(env.Sexton.Kube).CoreV1().RESTClient()
	connect := func(resource, subresource string) *rest.Request {
		request := core.Get().NamespaceIfScoped(shop, resource != "nodes")
		return request.Resource(resource).Name("absent").SubResource(subresource)
	}
	merge := func(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }
	k.refused("not exec", map[string]error{
		"exec":            connect("pods", "exec").Param("command", "true").Param("stdout", "true").Do(ctx).Error(),
		"attach":          connect("pods", "attach").Param("stdout", "true").Do(ctx).Error(),
		"port-forward":    connect("pods", "portforward").Do(ctx).Error(),
		"a pod proxy":     connect("pods", "proxy").Do(ctx).Error(),
		"a service proxy": connect("services", "proxy").Do(ctx).Error(),
		"a node proxy":    connect("nodes", "proxy").Do(ctx).Error(),
		"a status":        k.Status().Patch(ctx, web.DeepCopy(), merge(`{"status": {"replicas": 7}}`)),
		"a scale":         k.SubResource("scale").Patch(ctx, web.DeepCopy(), merge(`{"spec": {"replicas": 7}}`)),
	})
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
		"in a plain namespace":      k.Delete(ctx, outside),
		"in a namespace in audit":   k.Delete(ctx, env.Create(harness.ConfigMap(audited, "audited"))),
		"a Lease":                   k.Delete(ctx, lease),
		"a Namespace":               k.Delete(ctx, harness.Namespace(shop)),
		"a CRD":                     k.Delete(ctx, kind.CRD),
		"somebody else's webhook's": k.Delete(ctx, foreign),
	})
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
	// As the chart has it with rbac.readOnly and two API groups.
	role := &rbacv1.ClusterRole{}
	if err := s.API.Get(t.Context(), client.ObjectKey{Name: "sexton"}, role); err != nil {
		t.Fatal(err)
	}
	own := []string{v1alpha1.GroupVersion.Group, "events.k8s.io", "authentication.k8s.io", "authorization.k8s.io"}
	for i := range role.Rules {
		rule := &role.Rules[i]
		if len(rule.ResourceNames) == 0 && !slices.Contains(own, rule.APIGroups[0]) {
			rule.Verbs = slices.DeleteFunc(rule.Verbs, func(verb string) bool {
				return verb != "get" && verb != "list" && verb != "watch"
			})
		}
		if rule.APIGroups[0] == "*" {
			rule.APIGroups = []string{"", s.memcached.Group}
		}
	}
	role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return len(rule.Verbs) == 0 })
	if err := s.API.Update(t.Context(), role); err != nil {
		t.Fatal(err)
	}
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

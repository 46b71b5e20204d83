package e2e

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestDryRunShowsThePatchAndHasNoSideEffects(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	cache := s.owner("cache")

	imagined := s.Create(s.memcached.New(s.namespace, "imagined"), client.DryRunAll)
	child := s.operator.Create(harness.ConfigMap(s.namespace, "cache-settings"), client.DryRunAll)
	s.Delete(cache, client.DryRunAll)

	if !harness.Held(imagined) {
		t.Error("the dry run does not show the finalizer")
	}
	expectLabelLink(t, child, cache)
	s.Untouched(cache)
	if s.Record(cache) != nil || len(s.Events(cache)) > 0 {
		t.Error("a dry run led to a record or an Event")
	}
}

func TestWritingAnObjectAgainChangesNothing(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	owner := s.memcached.New(s.namespace, "cache", harness.Field("spec.size", int64(3)))
	cache := s.Apply(owner)
	child := harness.ConfigMap(s.namespace, "cache-settings", harness.Field("data.size", "3"))
	stored := s.operator.Apply(child)
	expectReferenceLink(t, stored, cache)

	s.Apply(owner)
	s.Update(cache)
	s.operator.Apply(child)
	s.operator.Update(stored)
	s.operator.Replace(child)

	s.Untouched(cache, stored)
}

func TestWebhookChangesOnlyFinalizersReferencesAndItsOwnLabels(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	cache := s.owner("cache", harness.Finalizer(memcachedFinalizer))
	if diff := cmp.Diff([]string{memcachedFinalizer, v1alpha1.Finalizer}, cache.GetFinalizers()); diff != "" {
		t.Errorf("finalizers (-want +got):\n%s", diff)
	}
	deployment := func(namespace string) *harness.Object {
		return s.operator.Create(harness.Deployment(namespace, "cache-server",
			harness.Label("a/b", "c"), harness.Annotation("d", "e")))
	}

	linked, plain := deployment(s.namespace), deployment(s.PlainNamespace("plain"))

	expectReferenceLink(t, linked, cache)
	harness.Label(v1alpha1.OwnerUIDKey, "")(linked)
	harness.Label(v1alpha1.LinkKey, "")(linked)
	essence := func(o *harness.Object) []any {
		return []any{o.Object["spec"], o.GetLabels(), o.GetAnnotations(), o.GetFinalizers()}
	}
	if diff := cmp.Diff(essence(plain), essence(linked)); diff != "" {
		t.Errorf("the webhook changed more (-without +with):\n%s", diff)
	}
}

func TestObjectsWithGeneratedNamesAreHeldAndLinked(t *testing.T) {
	s := openShop(harness.Shared(t), labelLinksOnly, harness.Set("owner-label", "cluster"))
	generated := func(o *harness.Object) { o.SetGenerateName("cache-") }
	cache := s.owner("", generated)
	child := s.child("", generated, harness.Label("cluster", cache.GetName()))
	if !harness.Held(cache) {
		t.Error("the owner lacks the finalizer")
	}
	expectLabelLink(t, child, cache)

	s.Delete(cache)

	s.AwaitGone(cache, child)
}

func TestUnrelatedRequestsNeverReachTheWebhook(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName)
	plain := s.PlainNamespace("plain")
	redis := s.Kind("Redis", harness.NotOptedIn())
	s.startSexton()
	cache := s.finalizedOwner("cache")
	requests := func() float64 { return s.Metrics().Sum("sexton_admission_requests_total") }
	before := requests()

	for _, object := range []*harness.Object{
		harness.ConfigMap(s.namespace, "cache-notes"),
		harness.Deployment(s.namespace, "website"),
		harness.Build(&coordinationv1.Lease{}, s.namespace, "leader"),
		redis.New(s.namespace, "store"),
		s.memcached.New(plain, "cache"),
		harness.ConfigMap(plain, "named", harness.NamesOwner(cache)),
	} {
		s.Delete(s.Update(s.Create(object), harness.Label("edited", "true")))
		if now := requests(); now != before {
			t.Errorf("%v writes to %s reached the webhook", now-before, harness.Describe(object))
			before = now
		}
	}
	s.operator.SetStatus(cache, map[string]any{"ready": true})
	s.Kind("Valkey", harness.NotOptedIn())
	if requests() != before {
		t.Error("a status update or an unrelated CRD reached the webhook")
	}

	s.child("cache-settings")
	if requests() == before {
		t.Error("a related request is not counted either")
	}
}

func TestRequestThatCannotBeUnderstoodIsAllowedUnchangedAndCounted(t *testing.T) {
	env := harness.Shared(t)
	var configuration registrationv1.MutatingWebhookConfiguration
	if err := env.API.Get(t.Context(), client.ObjectKey{Name: "sexton"}, &configuration); err != nil {
		t.Fatal(err)
	}
	owners := configuration.Webhooks[0].ClientConfig
	caller, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: owners.CABundle}})
	if err != nil {
		t.Fatal(err)
	}
	failures := func() float64 {
		return env.Metrics().Sum("sexton_admission_requests_total", "webhook", "owners", "result", "error")
	}
	before := failures()

	response, err := caller.Post(*owners.URL, "application/json",
		strings.NewReader(`{"request": {"uid": "42", "operation": 7}}`))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()

	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(response.Body).Decode(&review); err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("the answer is %s: %v", response.Status, err)
	}
	if diff := cmp.Diff(&admissionv1.AdmissionResponse{UID: "42", Allowed: true}, review.Response); diff != "" {
		t.Errorf("the answer (-want +got):\n%s", diff)
	}
	if failures() <= before {
		t.Error("the request was not counted as an error")
	}
}

func job(namespace, name string, edits ...harness.Edit) *harness.Object {
	pod := corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever,
		Containers:    []corev1.Container{{Name: "main", Image: "never-pulled"}},
	}
	spec := batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: pod}}
	return harness.Build(&batchv1.Job{Spec: spec}, namespace, name, edits...)
}

func othersLabelKeys(object *harness.Object) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(object.GetLabels())), func(key string) bool {
		return strings.HasPrefix(key, v1alpha1.Prefix)
	})
}

func TestJobGetsTheLabelsThatItWouldWithoutSexton(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	repairing := s.Kind("Redis", harness.Declare(s.operator))
	plain := s.PlainNamespace("plain")
	cache, redis := s.owner("cache"), s.Create(repairing.New(s.namespace, "redis"))
	inTemplate := harness.Field("spec.template.metadata.labels.app", "backup")
	generated := func(o *harness.Object) {
		o.SetGenerateName(o.GetName() + "-")
		o.SetName("")
	}

	var jobs []*harness.Object
	for name, edits := range map[string][]harness.Edit{
		"cache-bare":               nil,
		"cache-template":           {inTemplate},
		"cache-generated":          {generated},
		"cache-generated-template": {generated, inTemplate},
		"cache-own":                {inTemplate, harness.Label("team", "shop")},
		"repaired":                 {inTemplate, harness.MisownedBy(redis)},
	} {
		want := othersLabelKeys(s.operator.Create(job(plain, name, edits...)))
		created := s.operator.Create(job(s.namespace, name, edits...))
		settled := s.Await(created, "is linked", func(o *harness.Object) bool {
			return harness.Linked(o, cache) || harness.References(o, redis)
		})
		for _, version := range []*harness.Object{created, settled} {
			if got := othersLabelKeys(version); !slices.Equal(got, want) {
				t.Errorf("%s has the labels %q, and without Sexton %q", name, got, want)
			}
		}
		annotations := settled.GetAnnotations()
		delete(annotations, v1alpha1.RepairedKey)
		if len(annotations) > 0 {
			t.Errorf("%s keeps the annotations %v", name, annotations)
		}
		jobs = append(jobs, created)
	}

	s.Delete(cache)
	s.Delete(redis)
	s.AwaitGone(jobs...)
}

func TestPlatformThatEditsEveryWebhookCausesNoWriteLoop(t *testing.T) {
	s := openShop(harness.Private(t))
	s.startSexton()
	// enforce plays the platform: it edits every webhook, and reports whether it had to.
	enforce := func(edit func(*registrationv1.MutatingWebhook) bool) (edited bool) {
		t.Helper()
		if err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			var configuration registrationv1.MutatingWebhookConfiguration
			if err := s.API.Get(t.Context(), client.ObjectKey{Name: "sexton"}, &configuration); err != nil {
				return err
			}
			for i := range configuration.Webhooks {
				edited = edit(&configuration.Webhooks[i]) || edited
			}
			return s.API.Update(t.Context(), &configuration)
		}); err != nil {
			t.Fatal(err)
		}
		return edited
	}
	exclude := func(hook *registrationv1.MutatingWebhook) bool {
		managed := metav1.LabelSelectorRequirement{
			Key:      "kubernetes.azure.com/managedby",
			Operator: metav1.LabelSelectorOpNotIn,
			Values:   []string{"aks"},
		}
		expressions := &hook.NamespaceSelector.MatchExpressions
		isManaged := func(e metav1.LabelSelectorRequirement) bool { return e.Key == managed.Key }
		if slices.ContainsFunc(*expressions, isManaged) {
			return false
		}
		*expressions = append(*expressions, managed)
		return true
	}

	enforce(exclude)
	s.Kind("Redis") // Sexton has written the configuration once this kind's owners reach it.
	if enforce(exclude) {
		t.Error("the platform's expressions were taken out")
	}

	narrow := func(hook *registrationv1.MutatingWebhook) bool {
		wide := *hook.Rules[0].Scope != registrationv1.NamespacedScope
		hook.Rules[0].Scope = new(registrationv1.NamespacedScope)
		return wide
	}
	s.Eventually("Sexton says that its rules keep being rewritten", func() bool {
		enforce(narrow)
		return strings.Contains(s.Sexton.Log(), "keeps rewriting")
	})
	enforce(narrow)
	s.Consistently(harness.Quiet, "Sexton waits before it puts its rules back", func() bool { return !enforce(narrow) })
}

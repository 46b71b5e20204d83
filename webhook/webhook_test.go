package webhook_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/store"
	"sexton.dev/sexton/test/fixture"
	"sexton.dev/sexton/test/fixture/stale"
	"sexton.dev/sexton/webhook"
)

var (
	owner = fixture.Object(fixture.Memcached, "shop/cache")
	child = fixture.Object(fixture.ConfigMap, "shop/cache-conf")
)

// A server is the webhooks, with owner in their store and in the API.
type server struct {
	*fixture.API
	store   *store.Store
	sources webhook.Sources
}

func newServer(t testing.TB) server {
	t.Helper()
	api := fixture.NewAPI(t, "operator=ops/manager", "dependent-names={name}-*")
	api.Define(fixture.Definition(fixture.Backup, "owned-by=memcacheds.cache.example.com=.spec.cache"))
	api.Put(owner)
	clients, err := kube.New(&rest.Config{Host: api.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	objects := store.New(clients, config.Options{}, clock.RealClock{})
	if err := objects.Settings.Load(t.Context()); err != nil {
		t.Fatal(err)
	}
	stale.Fill(t, objects.Cache, fixture.Memcached)
	return server{API: api, store: objects, sources: webhook.Sources{
		Settings:   objects.Settings,
		Cache:      objects.Cache,
		Reader:     objects.Live,
		Protection: protect.Reader{Live: objects.Live, Memory: operator.NewMemory(objects)},
		Clients:    clients,
		Clock:      clock.RealClock{},
	}}
}

// send posts a body to a webhook, and checks that the answer allows the request.
func (s server) send(
	ctx context.Context, t *testing.T, log logr.Logger, target string, body []byte,
) *admissionv1.AdmissionResponse {
	t.Helper()
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	recorder := httptest.NewRecorder()
	webhook.New(s.sources, log)[request.URL.Path].ServeHTTP(recorder, request)

	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(recorder.Body.Bytes(), &review); err != nil || recorder.Code != http.StatusOK {
		t.Fatalf("status %d, %v: %s", recorder.Code, err, recorder.Body)
	}
	if review.Response == nil || !review.Response.Allowed {
		t.Fatalf("the request is not allowed: %s", recorder.Body)
	}
	return review.Response
}

// post is send, and also fails on a panic, which the webhook would only log.
func (s server) post(t *testing.T, target string, body []byte) *admissionv1.AdmissionResponse {
	t.Helper()
	log := funcr.New(func(_, line string) {
		if strings.Contains(line, `"error"="panic: `) {
			t.Error(line)
		}
	}, funcr.Options{})
	return s.send(t.Context(), t, log, target, body)
}

// review is the operator's create of an object, or its update if there is an old one.
func review(resource *object.Resource, namespace string, old, raw []byte) []byte {
	operation := admissionv1.Update
	if len(old) == 0 {
		operation = admissionv1.Create
		old = []byte("null")
	}
	return fmt.Appendf(nil, `{"request": {
		"uid": "1", "operation": %q, "namespace": %q,
		"userInfo": {"username": "system:serviceaccount:ops:manager"},
		"kind": {"group": %q, "version": "v1", "kind": %q},
		"resource": {"group": %[3]q, "version": "v1", "resource": %[5]q},
		"oldObject": %s, "object": %s}}`,
		operation, namespace, resource.Group, resource.Kind, resource.Plural, old, raw)
}

func encode(t testing.TB, m *object.Meta) []byte {
	t.Helper()
	if m == nil {
		return nil
	}
	raw, err := json.Marshal(fixture.Manifest(m))
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func patched(t *testing.T, raw []byte, response *admissionv1.AdmissionResponse) []byte {
	t.Helper()
	if response.Patch == nil {
		return raw
	}
	patch, err := jsonpatch.DecodePatch(response.Patch)
	if err == nil {
		raw, err = patch.Apply(raw)
	}
	if err != nil {
		t.Fatalf("the write would fail, because %s does not apply: %v", response.Patch, err)
	}
	return raw
}

// admit returns a dependent as it is stored after a write.
func (s server) admit(t *testing.T, old, m *object.Meta) *object.Meta {
	t.Helper()
	raw := encode(t, m)
	response := s.post(t, "/dependents", review(m.Resource, m.Namespace, encode(t, old), raw))
	var stored metav1.PartialObjectMetadata
	if err := json.Unmarshal(patched(t, raw, response), &stored); err != nil {
		t.Fatal(err)
	}
	return config.Trim(m.Resource, &stored)
}

func TestAdmissionReadsTheOwnersUIDLive(t *testing.T) {
	s := newServer(t)
	reborn := fixture.With(owner, fixture.UID("reborn"))
	s.Put(reborn)
	if got := s.admit(t, nil, child).References; !reflect.DeepEqual(got, []metav1.OwnerReference{reborn.AsOwner()}) {
		t.Errorf("with a new owner: references %+v", got)
	}
	s.Remove(reborn)
	if got := s.admit(t, nil, child).References; len(got) > 0 {
		t.Errorf("with none: references %+v", got)
	}
	s.Fail("GET memcacheds/cache")
	if got := s.admit(t, nil, child); len(got.References) > 0 || got.Labels != "" {
		t.Errorf("with no answer: %+v", *got)
	}
}

func TestOrphaningWriteGoesThroughEvenIfTheAccessReviewFails(t *testing.T) {
	s := newServer(t)
	stored := s.admit(t, nil, child)
	s.Fail("POST subjectaccessreviews")
	got := s.admit(t, stored, fixture.With(stored, fixture.References())).References
	if len(stored.References) != 1 || len(got) > 0 {
		t.Errorf("references %+v became %+v", stored.References, got)
	}
}

func TestBlindPUTKeepsWhatIsStoredEvenIfTheOwnerCannotBeRead(t *testing.T) {
	for _, desired := range []*object.Meta{child, fixture.With(child, fixture.References(fixture.Malformed(owner)))} {
		s := newServer(t)
		stored := s.admit(t, nil, desired)
		s.Fail("GET memcacheds/cache")
		if got := s.admit(t, stored, desired); len(got.References) != 1 || !reflect.DeepEqual(got, stored) {
			t.Errorf("%+v became %+v", *stored, *got)
		}
	}
}

func TestOwnerAnnotationIsDroppedIfTheAccessReviewSaysNo(t *testing.T) {
	s := newServer(t)
	s.DenyAccess()
	annotated := fixture.With(child, fixture.Annotation(v1alpha1.OwnerKey, owner.Key().String()))
	if got := s.admit(t, nil, annotated); len(got.Annotations)+len(got.References) > 0 {
		t.Errorf("stored %+v", *got)
	}
}

func TestMetadataIsFoundWhereverItStands(t *testing.T) {
	s := newServer(t)
	const metadata, data = `"metadata": {"name": "cache-conf"}`, `"data": {"metadata": "{}"}`
	for _, raw := range []string{"{" + metadata + "," + data + "}", "{" + data + "," + metadata + "}"} {
		if s.post(t, "/dependents", review(fixture.ConfigMap, "shop", nil, []byte(raw))).Patch == nil {
			t.Errorf("%s is not linked", raw)
		}
	}
}

// othersFields is an object without the four fields that Sexton may change.
func othersFields(raw []byte) (map[string]any, error) {
	var fields map[string]any
	err := json.Unmarshal(raw, &fields)
	metadata, found := fields["metadata"].(map[string]any)
	if !found {
		return nil, errors.Join(err, errors.New("no metadata"))
	}
	for _, field := range []string{"finalizers", "ownerReferences", "labels", "annotations"} {
		delete(metadata, field)
	}
	return fields, err
}

// reencoded is an object as the API server would send it, in which no key comes twice.
func reencoded(t *testing.T, raw []byte) []byte {
	t.Helper()
	var whole map[string]any
	if err := json.Unmarshal(raw, &whole); err != nil {
		t.Fatal(err)
	}
	raw, err := json.Marshal(whole)
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func FuzzAdmission(f *testing.F) {
	targets := []struct {
		path     string
		resource *object.Resource
	}{
		{"/owners", fixture.Memcached},
		{"/dependents", fixture.ConfigMap},
		{"/dependents", fixture.Role},
		{"/dependents", fixture.Backup},
		{"/settings", kube.CRDs},
		{"/settings", kube.Namespaces},
	}
	marked := fixture.With(child,
		fixture.References(fixture.Malformed(owner)),
		fixture.Finalizers("example.com/x", v1alpha1.Finalizer),
		fixture.Label(v1alpha1.LinkKey, "label.rule.0.0.0"),
		fixture.Label(v1alpha1.OwnerUIDKey+".2", "u"),
		fixture.Annotation(v1alpha1.OwnerKey, owner.Key().String()),
		fixture.Annotation(v1alpha1.AddedByKey, `[{"finalizer":"x"}]`),
	)
	unnamed := []byte(`{
		"metadata": {"generateName": "cache-", "labels": null, "annotations": {"sexton.dev/mode": "on"}},
		"spec": {"cache": "cache"}}`)
	for i := range targets {
		for _, raw := range [][]byte{encode(f, child), encode(f, marked), unnamed} {
			f.Add(uint8(i), false, []byte{}, raw)
			f.Add(uint8(i), true, encode(f, marked), raw)
		}
	}

	s := newServer(f)
	f.Fuzz(func(t *testing.T, which uint8, elsewhere bool, old, raw []byte) {
		target := targets[int(which)%len(targets)]
		namespace := "shop"
		if elsewhere {
			namespace = "depot"
		}
		before, err := othersFields(raw)
		if err != nil {
			s.post(t, target.path, review(target.resource, namespace, old, raw))
			return
		}
		raw = reencoded(t, raw)
		response := s.post(t, target.path, review(target.resource, namespace, old, raw))
		after, err := othersFields(patched(t, raw, response))
		if err != nil || !reflect.DeepEqual(before, after) || target.path == "/settings" && response.Patch != nil {
			t.Errorf("the patch %s changes too much (%v)", response.Patch, err)
		}
	})
}

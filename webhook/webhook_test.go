package webhook_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/go-logr/logr/funcr"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/store"
	"sexton.dev/sexton/test/fixture"
	"sexton.dev/sexton/webhook"
)

var (
	cache = fixture.Object(fixture.Memcached, "shop/cache")
	child = fixture.Object(fixture.ConfigMap, "shop/cache-conf")
)

// A server is the webhook, with cache in its caches and in the API.
type server struct {
	*fixture.API
	observer *store.Store
	sources  webhook.Sources
}

func newServer(t testing.TB) server {
	t.Helper()
	api := fixture.NewAPI(t, "operator=ops/manager", "dependent-names={name}-*")
	api.Define(fixture.Definition(fixture.Backup, "owned-by=memcacheds.cache.example.com=.spec.cache"))
	api.Put(cache)
	clients, err := kube.New(&rest.Config{Host: api.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	observer := store.New(clients, config.Options{}, clock.RealClock{})
	if err := errors.Join(
		observer.Settings.Load(t.Context()),
		observer.Cache.Fill(t.Context(), fixture.Memcached, "", func(*object.Meta) bool { return true }),
	); err != nil {
		t.Fatal(err)
	}
	return server{api, observer, webhook.Sources{
		Settings: observer.Settings, Cache: observer.Cache, Reader: observer.Live, Clients: clients, Clock: clock.RealClock{},
	}}
}

// post checks what holds of every answer: it allows, and comes without a panic, which the handler would only log.
func (s server) post(t *testing.T, path string, body []byte) *admissionv1.AdmissionResponse {
	t.Helper()
	log := funcr.New(func(_, line string) {
		if strings.Contains(line, `"error"="panic: `) {
			t.Error(line)
		}
	}, funcr.Options{})
	recorder := httptest.NewRecorder()
	webhook.Setup(s.sources, log).ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, bytes.NewReader(body)))
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(recorder.Body.Bytes(), &review); err != nil || recorder.Code != http.StatusOK || review.Response == nil || !review.Response.Allowed {
		t.Fatalf("status %d, %v: %s", recorder.Code, err, recorder.Body)
	}
	return review.Response
}

// review is the operator's create of an object, or its update if there is an old one.
func review(resource *object.Resource, namespace string, old, raw []byte) []byte {
	operation := admissionv1.Update
	if len(old) == 0 {
		operation, old = admissionv1.Create, []byte("null")
	}
	return fmt.Appendf(nil, `{"request": {"uid": "1", "operation": %q, "namespace": %q, "userInfo": {"username": "system:serviceaccount:ops:manager"},
		"kind": {"group": %q, "version": "v1", "kind": %q}, "resource": {"group": %[3]q, "version": "v1", "resource": %[5]q}, "oldObject": %s, "object": %s}}`,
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
	var stored metav1.PartialObjectMetadata
	if err := json.Unmarshal(patched(t, raw, s.post(t, "/dependents", review(m.Resource, m.Namespace, encode(t, old), raw))), &stored); err != nil {
		t.Fatal(err)
	}
	return config.Trim(m.Resource, &stored)
}

func TestAdmissionReadsTheOwnersUIDLive(t *testing.T) {
	s := newServer(t)
	reborn := fixture.With(cache, fixture.UID("reborn"))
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
	if got := s.admit(t, stored, fixture.With(stored, fixture.References())).References; len(stored.References) != 1 || len(got) > 0 {
		t.Errorf("references %+v became %+v", stored.References, got)
	}
}

func TestBlindPUTKeepsWhatIsStoredEvenIfTheOwnerCannotBeRead(t *testing.T) {
	for _, desired := range []*object.Meta{child, fixture.With(child, fixture.References(fixture.Malformed(cache)))} {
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
	if got := s.admit(t, nil, fixture.With(child, fixture.Annotation(v1alpha1.OwnerKey, cache.Key().String()))); len(got.Annotations)+len(got.References) > 0 {
		t.Errorf("stored %+v", *got)
	}
}

func TestRequestThatCannotBeUnderstoodIsAllowedUnchanged(t *testing.T) {
	s := newServer(t)
	for _, body := range [][]byte{
		nil, []byte("<html>"), []byte(`{"request": null}`), []byte(`{"request": {"operation": 7}}`), bytes.Repeat([]byte(" "), 8<<20),
		review(fixture.Memcached, "shop", nil, []byte(`{}`)),
		review(fixture.Memcached, "shop", nil, []byte(`{"metadata": {"finalizers": 7}}`)),
		review(fixture.Memcached, "shop", []byte(`[]`), encode(t, cache)),
	} {
		for _, path := range []string{"/owners", "/dependents", "/settings"} {
			if patch := s.post(t, path, body).Patch; patch != nil {
				t.Errorf("%s, %.60q: patch %s", path, body, patch)
			}
		}
	}
}

// othersFields is an object without the four fields that Sexton may change.
func othersFields(raw []byte) (fields map[string]any, err error) {
	err = json.Unmarshal(raw, &fields)
	metadata, found := fields["metadata"].(map[string]any)
	if !found {
		return nil, errors.Join(err, errors.New("no metadata"))
	}
	for _, field := range []string{"finalizers", "ownerReferences", "labels", "annotations"} {
		delete(metadata, field)
	}
	return fields, err
}

func FuzzAdmission(f *testing.F) {
	targets := []struct {
		path     string
		resource *object.Resource
	}{
		{"/owners", fixture.Memcached}, {"/dependents", fixture.ConfigMap}, {"/dependents", fixture.Role}, {"/dependents", fixture.Backup},
		{"/settings", kube.CRDs}, {"/settings", kube.Namespaces},
	}
	marked := fixture.With(child, fixture.References(fixture.Malformed(cache)), fixture.Finalizers("example.com/x", v1alpha1.Finalizer),
		fixture.Label(v1alpha1.LinkKey, "label.rule.0.0.0"), fixture.Label(v1alpha1.OwnerUIDKey+".2", "u"),
		fixture.Annotation(v1alpha1.OwnerKey, cache.Key().String()), fixture.Annotation(v1alpha1.AddedByKey, `[{"finalizer":"x"}]`))
	for i := range targets {
		for _, raw := range [][]byte{
			encode(f, child), encode(f, marked),
			[]byte(`{"metadata": {"generateName": "cache-", "labels": null, "annotations": {"sexton.dev/mode": "on"}}, "spec": {"cache": "cache"}}`),
		} {
			f.Add(uint8(i), false, []byte{}, raw)
			f.Add(uint8(i), true, encode(f, marked), raw)
		}
	}
	s := newServer(f)
	f.Fuzz(func(t *testing.T, which uint8, elsewhere bool, old, raw []byte) {
		target, namespace := targets[int(which)%len(targets)], map[bool]string{false: "shop", true: "depot"}[elsewhere]
		before, err := othersFields(raw)
		if err != nil {
			s.post(t, target.path, review(target.resource, namespace, old, raw))
			return
		}
		// The API server sends what it has encoded itself, so no key comes twice.
		var whole map[string]any
		if err := json.Unmarshal(raw, &whole); err != nil {
			t.Fatal(err)
		}
		if raw, err = json.Marshal(whole); err != nil {
			t.Fatal(err)
		}
		response := s.post(t, target.path, review(target.resource, namespace, old, raw))
		after, err := othersFields(patched(t, raw, response))
		if err != nil || !reflect.DeepEqual(before, after) || target.path == "/settings" && response.Patch != nil {
			t.Errorf("the patch %s changes too much (%v)", response.Patch, err)
		}
	})
}

package e2e

import (
	"regexp"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

var sized = harness.Field("spec.size", "small")

// schemaWith has those strings in its spec, each with its default unless that is empty, and prunes all others.
func schemaWith(defaults map[string]string) *apiextensionsv1.CustomResourceValidation {
	type fields = map[string]apiextensionsv1.JSONSchemaProps
	spec := fields{}
	for name, value := range defaults {
		field := apiextensionsv1.JSONSchemaProps{Type: "string"}
		if value != "" {
			field.Default = &apiextensionsv1.JSON{Raw: []byte(`"` + value + `"`)}
		}
		spec[name] = field
	}
	return &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
		Type:       "object",
		Properties: fields{"spec": {Type: "object", Properties: spec}},
	}}
}

// gainDefault has the kind stored as v2 from now on, in which spec.tier has a default.
// It then makes the edits, and returns once Kubernetes serves the result.
func (s memcachedShop) gainDefault(t *testing.T, edits ...func(*apiextensionsv1.CustomResourceDefinitionSpec)) {
	editDefinition(t, s.Env, s.memcached, func(spec *apiextensionsv1.CustomResourceDefinitionSpec) {
		spec.Versions[0].Storage = false
		spec.Versions = append(spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name:    "v2",
			Served:  true,
			Storage: true,
			Schema:  schemaWith(map[string]string{"size": "", "zone": "", "tier": "cold"}),
		})
		for _, edit := range edits {
			edit(spec)
		}
	})
	s.memcached.Version = "v2"
	s.Eventually("v2 is served", func() bool {
		return s.API.Create(t.Context(), s.memcached.New(s.namespace, "probe"), client.DryRunAll) == nil
	})
}

func stopServingV1(spec *apiextensionsv1.CustomResourceDefinitionSpec) {
	spec.Versions[0].Served = false
}

// asServed names an owner in the version that the kind has now.
func (s memcachedShop) asServed(owner *harness.Object) *harness.Object {
	return s.Get(s.memcached.New(s.namespace, owner.GetName()))
}

func specField(owner *harness.Object, name string) string {
	value, _, _ := unstructured.NestedString(owner.Object, "spec", name)
	return value
}

// stuckInV1 returns an owner that waits for its operator. Its delete was its last write.
func (s memcachedShop) stuckInV1(edits ...harness.Edit) *harness.Object {
	stuck := s.finalizedOwner("stuck", append(edits, sized)...)
	s.Delete(stuck)
	return stuck
}

func TestFinalizersComeOffAfterTheCRDGainsAStorageVersionWithADefault(t *testing.T) {
	s := openShop(harness.Shared(t))
	living := s.owner("living", sized)
	stuck := s.stuckInV1()
	s.gainDefault(t)

	s.Configure(s.memcached, "release-after", "1s")
	s.AwaitGone(stuck)
	s.Configure(s.memcached, "mode", "off")
	s.Await(living, "has lost Sexton's finalizer", not(harness.Held))

	if got := s.asServed(living); specField(got, "size") != "small" {
		t.Errorf("the spec has changed: %v", got.Object["spec"])
	}
}

func TestOwnerIsNeverWrittenThroughAVersionThatWouldDropAField(t *testing.T) {
	s := openShop(harness.Shared(t))
	stuck := s.stuckInV1(harness.Field("spec.zone", "north"))
	s.gainDefault(t, stopServingV1, func(spec *apiextensionsv1.CustomResourceDefinitionSpec) {
		spec.Versions = append(spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name:   "v1beta1",
			Served: true,
			Schema: schemaWith(map[string]string{"size": ""}),
		})
	})
	stuck = s.asServed(stuck)

	s.Configure(s.memcached, "release-after", "1s")

	blocker := s.AwaitPhase(stuck, v1alpha1.PhaseBlocked).Status.Blocker
	if blocker.Reason != v1alpha1.BlockedConfined || specField(s.Get(stuck), "zone") != "north" {
		t.Errorf("the blocker is %+v, and the spec %v", blocker, s.Get(stuck).Object["spec"])
	}
	expectMention(t, "the blocker", blocker.Message, "stored in an earlier version", "defaults of v2")
	s.terminal(t).shell(blocker.Fix)
	s.AwaitGone(stuck)
}

func TestUninstallTakesTheFinalizerOffOwnersThatAreStoredInAnEarlierVersion(t *testing.T) {
	s := openShop(harness.Private(t))
	unserved := s
	unserved.memcached = s.Kind("Redis")
	held := harness.Finalizer(v1alpha1.Finalizer)
	cache := s.owner("cache", sized, held)
	stores := []*harness.Object{unserved.owner("one", sized, held), unserved.owner("two", sized, held)}
	s.gainDefault(t)
	unserved.gainDefault(t, stopServingV1)

	result := s.Exec(harness.Binary(t, "sexton"), "uninstall",
		"--kubeconfig", kubeconfigOf(t, s.Sexton.Kube), "--namespace", harness.SystemNamespace)

	expectFreeOfSexton(t, s.Get(cache))
	fix := regexp.MustCompile(`stored in an earlier version.* anew: (kubectl .*)`).FindStringSubmatch(result.Stderr)
	if result.Status == 0 || fix == nil {
		t.Fatalf("want a failure that names the cause and a command, got %d:\n%s", result.Status, result.Stderr)
	}
	s.terminal(t).shell(fix[1])
	runUninstall(t, s.Env, s.Sexton.Kube)
	for _, store := range stores {
		expectFreeOfSexton(t, unserved.asServed(store))
	}
}

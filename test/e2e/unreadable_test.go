package e2e

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/test/harness"
)

func TestRecordThatCannotBeDecodedIsNamedAndStopsNothing(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName, labelLinksOnly)
	s.startSexton()
	cache, child := s.finalizedOwner("cache"), s.child("cache-settings")
	s.AwaitWitness(cache)
	s.Sexton.Stop()
	s.Delete(cache)
	owner := object.Trim(&object.Resource{Group: cache.GroupVersionKind().Group, Version: "v1", Kind: cache.GetKind()}, cache, func(string) bool { return false })
	record := s.Create(harness.Build(&v1alpha1.Cleanup{
		Spec: v1alpha1.CleanupSpec{Owner: owner.Identity(), CRD: s.memcached.Name, DeletedAt: metav1.Now()},
	}, "", record.Name(owner)))
	// The schema's date-time allows small letters and any precision. Go's types do not.
	s.Patch(record, `{
		"spec": {"deletedAt": "2026-01-01t00:00:00z"},
		"status": {"collectingSince": "2026-01-01T00:00:00Z", "bypassed": ["history"]}
	}`)

	if why := s.terminal(t).ask(target("why", cache)...); strings.Contains(why.text, "parsing time") {
		t.Errorf("the plugin cannot read the records:\n%s", why.text)
	}
	s.startSexton()

	s.Eventually("the record is named", func() bool {
		return s.Metrics().Has("sexton_objects_unreadable_total", "resource", "cleanups.sexton.dev") &&
			strings.Contains(s.Sexton.Log(), `"object":"`+record.GetName())
	})
	other, otherChild := s.owner("other"), s.child("other-settings")
	s.Delete(other)
	s.AwaitGone(other, otherChild)

	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache, child)
	s.Await(record, "is finished, and has kept what could be read", func(current *harness.Object) bool {
		phase, _, _ := unstructured.NestedString(current.Object, "status", "phase")
		bypassed, _, _ := unstructured.NestedStringSlice(current.Object, "status", "bypassed")
		return phase == string(v1alpha1.PhaseFinished) && len(bypassed) == 1
	})
}

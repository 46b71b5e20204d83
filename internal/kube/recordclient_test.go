package kube

import (
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
)

func TestDamagedRecordKeepsWhatProtectsAndEndsNoClock(t *testing.T) {
	var whole unstructured.Unstructured
	if err := whole.UnmarshalJSON([]byte(`{
		"kind": "Cleanup", "metadata": {"name": "cache", "creationTimestamp": "2026-01-02T00:00:00Z"},
		"spec": {"owner": {"uid": "1"}, "deletedAt": "2026-01-01t00:00:00z"},
		"status": {
			"propagation": "Orphan", "paused": true, "totals": {"released": 1, "left": 99999999999},
			"finalizers": [{"name": "a", "state": "Waiting", "goneSince": "2026-01-01T00:00:00Z"}],
			"blocker": {"reason": "DeadWebhook", "since": "yesterday"}
		}
	}`)); err != nil {
		t.Fatal(err)
	}

	record, damage := DecodeRecord(&whole)

	want := v1alpha1.CleanupStatus{
		Propagation: v1alpha1.PropagationOrphan, Paused: true, Totals: v1alpha1.Totals{Released: 1},
		Finalizers: []v1alpha1.FinalizerStatus{{Name: "a", State: v1alpha1.FinalizerWaiting}},
	}
	specIsRight := record.Spec.Owner.UID == "1" && record.Spec.DeletedAt.Equal(&record.CreationTimestamp)
	if damage == nil || !reflect.DeepEqual(record.Status, want) || !specIsRight {
		t.Errorf("got %+v, with the damage %v", record, damage)
	}
}

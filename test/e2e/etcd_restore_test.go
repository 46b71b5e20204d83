package e2e

import (
	"strconv"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// The API server accepts a watch from a version that it has not reached, and sends nothing.
func TestSextonSeesAgainAfterEtcdIsRestored(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName, labelLinksOnly)
	s.startSexton()
	cache, child := s.owner("cache"), s.child("cache-settings")
	// An audited deletion gets its record at once.
	paused := s.Create(s.memcached.New(s.NamespaceIn(v1alpha1.ModeAudit, "audited"), "paused",
		harness.Finalizer(memcachedFinalizer), harness.Annotation(v1alpha1.PausedKey, "true")))
	s.Delete(paused)
	record := harness.Build(&v1alpha1.Cleanup{}, "", s.AwaitPhase(paused, v1alpha1.PhaseHeld).Name)
	webhooks := harness.Build(&registrationv1.MutatingWebhookConfiguration{}, "", "sexton")
	repairsRecord := func() {
		s.Patch(record, `{"status": {"phase": "Waiting"}}`)
		s.AwaitPhase(paused, v1alpha1.PhaseHeld)
	}
	repairsTrust := func() {
		s.Kubectl("patch", "mutatingwebhookconfiguration", "sexton", "--type=json",
			`--patch=[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]`)
		s.Await(webhooks, "trusts Sexton again", func(current *harness.Object) bool {
			all, _, _ := unstructured.NestedSlice(current.Object, "webhooks")
			first, _ := all[0].(map[string]any)
			bundle, _, _ := unstructured.NestedString(first, "clientConfig", "caBundle")
			return bundle != ""
		})
	}
	s.AwaitWitness(cache) // The second deletion may come before the watches are back.
	if err := s.Plane.Snapshot(); err != nil {
		t.Fatal(err)
	}

	// Every watch moves far beyond the snapshot.
	counter := s.Create(harness.ConfigMap(s.namespace, "counter"))
	for i := range 200 {
		s.Patch(counter, `{"data": {"count": "`+strconv.Itoa(i)+`"}}`)
	}
	s.Namespace("lost")
	s.Kind("Lost")
	repairsRecord()
	repairsTrust()
	s.Delete(cache)
	s.AwaitGone(cache, child)

	if err := s.Plane.Restore(t.Context()); err != nil {
		t.Fatal(err)
	}

	s.AwaitKind(s.Kind("Found"))
	repairsRecord()
	repairsTrust()
	s.Survive(cache, child)
	s.Delete(cache)
	s.AwaitGone(cache, child)
}

// Until its watches are back, Sexton goes on with a deletion that the restore has undone, and may store a record of it.
func TestRecordOfAnUndoneDeletionCountsForNothing(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly, releaseAfter("30m"))
	then := metav1.NewMicroTime(time.Now().Add(-time.Hour))
	storeUndone := func(owner, child *harness.Object) *harness.Object {
		name := recordName(owner)
		return s.Create(harness.Build(&v1alpha1.Cleanup{
			Spec: v1alpha1.CleanupSpec{
				Owner:     identityOf(owner),
				CRD:       s.memcached.Name,
				DeletedAt: metav1.NewTime(then.Time),
			},
			Status: v1alpha1.CleanupStatus{
				Mode: v1alpha1.ModeEnforce, Phase: v1alpha1.PhaseBlocked,
				Finalizers: []v1alpha1.FinalizerStatus{
					{Name: memcachedFinalizer, State: v1alpha1.FinalizerWaiting, WaitingSince: &then},
				},
				Dependents: []v1alpha1.DependentStatus{
					{
						ObjectReference: identityOf(child),
						Evidence:        v1alpha1.EvidenceRule,
						Outcome:         v1alpha1.OutcomeDeleted,
					},
				},
			},
		}, "", name))
	}
	cache, child := s.finalizedOwner("cache"), s.child("cache-settings")

	s.AwaitGone(storeUndone(cache, child))

	// The next deletion may begin before Sexton has seen the owner alive.
	s.Delete(cache)
	storeUndone(cache, child)

	record := s.awaitOperatorState(cache, v1alpha1.OperatorRunning)
	if since := harness.FinalizerIn(record, memcachedFinalizer).WaitingSince; since.Sub(then.Time) < time.Minute {
		t.Errorf("the operator's deadline runs from the undone deletion, at %s", since)
	}
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache, child)
}

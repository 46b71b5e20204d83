package compat

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// settle waits until nothing more will happen, and returns the world as it then is. That is so when
// the objects show no work for Kubernetes, Sexton or an operator, and nothing changes while
// Sexton catches up and each operator tries again. An object that is still terminating then hangs.
func (s *stage) settle() *world {
	s.t.Helper()
	return s.settleWith(func(*world) []string { return nil })
}

// settleWith also waits for the work that alsoPending describes.
func (s *stage) settleWith(alsoPending func(*world) []string) *world {
	s.t.Helper()
	const pause = 500 * time.Millisecond
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(pause) {
		w := s.look()
		pending := slices.Concat(s.pendingForOperators(w), s.pendingForKubernetes(w), alsoPending(w))
		if len(pending) == 0 {
			s.CatchUp()
		}
		for _, controller := range s.workingControllers() {
			controller.retry()
		}
		if len(pending) == 0 && w.equal(s.look()) {
			return w
		}
		// The test goes on, so that the judge can say which cells are to blame.
		if time.Now().After(deadline) {
			slices.Sort(pending)
			s.t.Errorf("the cluster does not settle:\n%s", strings.Join(pending, "\n"))
			return w
		}
	}
}

func (s *stage) workingControllers() []*controller {
	var controllers []*controller
	for _, o := range s.operators {
		if o.controller != nil && !s.operatorsAreBusy {
			controllers = append(controllers, o.controller)
		}
	}
	return controllers
}

func (s *stage) pendingForOperators(w *world) []string {
	var pending []string
	for _, controller := range s.workingControllers() {
		pending = append(pending, controller.pending(w.byOperator[controller.operator])...)
	}
	return pending
}

// pendingForKubernetes reads the work of Kubernetes' controllers off the objects, since they have no barrier.
func (s *stage) pendingForKubernetes(w *world) []string {
	var pending []string
	for _, object := range w.objects {
		switch {
		case object.DeletionTimestamp == nil && w.isGarbage(object):
			pending = append(pending, "the garbage collector has not deleted "+describe(object))
		case object.DeletionTimestamp == nil && s.goesWithItsNamespace(w, object):
			pending = append(pending, "the namespace controller has not deleted "+describe(object))
		case object.DeletionTimestamp != nil && w.losesAFinalizer(object):
			pending = append(pending, describe(object)+" still has "+strings.Join(object.Finalizers, ", "))
		}
	}
	for name, namespace := range w.namespaces {
		if namespace.DeletionTimestamp != nil && len(w.byNamespace[name]) == 0 {
			pending = append(pending, "the empty namespace "+name+" has not gone")
		}
	}
	return pending
}

// isGarbage tells whether the garbage collector has to delete an object.
func (w *world) isGarbage(object *metav1.PartialObjectMetadata) bool {
	for _, reference := range object.OwnerReferences {
		owner := w.objects[reference.UID]
		switch {
		case reference.APIVersion == "v1":
			return false // The reference is wrong, so the collector cannot look the owner up.
		case owner == nil:
		case !slices.Contains(owner.Finalizers, metav1.FinalizerDeleteDependents):
			return false
		case object.Labels[v1alpha1.OwnerUIDKey] != "":
			return false // Sexton keeps what it has linked while the owner's clean-up runs.
		}
	}
	return len(object.OwnerReferences) > 0
}

// goesWithItsNamespace tells whether the namespace controller has to delete an object now.
// While the operators are busy and have a clean-up to do there, Sexton holds back all that has no clean-up of its own.
func (s *stage) goesWithItsNamespace(w *world, object *metav1.PartialObjectMetadata) bool {
	namespace := w.namespaces[object.Namespace]
	if namespace == nil || namespace.DeletionTimestamp == nil {
		return false
	}
	optedIn := namespace.Labels[v1alpha1.ModeKey] != ""
	mayBeHeld := s.operatorsAreBusy && optedIn && slices.ContainsFunc(w.byNamespace[object.Namespace], hasACleanup)
	return !mayBeHeld || hasACleanup(object)
}

// hasACleanup tells whether an object has the finalizer of a habit's operator.
func hasACleanup(object *metav1.PartialObjectMetadata) bool {
	return slices.ContainsFunc(object.Finalizers, func(name string) bool {
		return strings.HasSuffix(name, finalizerSuffix) && name != v1alpha1.Finalizer
	})
}

// losesAFinalizer tells whether a terminating object has one that comes off without an operator's help.
func (w *world) losesAFinalizer(object *metav1.PartialObjectMetadata) bool {
	switch {
	case slices.Contains(object.Finalizers, "kubernetes.io/pvc-protection"):
		return true
	case slices.Contains(object.Finalizers, metav1.FinalizerDeleteDependents):
		return !w.isBlocked(object)
	}
	return !slices.ContainsFunc(object.Finalizers, func(name string) bool {
		return !strings.HasPrefix(name, v1alpha1.Prefix)
	})
}

// isBlocked tells whether a foreground deletion waits for a dependent.
func (w *world) isBlocked(owner *metav1.PartialObjectMetadata) bool {
	for _, dependent := range w.byNamespace[owner.Namespace] {
		for _, reference := range dependent.OwnerReferences {
			if reference.UID == owner.UID && reference.BlockOwnerDeletion != nil && *reference.BlockOwnerDeletion {
				return true
			}
		}
	}
	return false
}

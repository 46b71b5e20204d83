package plan

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Recreate creates a released owner again. Its object has only a resource and a name.
type Recreate struct {
	On
	Manifest *unstructured.Unstructured
}

// RestoreStatus gives a restored owner the status of its manifest, which a create leaves out.
type RestoreStatus struct {
	On
	Manifest *unstructured.Unstructured
}

// NoteRestoration tells a record which owner was made from it.
type NoteRestoration struct {
	On
	Record      string
	Restoration v1alpha1.Restoration
}

// DeleteRestored deletes a restored owner, so that its operator cleans up.
type DeleteRestored struct {
	On
	Propagation metav1.DeletionPropagation
}

// DiscardRestored takes the finalizers off a restored owner that is deleted, and that its operator must not act on.
type DiscardRestored struct{ On }

// HandBack plans what follows a Recreate, or is left of that after an interruption. The operator is stopped
// meanwhile, so the owner cannot go before its record knows of it.
func HandBack(record *v1alpha1.Cleanup, owner *object.Meta, manifest *unstructured.Unstructured, by string, now time.Time) []Write {
	on := On{owner}
	writes := []Write{RestoreStatus{on, manifest}}
	switch {
	case owner.Terminating():
	case record.Status.Propagation == v1alpha1.PropagationOrphan:
		writes = append(writes, DeleteRestored{on, metav1.DeletePropagationOrphan})
	default:
		writes = append(writes, DeleteRestored{on, metav1.DeletePropagationBackground})
	}
	return append(writes, NoteRestoration{on, record.Name, v1alpha1.Restoration{UID: owner.UID, By: by, At: metav1.NewTime(now)}})
}

// Discard plans to take back a Recreate whose owner did not get its status. It is deleted first: a living
// one without its finalizers could later pass for one that its operator has cleaned up.
func Discard(owner *object.Meta) []Write {
	return []Write{DeleteRestored{On{owner}, metav1.DeletePropagationBackground}, DiscardRestored{On{owner}}}
}

// CleanedUp reports whether a restored owner that has gone was finished by its operator, as far as
// anything shows. last is the owner as it was last seen, and again the record of its own deletion. Either may be nil.
func CleanedUp(last *object.Meta, again *v1alpha1.Cleanup) bool {
	byHand := last != nil && slices.ContainsFunc(link.NotesOf(last), func(n link.Note) bool { return n.ByHand })
	return !byHand && (again == nil || !Forced(again.Status))
}

// restoreTakes is far longer than a restored owner lives if nothing interrupts the command.
const restoreTakes = 5 * time.Second

// NoticeOfRestored tells of a restored owner that was never deleted, or says when to look again.
func NoticeOfRestored(owner *object.Meta, now time.Time) (notices []Notice, wake time.Time) {
	record := owner.RestoredFrom()
	if record == "" {
		return nil, time.Time{}
	}
	if at := owner.Created.Add(restoreTakes); now.Before(at) {
		return nil, at
	}
	return []Notice{{owner, object.Explanation{
		Reason:  RestoreUnfinished,
		Message: fmt.Sprintf("%s was restored only to be deleted, but it is alive, and its operator may provision it again. To finish:", owner),
		Fix:     object.Kubectl("sexton", "restore", record),
	}}}, time.Time{}
}

package record

import (
	"fmt"
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// CleanedUp reports whether a restored owner that has gone was finished by its operator, as far as
// anything shows. last is the owner as it was last seen, and again the record of its own deletion. Either may be nil.
func CleanedUp(last *object.Meta, again *v1alpha1.Cleanup) bool {
	byHand := last != nil && slices.ContainsFunc(link.FinalizerSources(last), func(n link.FinalizerSource) bool { return n.ByHand })
	return !byHand && (again == nil || !Forced(again.Status))
}

// restoreTakes is far longer than a restored owner lives if nothing interrupts the command.
const restoreTakes = 5 * time.Second

// EventsOfRestored tells of a restored owner that was never deleted, or says when to look again.
func EventsOfRestored(owner *object.Meta, now time.Time) (events []kube.Event, wake time.Time) {
	record := owner.RestoredFrom()
	if record == "" {
		return nil, time.Time{}
	}
	if at := owner.Created.Add(restoreTakes); now.Before(at) {
		return nil, at
	}
	return []kube.Event{{owner, object.Explanation{
		Reason:  kube.RestoreUnfinished,
		Message: fmt.Sprintf("%s was restored only to be deleted, but it is alive, and its operator may provision it again. To finish:", owner),
		Fix:     object.Kubectl("sexton", "restore", record),
	}}}, time.Time{}
}

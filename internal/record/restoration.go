package record

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// cleanedUp reports whether a restored owner that has gone was finished by its operator, as far as anything shows.
// last is the owner as it was last seen, and again the record of its own deletion. Either may be nil.
func cleanedUp(last *object.Meta, again *v1alpha1.Cleanup) bool {
	byHand := func(source link.FinalizerSource) bool { return source.ByHand }
	if last != nil && slices.ContainsFunc(link.FinalizerSources(last), byHand) {
		return false
	}
	return again == nil || !Forced(again.Status)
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
	message := fmt.Sprintf("%s was restored only to be deleted, but it is alive, "+
		"and its operator may provision it again. To finish:", owner)
	finish := object.Kubectl("sexton", "restore", record)
	return []kube.Event{kube.NewEvent(owner, kube.RestoreUnfinished, message).WithFix(finish)}, time.Time{}
}

// Workload runs an operator's pods, and can be scaled.
type Workload struct {
	*object.Meta
	Replicas int32
	// Stopped is set while a restore has it scaled to zero.
	Stopped *Stop
}

// Wanted is how many replicas the workload has once the restore is done.
func (w Workload) Wanted() int32 {
	if w.Stopped != nil {
		return w.Stopped.Replicas
	}
	return w.Replicas
}

// Stop is kept on the workload itself, so that a restore that was killed can be finished by another.
type Stop struct {
	// Record is the one that is being restored.
	Record   string `json:"record"`
	Replicas int32  `json:"replicas"`
}

// StopOf reads the stop in a workload's annotations, or returns nil.
func StopOf(annotations map[string]string) *Stop {
	var stop Stop
	if json.Unmarshal([]byte(annotations[v1alpha1.StoppedKey]), &stop) != nil || stop.Replicas <= 0 {
		return nil
	}
	return &stop
}

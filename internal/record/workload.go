package record

import (
	"encoding/json"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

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

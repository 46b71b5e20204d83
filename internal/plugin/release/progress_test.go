package release

import (
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
)

func TestPhaseThatComesAndGoesIsNoProgress(t *testing.T) {
	var p progress
	for i, step := range []struct {
		phase    v1alpha1.Phase
		released int32
		want     bool
	}{
		{v1alpha1.PhaseBlocked, 0, true},
		{v1alpha1.PhaseWaiting, 0, false},
		{v1alpha1.PhaseBlocked, 0, false},
		{v1alpha1.PhaseWaiting, 1, true},
		{v1alpha1.PhaseCollecting, 1, true},
	} {
		status := v1alpha1.CleanupStatus{Phase: step.phase}
		status.Totals.Released = step.released
		if got := p.advances(status); got != step.want {
			t.Errorf("step %d: got %t for %+v", i, got, step)
		}
		p.Status = status
	}
}

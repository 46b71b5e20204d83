package release

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
)

func TestFileHasEachRecordAtOnceAndEndsWithTheLastAfterWhatItHeld(t *testing.T) {
	path := filepath.Join(t.TempDir(), "records.yaml")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	content := func() string {
		data, err := os.ReadFile(path)
		must(err)
		return string(data)
	}
	must(os.WriteFile(path, []byte("earlier: true"), 0o600))
	file, err := openRecordFile(path)
	must(err)
	waiting := &v1alpha1.Cleanup{}
	waiting.Spec = v1alpha1.CleanupSpec{OwnerRead: true, Identifiers: []v1alpha1.Identifier{{Value: "crn:7100"}}}
	waiting.Status.Phase = v1alpha1.PhaseWaiting

	_, err = file.Store(t.Context(), waiting, nil)
	must(err)
	if text := content(); !strings.HasPrefix(text, "earlier: true\n---\n") || !strings.Contains(text, "crn:7100") {
		t.Errorf("a crash now would leave:\n%s", text)
	}
	finished := &v1alpha1.Cleanup{Status: v1alpha1.CleanupStatus{Phase: v1alpha1.PhaseFinished}}
	_, err = file.Store(t.Context(), finished, waiting)
	must(err)
	must(file.Close())

	text := content()
	oneRecordAfter := strings.HasPrefix(text, "earlier: true\n") && strings.Count(text, "---") == 1
	if !oneRecordAfter || !strings.Contains(text, "crn:7100") || !strings.Contains(text, "Finished") {
		t.Errorf("want the earlier text, and one finished record with the identifier:\n%s", text)
	}
}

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
		p.status = status
	}
}

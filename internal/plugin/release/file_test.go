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
	file, err := OpenFile(path)
	must(err)
	record := &v1alpha1.Cleanup{Spec: v1alpha1.CleanupSpec{OwnerRead: true, Identifiers: []v1alpha1.Identifier{{Value: "crn:7100"}}}}
	record.Status.Phase = v1alpha1.PhaseWaiting

	_, err = file.Store(t.Context(), record, nil)
	must(err)
	if text := content(); !strings.HasPrefix(text, "earlier: true\n---\n") || !strings.Contains(text, "crn:7100") {
		t.Errorf("a crash now would leave:\n%s", text)
	}
	_, err = file.Store(t.Context(), &v1alpha1.Cleanup{Status: v1alpha1.CleanupStatus{Phase: v1alpha1.PhaseFinished}}, record)
	must(err)
	must(file.Close())

	text := content()
	if !strings.HasPrefix(text, "earlier: true\n") || strings.Count(text, "---") != 1 || !strings.Contains(text, "crn:7100") || !strings.Contains(text, "Finished") {
		t.Errorf("want the earlier text, and one finished record with the identifier:\n%s", text)
	}
}

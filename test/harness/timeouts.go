package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// chartTimeout is the number of seconds that the chart gives the webhooks.
func chartTimeout(t T) int64 {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(t), "charts", "sexton", "values.yaml"))
	must(t, err, "reading the chart's values")
	var values struct {
		Webhook struct {
			TimeoutSeconds int64 `json:"timeoutSeconds"`
		} `json:"webhook"`
	}
	must(t, yaml.Unmarshal(text, &values), "parsing the chart's values")
	if values.Webhook.TimeoutSeconds == 0 {
		t.Fatalf("the chart's values have no webhook.timeoutSeconds")
	}
	return values.Webhook.TimeoutSeconds
}

// setWebhookTimeout does what Helm would, in the configurations that Sexton has made for itself.
func (s *Sexton) setWebhookTimeout(seconds int64) error {
	for _, kind := range []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"} {
		configuration := &Object{}
		configuration.SetGroupVersionKind(registrationv1.SchemeGroupVersion.WithKind(kind))
		err := s.admin.Get(s.t.Context(), client.ObjectKey{Name: "sexton"}, configuration)
		if err != nil {
			return err
		}
		webhooks, _, _ := unstructured.NestedSlice(configuration.Object, "webhooks")
		for i, webhook := range webhooks {
			if fields, _ := webhook.(map[string]any); fields["timeoutSeconds"] == seconds {
				continue
			}
			patch := fmt.Appendf(nil, `[{"op": "add", "path": "/webhooks/%d/timeoutSeconds", "value": %d}]`, i, seconds)
			err := s.admin.Patch(s.t.Context(), configuration, client.RawPatch(types.JSONPatchType, patch))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// explainTimeouts has a test that fails say so if a webhook ran out of time meanwhile.
// The webhooks fail open, so the test itself sees only a link or a finalizer that is missing.
func explainTimeouts(t T, e *Env) {
	apiServer := followLog(e.Plane.APIServerLog())
	sexton := followLog(e.Sexton.LogPath())
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		lines := lastLines(apiServer(), "failing open", "deadline exceeded") +
			lastLines(sexton(), `"webhook"`, "deadline exceeded")
		if lines != "" {
			t.Logf("A WEBHOOK TIMED OUT during this test, which is the likely cause. Is the machine overloaded?\n%s",
				lines)
		}
	})
}

// followLog returns a function that reads what has been added to a file since.
func followLog(path string) func() string {
	var start int64
	if info, err := os.Stat(path); err == nil {
		start = info.Size()
	}
	return func() string {
		text, _ := os.ReadFile(path) // Sexton has no log before its first start.
		return string(text[min(int(start), len(text)):])
	}
}

// lastLines returns the last few lines of log that contain all the words.
func lastLines(log string, words ...string) string {
	var lines []string
	for line := range strings.Lines(log) {
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines[max(0, len(lines)-60):], "")
}

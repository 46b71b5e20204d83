package render

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
)

var noon = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)

func stuckOwners(count int) *report.Report {
	down := report.Finding{
		Reason:        report.Operator,
		OperatorState: v1alpha1.OperatorDown,
		Message:       "its operator is Down: Deployment ops/memcached-operator has no ready pod (CrashLoopBackOff)",
	}
	var findings []report.Finding
	for i := range count {
		owner := v1alpha1.ObjectReference{
			APIVersion: "cache.example.com/v1",
			Kind:       "Memcached",
			Namespace:  "shop",
			Name:       fmt.Sprint("c", i),
			UID:        "1",
		}
		deadline := report.Factf(report.WillRelease, "Sexton releases it")
		deadline.ReleaseAt = noon.Add(time.Duration(i+1) * time.Second)
		findings = append(findings, report.AboutReference(owner, report.Terminating, "", report.Finding{
			Reason:    report.Finalizer,
			Message:   "finalizer cache.example.com/cleanup",
			Finalizer: "cache.example.com/cleanup",
			Details:   []report.Finding{down, deadline},
		}))
	}
	return &report.Report{
		Summary:  "Namespace shop has been terminating for 12m.",
		Findings: report.Merge(findings),
		Unread:   []string{"secrets: forbidden"},
		Next:     report.Steps{{Purpose: "Release now", Command: "kubectl sexton release namespace/shop"}},
	}
}

func rendered(t rapid.TB, r *report.Report, format Format) string {
	var text strings.Builder
	if err := Write(&text, r, Options{Format: format, Width: 80, Now: noon}); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestAThousandLikeBlockersAreOneLineWithTheFirstAndLastDeadline(t *testing.T) {
	const want = `Namespace shop has been terminating for 12m.
└─ 1000 × Memcached.cache.example.com in shop (c0, c1, c2, ...)
   └─ finalizer cache.example.com/cleanup
      ├─ its operator is Down: Deployment ops/memcached-operator has no ready
      │  pod (CrashLoopBackOff)
      └─ Sexton releases it: in 1s to 16m

This answer is partial. Could not read:
  - secrets: forbidden

Release now:
  kubectl sexton release namespace/shop
`
	if diff := cmp.Diff(want, rendered(t, stuckOwners(1000), Text)); diff != "" {
		t.Error(diff)
	}
	if wide := rendered(t, stuckOwners(1000), Wide); !strings.Contains(wide, "c999") {
		t.Errorf("the wide format leaves out a name:\n%s", wide)
	}
}

func TestFieldNamesAreThoseThatProgramsRelyOn(t *testing.T) {
	const want = `summary: "Namespace shop has been terminating for 12m."
findings:
- reason: "Terminating"
  objects:
  - apiVersion: "cache.example.com/v1"
    kind: "Memcached"
    namespace: "shop"
    name: "c0"
    uid: "1"
  details:
  - reason: "Finalizer"
    message: "finalizer cache.example.com/cleanup"
    finalizer: "cache.example.com/cleanup"
    details:
    - reason: "Operator"
      message: "its operator is Down: Deployment ops/memcached-operator has no ready pod (CrashLoopBackOff)"
      operatorState: "Down"
    - reason: "WillRelease"
      message: "Sexton releases it"
      releaseAt: "2030-01-01T12:00:01Z"
unread:
- "secrets: forbidden"
next:
- purpose: "Release now"
  command: "kubectl sexton release namespace/shop"
`
	if diff := cmp.Diff(want, rendered(t, stuckOwners(1), YAML)); diff != "" {
		t.Error(diff)
	}
}

func TestNoControlCharacterReachesTheTerminalAndProgramsGetTheTextAsItWas(t *testing.T) {
	likelyHarmful := rapid.RuneFrom([]rune("\x1b\a\r\n\x7f\u0085\u009b\u202e a"))
	isControl := func(r rune) bool { return r != '\n' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) }
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.OneOf(likelyHarmful, rapid.Rune())).Draw(t, "text")
		objects := []v1alpha1.ObjectReference{{Kind: text, Name: text}}
		r := &report.Report{
			Summary:  text,
			Notes:    []string{text},
			Unread:   []string{text},
			Next:     report.Steps{{Purpose: text, Command: text}},
			Findings: []report.Finding{{Message: text, Command: text, Objects: objects}},
		}
		for _, format := range []Format{Text, JSON, YAML} {
			output := rendered(t, r, format)
			if strings.ContainsFunc(output, isControl) {
				t.Fatalf("format %q lets a control character through: %q", format, output)
			}
			var decoded report.Report
			err := yaml.Unmarshal([]byte(output), &decoded)
			if format != Text && (err != nil || decoded.Summary != text) {
				t.Fatalf("got %q (%v)", decoded.Summary, err)
			}
		}
	})
}

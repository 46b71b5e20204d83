package cli

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

// WriteMark changes one key of an object in whichever version, but not of a later object of the same name.
func (s *Session) WriteMark(ctx context.Context, mark Mark) error {
	var metadata struct {
		UID types.UID `json:"uid"`
		object.Edit
	}
	metadata.UID = mark.On.UID
	keys := map[string]*string{mark.Key: nil}
	if mark.Value != "" {
		keys[mark.Key] = &mark.Value
	}
	if mark.Label {
		metadata.Labels = keys
	} else {
		metadata.Annotations = keys
	}
	encoded, err := json.Marshal(metadata)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":%s}`, encoded)
	options := metav1.PatchOptions{FieldManager: v1alpha1.FieldManager}
	objects := s.Clients.Objects(mark.On.Resource, mark.On.Namespace)
	_, err = objects.Patch(ctx, mark.On.Name, types.MergePatchType, patch, options)
	return err
}

// WriteMarks writes marks in their order, and goes on after a failure. It returns a finding for each that failed.
func (a *App) WriteMarks(ctx context.Context, marks []Mark, write func(context.Context, Mark) error) []report.Finding {
	line := a.NewProgress()
	defer line.Clear()
	var failures []report.Finding
	for i, mark := range marks {
		line.Showf("Writing: %d of %d done", i, len(marks))
		if err := write(ctx, mark); err != nil {
			f := report.About(mark.On, report.Failure, ShortenUnreachable(err).Error())
			f.Field = mark.Key
			failures = append(failures, f)
		}
	}
	return failures
}

// PrintOutcome prints the result of some writes, or else those of them that failed.
func (a *App) PrintOutcome(result *report.Report, failures []report.Finding, writes int) error {
	if len(failures) == 0 {
		return a.Print(result)
	}
	summary := fmt.Sprintf("%d of %s failed. Run the command again once these are put right:",
		len(failures), report.Count(writes, "change"))
	if err := a.Print(&report.Report{Summary: summary, Findings: report.Merge(failures)}); err != nil {
		return err
	}
	return ErrUnfinished
}

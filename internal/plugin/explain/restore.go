package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/redact"
)

// RefusedError is why a command will not go ahead, with the command that helps.
type RefusedError struct{ object.Explanation }

func (e *RefusedError) Error() string { return e.String() }

// Refuse makes a RefusedError. Its message leads to fix.
func Refuse(fix, format string, args ...any) *RefusedError {
	return &RefusedError{object.Explanation{Message: fmt.Sprintf(format, args...), Fix: fix}}
}

// Assignment is one --set.
type Assignment struct {
	Path redact.Path
	// Value is decoded JSON.
	Value any
}

// Restore is a released owner that is to be handed back to its operator.
type Restore struct {
	Background
	*Leak
	// Owner has only its resource and its name.
	Owner *object.Meta

	// Manifest is what to create. Prepare sets it, and the rest.
	Manifest *unstructured.Unstructured
	// Secrets are those in Manifest, which no message may repeat.
	Secrets  redact.Secrets
	unfilled []report.Finding
}

// unrestorable says why no owner can be made from the record, whatever the cluster has.
func (l *Leak) unrestorable() *RefusedError {
	var why string
	switch {
	case len(l.released()) == 0:
		why = "no finalizer was released from the owner itself, so its operator has nothing to finish"
	case l.BuiltIn:
		why = "it is no custom resource"
	case l.Spec.Manifest == nil:
		why = "the record has no manifest"
	case l.Spec.ManifestShortened:
		why = "its manifest was cut to fit the record, and an operator must not act on a part of it"
	default:
		return nil
	}
	return Refuse(l.command("resolve"), "%s cannot be restored: %s. Clean up by hand, and then:", named(l.Spec.Owner), why)
}

// Check refuses a record from which no owner can be made.
func (l *Leak) Check() error {
	if refusal := l.unrestorable(); refusal != nil {
		return refusal
	}
	return nil
}

// Prepare makes the manifest to create.
func (r *Restore) Prepare(assignments []Assignment) error {
	recorded := r.manifest()
	r.Manifest = &unstructured.Unstructured{Object: maps.Clone(recorded.Object)}
	// The rest of the metadata was the first owner's. A stale owner reference would have this one deleted before it has its status.
	delete(r.Manifest.Object, "metadata")
	own := func(key, _ string) bool { return strings.HasPrefix(key, v1alpha1.Prefix) }
	labels, annotations := recorded.GetLabels(), map[string]string{}
	maps.Copy(annotations, recorded.GetAnnotations())
	maps.DeleteFunc(labels, own)
	maps.DeleteFunc(annotations, own)
	r.Manifest.SetLabels(labels)
	r.Manifest.SetAnnotations(annotations)

	for _, a := range assignments {
		if err := a.Path.Set(r.Manifest.Object, a.Value); err != nil {
			return fmt.Errorf("--set %s: %w", a.Path, err)
		}
	}
	if err := r.leaveOutRedacted(); err != nil {
		return err
	}

	var finalizers []string
	for _, entry := range r.released() {
		finalizers = append(finalizers, entry.Name)
	}
	r.Manifest.SetNamespace(r.Owner.Namespace)
	r.Manifest.SetName(r.Owner.Name)
	r.Manifest.SetFinalizers(finalizers)
	paths := r.secretPaths(r.Policies)
	for _, a := range assignments {
		paths = append(paths, a.Path)
	}
	r.Secrets = redact.Manifest(r.Manifest.DeepCopy(), paths)
	return redact.Path{"metadata", "annotations", v1alpha1.RestoredFromKey}.Set(r.Manifest.Object, r.Name)
}

// leaveOutRedacted keeps an operator from taking the placeholder for the password that it should set.
func (r *Restore) leaveOutRedacted() error {
	for _, leaf := range redact.Leaves(r.Manifest.Object) {
		if !strings.Contains(leaf.Text, redact.Placeholder) {
			continue
		}
		f := fact(report.Redacted, "%s was redacted, and has %s in the secret's place", leaf.Path, redact.Placeholder)
		if f.Field = leaf.Path.String(); leaf.Text == redact.Placeholder && leaf.Path.Key() == leaf.Path[len(leaf.Path)-1] {
			f.Message = f.Field + " was redacted, and is left out"
			if err := leaf.Path.Set(r.Manifest.Object, nil); err != nil {
				return err
			}
		}
		r.unfilled = append(r.unfilled, f)
	}
	return nil
}

// Unfilled names the redacted fields that no --set has filled.
func (r *Restore) Unfilled() (fields []string) {
	for _, f := range r.unfilled {
		fields = append(fields, f.Field)
	}
	return fields
}

// RestorePlan says what a restore will do. current is the content of an owner that an earlier run left alive.
func RestorePlan(r *Restore, current *unstructured.Unstructured) *report.Report {
	does := fact(report.Restorable, "creates it with its recorded status and finalizer %s, and deletes it at once", strings.Join(r.Manifest.GetFinalizers(), ", "))
	recorded := r.manifest()
	redact.Manifest(recorded, r.secretPaths(r.Policies))
	ids := identifiers(recorded.Object)
	findings := slices.Concat([]report.Finding{does}, ids, r.unfilled)
	if current != nil {
		findings[0] = fact(report.RestoreUnfinished, "an earlier restore has created it; gives it its recorded status, and deletes it")
		redact.Manifest(current, r.secretPaths(r.Policies))
		for _, f := range identifiers(map[string]any{"status": current.Object["status"]}) {
			if !slices.ContainsFunc(ids, func(id report.Finding) bool { return id.Value == f.Value }) {
				f.Reason, f.Message = report.Overwritten, "overwrites what its operator has written since, which you must then clean up yourself: "+f.Message
				findings = append(findings, f)
			}
		}
	}
	plan := &report.Report{Subject: &r.Spec.Owner, Summary: "Restoring " + named(r.Spec.Owner) + ":", Findings: findings, Unread: r.Unread}
	if len(r.unfilled) > 0 {
		note(plan, "If the clean-up needs a redacted field, fill it with --set PATH=VALUE.")
	}
	note(plan, "A running operator may see it alive for a moment, and begin to provision it. To rule that out, scale the operator to zero until this is done. "+
		"Its clean-up may also delete what the release kept, such as volumes.")
	return plan
}

// Restoring says that a restored owner waits for its operator.
func Restoring(r *Restore) *report.Report {
	waits := fact(report.Restoring, "Sexton does not release it again. The record is resolved once its operator has finished")
	waits.Record = r.Name
	return &report.Report{
		Subject: &r.Spec.Owner, Summary: named(r.Spec.Owner) + " is restored and deleted, and waits for its operator.", Findings: []report.Finding{waits},
		Next: []report.Step{{Purpose: "See what it waits for", Command: command(r.Owner, "sexton why")}},
	}
}

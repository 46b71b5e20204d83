package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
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

	// Recorded is the manifest as it was stored, and Manifest is what to create. Prepare sets that.
	Recorded, Manifest *unstructured.Unstructured

	// Accounts are those of the operator that anything runs as, and Workloads run as them.
	Accounts  []config.Account
	Workloads []record.Workload
	// Unstoppable names their pods that no workload would stop.
	Unstoppable []string
	// Webhooks are the operator's own for the owner.
	Webhooks []bypass.Webhook

	// set has the paths that --set has filled, and unfilled the redacted fields that it has not.
	set      []redact.Path
	unfilled []string
}

// unrestorable says why no owner can be made from the record, whatever the cluster has.
func (l *Leak) unrestorable() *RefusedError {
	var why string
	switch {
	case len(l.released()) == 0:
		why = "no finalizer was released from the owner itself, so its operator has nothing to finish"
	case l.BuiltIn:
		why = "it is no custom resource"
	case l.ManifestMissing:
		why = fmt.Sprintf("its manifest is missing, since Secret %s/%s does not exist", l.Secret.Namespace, l.Secret.Name)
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
	recorded := r.Recorded
	r.Manifest = recorded.DeepCopy()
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
		r.set = append(r.set, a.Path)
	}
	r.findUnfilled()

	var finalizers []string
	for _, entry := range r.released() {
		finalizers = append(finalizers, entry.Name)
	}
	r.Manifest.SetNamespace(r.Owner.Namespace)
	r.Manifest.SetName(r.Owner.Name)
	r.Manifest.SetFinalizers(finalizers)
	return redact.Path{"metadata", "annotations", v1alpha1.RestoredFromKey}.Set(r.Manifest.Object, r.Name)
}

// findUnfilled looks for the placeholder itself, because a record lists only the first 100 redacted fields.
func (r *Restore) findUnfilled() {
	if len(r.Spec.Redacted) == 0 {
		return
	}
	const most = 100
	redact.Manifest{Content: r.Manifest.Object, Hidden: r.set}.Walk(func(leaf redact.Leaf) {
		if filled := leaf.Hidden; !filled && len(r.unfilled) < most && strings.Contains(leaf.Text, redact.Placeholder) {
			r.unfilled = append(r.unfilled, leaf.Path.String())
		}
	})
}

// Ready refuses a restore that would not be exact, or whose operator might see the owner alive.
func (r *Restore) Ready() error {
	if len(r.unfilled) > 0 {
		return fmt.Errorf("an earlier version redacted the manifest of %s, and its operator must not act on a part of it. "+
			"Give each of these its value with --set PATH=TEXT or --set-json PATH=JSON: %s", r.Owner, strings.Join(r.unfilled, ", "))
	}
	if len(r.Unstoppable) > 0 {
		return Refuse(r.Again(), "the operator must not see the owner alive, and its pod %s belongs to no Deployment or StatefulSet "+
			"that could be scaled to zero. Stop it yourself, and start it again after:", r.Unstoppable[0])
	}
	for _, w := range r.Workloads {
		if w.Stopped != nil && w.Stopped.Record != r.Name {
			return Refuse(object.Kubectl("sexton", "restore", w.Stopped.Record),
				"another restore has stopped %s (%s). If that is no longer running, scale it up, or finish that one first:", w, v1alpha1.StoppedKey)
		}
	}
	if p := r.Policies.KindIn(r.Owner.Resource.GroupKind(), r.Owner.Namespace); p != nil && !p.BypassDeadWebhooks {
		if len(r.Webhooks) > 0 && len(r.Workloads) > 0 {
			return fmt.Errorf("webhook %s may stop answering with the operator, and cannot be passed while %s",
				r.Webhooks[0].Name, p.Says(v1alpha1.BypassDeadWebhooksKey, "false"))
		}
		r.Webhooks = nil
	}
	return nil
}

// Passable picks the operator's own from the webhooks that did not answer.
func (r *Restore) Passable(dead []bypass.Webhook) []bypass.Webhook {
	return slices.DeleteFunc(slices.Clone(dead), func(w bypass.Webhook) bool {
		return !slices.ContainsFunc(r.Webhooks, func(own bypass.Webhook) bool { return own.String() == w.String() })
	})
}

// Quote makes a refusal of the manifest fit to repeat.
func (r *Restore) Quote(message string) string { return r.shown(r.Manifest.Object).Quote(message) }

// shown keeps out of sight what redact names, and what --set has given.
func (r *Restore) shown(content map[string]any) redact.Manifest {
	return redact.Manifest{Content: content, Hidden: slices.Concat(r.hiddenPaths(r.Policies), r.set)}
}

// RestorePlan says what a restore will do. current is the content of an owner that an earlier run has created.
func RestorePlan(r *Restore, current *unstructured.Unstructured) *report.Report {
	plan := &report.Report{Subject: &r.Spec.Owner, Summary: "Restoring " + named(r.Spec.Owner) + ":", Unread: r.Unread}
	var starts []report.Finding
	for _, w := range r.Workloads {
		if w.Wanted() == 0 {
			note(plan, fmt.Sprintf("%s is scaled to zero, and stays so. The clean-up runs once you scale it up.", w))
			continue
		}
		plan.Findings = append(plan.Findings, fact(report.OperatorStopped, "stops the operator: scales %s to zero, and waits for its pods to end", w))
		starts = append(starts, fact(report.OperatorStarted, "scales %s back to %d, also after an error or Ctrl-C", w, w.Wanted()))
	}
	for _, w := range r.Webhooks {
		plan.Findings = append(plan.Findings, fact(report.Bypassed, "exempts its own writes from webhook %s for a moment, if that does not answer", w.Name))
	}
	plan.Findings = slices.Concat(plan.Findings, r.toOwner(current), starts)
	if len(r.Accounts) == 0 {
		note(plan, "No operator was found in the cluster. If one runs elsewhere, or is not declared in "+v1alpha1.OperatorKey+
			", stop it until this is done: it must not see the owner alive.")
	}
	note(plan, "The operator's clean-up may also delete what the release kept, such as volumes.")
	return plan
}

// toOwner says what happens to the owner itself.
func (r *Restore) toOwner(current *unstructured.Unstructured) []report.Finding {
	ids := identifiers(r.shown(r.Recorded.Object).Identifiers())
	if current == nil {
		finalizers := strings.Join(r.Manifest.GetFinalizers(), ", ")
		return append([]report.Finding{fact(report.Restorable, "creates it with its recorded status and finalizer %s, and deletes it", finalizers)}, ids...)
	}
	findings := append([]report.Finding{fact(report.RestoreUnfinished, "an earlier restore has created it; gives it its recorded status, and deletes it")}, ids...)
	for _, f := range identifiers(r.shown(map[string]any{"status": current.Object["status"]}).Identifiers()) {
		if !slices.ContainsFunc(ids, func(id report.Finding) bool { return id.Value == f.Value }) {
			f.Reason, f.Message = report.Overwritten, "overwrites what its operator has written since, which you must then clean up yourself: "+f.Message
			findings = append(findings, f)
		}
	}
	return findings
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

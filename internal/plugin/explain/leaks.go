package explain

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/redact"
)

// Leak is the record of a release, with what the cluster still has of it.
type Leak struct {
	*v1alpha1.Cleanup
	// BuiltIn is true if the released object was no custom resource.
	BuiltIn bool
	// Namesake is the object that has the owner's name now, if any.
	Namesake *object.Meta
	// Leftovers are the dependents that stayed, unless they are known to have gone since.
	Leftovers []v1alpha1.DependentStatus
	// Secret is where the manifest should be, unless the record has it. ManifestMissing is true if it is known not to be.
	Secret          v1alpha1.SecretReference
	ManifestMissing bool
}

// Restored returns the owner that was made from the record, while it exists.
func (l *Leak) Restored() *object.Meta {
	if l.Namesake == nil || l.Namesake.RestoredFrom() != l.Name {
		return nil
	}
	return l.Namesake
}

// Alive reports whether the owner was restored and never deleted.
func (l *Leak) Alive() bool { return l.Restored() != nil && !l.Restored().Terminating() }

// NeedsSecret reports whether the record's manifest should be in a Secret. An owner that went before
// a finalizer was released from its dependents has left none.
func (l *Leak) NeedsSecret() bool {
	return l.Spec.Manifest == nil && (l.Spec.ManifestSecret != nil || len(l.released()) > 0)
}

// Again is the command that restores the owner, or takes up an earlier restore.
func (l *Leak) Again() string { return l.command("restore") }

// Inline decodes the manifest that an earlier version kept in the record. It is empty if there is none.
func (l *Leak) Inline() *unstructured.Unstructured {
	whole := &unstructured.Unstructured{Object: map[string]any{}}
	if l.Spec.Manifest != nil {
		_ = json.Unmarshal(l.Spec.Manifest.Raw, &whole.Object) // The API server has checked it.
	}
	return whole
}

// hiddenPaths are the redact settings of today and of the release.
func (l *Leak) hiddenPaths(policies *config.Set) []redact.Path {
	paths := config.RedactedBy(l.Spec.Settings)
	if p := policies.Named(l.Spec.CRD); p != nil {
		paths = append(paths, p.Redact...)
	}
	return paths
}

// released lists the entries of the finalizers that were forced off the owner.
func (l *Leak) released() []v1alpha1.FinalizerStatus {
	return slices.DeleteFunc(slices.Clone(l.Status.Finalizers), func(f v1alpha1.FinalizerStatus) bool {
		return f.State != v1alpha1.FinalizerReleased && f.State != v1alpha1.FinalizerReleasing
	})
}

func (l *Leak) command(verb string) string { return object.Kubectl("sexton", verb, l.Name) }

// Leaks are the unresolved releases in a namespace, or in all.
type Leaks struct {
	Background
	Leaks []*Leak
	// Namespace is empty for all. Elsewhere counts those outside it.
	Namespace string
	Elsewhere int
	// Unlisted is true if the records could not be read.
	Unlisted bool
}

// ListLeaks says what each release may have left.
func ListLeaks(all *Leaks) *report.Report {
	where := ""
	if all.Namespace != "" {
		where = " in namespace " + all.Namespace
	}
	r := all.report(nil, fmt.Sprintf("%s%s may have left something behind.", count(len(all.Leaks), "unresolved release"), where), nil)
	// Each has its own record, so none are merged. One with an identifier is the likelier to have left something.
	var nameless []report.Finding
	for _, leak := range all.Leaks {
		if f := all.leak(leak); f.Details[0].Reason == report.Identifier {
			r.Findings = append(r.Findings, f)
		} else {
			nameless = append(nameless, f)
		}
	}
	r.Findings = append(r.Findings, nameless...)
	switch {
	case !all.Records:
		r.Summary = "There are no records, because the Cleanup CRD is not installed."
	case all.Unlisted:
		r.Summary = "What was released is not known, because the records could not be read."
		r.Next = append(r.Next, report.Step{Purpose: "See the releases of the last hour", Command: all.events()})
	case len(all.Leaks) == 0:
		r.Summary = "No release" + where + " is unresolved."
	}
	if all.Elsewhere > 0 {
		r.Next = append(r.Next, report.Step{Purpose: fmt.Sprintf("See the %d elsewhere", all.Elsewhere), Command: object.Kubectl("sexton", "leaks", "-A")})
	}
	return r
}

func (all *Leaks) events() string {
	if all.Namespace == "" {
		return object.Kubectl("get", "events", "-A", "--field-selector=reason=Released")
	}
	return object.Kubectl("get", "events", "-n", all.Namespace, "--field-selector=reason=Released")
}

func (b *Background) leak(l *Leak) report.Finding {
	inline := redact.Manifest{Content: l.Inline().Object, Hidden: l.hiddenPaths(b.Policies)}
	// The setting redact may name more today than it did at the release.
	recorded := slices.DeleteFunc(slices.Clone(l.Spec.Identifiers), func(id v1alpha1.Identifier) bool {
		field, err := redact.ParsePath(id.Field)
		return err == nil && inline.Hides(field)
	})
	if len(l.Spec.Identifiers) == 0 {
		recorded = inline.Identifiers()
	}
	details := identifiers(recorded)
	switch {
	case l.ManifestMissing:
		details = append(details, fact(report.ManifestMissing, "its manifest is missing, so it cannot be restored: Secret %s/%s does not exist",
			l.Secret.Namespace, l.Secret.Name))
	case len(details) == 0:
		details = append(details, l.wholeManifest("nothing in its manifest looks like an identifier"))
	case len(details) == redact.MostIdentifiers:
		details = append(details, l.wholeManifest("its manifest may have more"))
	}
	details = append(details, b.releases(l)...)

	var leftovers []report.Finding
	for _, d := range l.Leftovers {
		leftovers = append(leftovers, report.Finding{
			Reason: report.Leftover, Message: "stayed: " + inline.Quote(cmp.Or(d.Message, "it is yet to be deleted.")),
			Objects: []v1alpha1.ObjectReference{d.ObjectReference},
		})
	}
	details = slices.Concat(details, report.Merge(leftovers), b.waysOn(l))
	return report.Finding{Reason: report.Leak, Record: l.Name, Objects: []v1alpha1.ObjectReference{l.Spec.Owner}, Details: details}
}

func identifiers(all []v1alpha1.Identifier) (findings []report.Finding) {
	for _, id := range all {
		f := fact(report.Identifier, "%s: %s", id.Field, id.Value)
		f.Field, f.Value = id.Field, id.Value
		findings = append(findings, f)
	}
	return findings
}

// wholeManifest says where the rest of the manifest is.
func (l *Leak) wholeManifest(message string) report.Finding {
	f := fact(report.Manifest, "%s", message)
	if l.NeedsSecret() {
		f.Message += fmt.Sprintf(". It is in Secret %s/%s", l.Secret.Namespace, l.Secret.Name)
	} else {
		f.Command = object.Kubectl("get", "cleanups.sexton.dev", l.Name, "-o", "yaml")
	}
	return f
}

// releases says when, why and on whose word each finalizer was forced off.
func (b *Background) releases(l *Leak) []report.Finding {
	var onOwner, onDependents []report.Finding
	for _, entry := range l.released() {
		at := l.CreationTimestamp.Time
		if entry.ReleasedAt != nil {
			at = entry.ReleasedAt.Time
		}
		by := cmp.Or(entry.ReleasedBy, "Sexton")
		f := fact(report.Released, "finalizer %s was released %s ago by %s, because %s. Its operator was %s", entry.Name, b.since(at), by, entry.Reason, entry.OperatorState)
		f.Finalizer, f.OperatorState, f.At, f.By = entry.Name, entry.OperatorState, at.UTC(), entry.ReleasedBy
		onOwner = append(onOwner, f)
	}
	for _, d := range l.Status.Dependents {
		for _, name := range d.ReleasedFinalizers {
			f := fact(report.Released, "finalizer %s was released", name)
			f.Finalizer, f.Objects = name, []v1alpha1.ObjectReference{d.ObjectReference}
			onDependents = append(onDependents, f)
		}
	}
	return append(onOwner, report.Merge(onDependents)...)
}

// waysOn says how a restore stands, and gives the commands that deal with a leak.
func (b *Background) waysOn(l *Leak) []report.Finding {
	way := func(reason report.Reason, message, command string) report.Finding {
		return report.Finding{Reason: reason, Message: message, Command: command}
	}
	resolve := way(report.Resolvable, "if you have dealt with it yourself:", l.command("resolve"))
	switch restored := l.Restored(); {
	case l.Alive():
		return []report.Finding{way(report.RestoreUnfinished, "it was restored and is ALIVE, so its operator may provision it again. To delete it:", l.command("restore"))}
	case restored != nil:
		return []report.Finding{way(report.Restoring, "it was restored "+b.since(restored.Created)+" ago, and waits for its operator:", command(restored, "sexton why"))}
	case l.Status.Restoration != nil:
		return []report.Finding{way(report.Restoring, "it was restored, and has gone again. To close the record:", l.command("restore"))}
	case l.Namesake == nil && l.unrestorable() == nil:
		return []report.Finding{way(report.Restorable, "once its operator runs, to have it clean up:", l.command("restore")), resolve}
	}
	return []report.Finding{resolve}
}

// Resolved says that a record is resolved.
func Resolved(b *Background, record *v1alpha1.Cleanup) *report.Report {
	resolution := record.Status.Resolution
	f := fact(report.Resolved, "resolved %s ago by %s", b.since(resolution.At.Time), resolution.By)
	if f.Record, f.At, f.By = record.Name, resolution.At.UTC(), resolution.By; resolution.Note != "" {
		f.Message += ": " + resolution.Note
	}
	return &report.Report{Subject: &record.Spec.Owner, Summary: "The release of " + named(record.Spec.Owner) + " is resolved.", Findings: []report.Finding{f}}
}

func named(id v1alpha1.ObjectReference) string {
	return id.Kind + " " + object.Key{Namespace: id.Namespace, Name: id.Name}.Path()
}

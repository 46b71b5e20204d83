package leaks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/redact"
)

// Leak is the record of a release, with what the cluster still has of it.
type Leak struct {
	*v1alpha1.Cleanup
	// Namesake is the object that has the owner's name now, if any.
	Namesake *object.Meta
	// Secret is where the manifest should be, unless the record has it.
	Secret v1alpha1.SecretReference
	// ManifestMissing is true if that Secret is known not to exist.
	ManifestMissing bool

	// builtIn is true if the released object was no custom resource.
	builtIn bool
	// namesakeUnread is true if the user may not find out whether the owner is back.
	namesakeUnread bool
	// leftovers are the dependents that stayed, unless they are known to have gone since.
	leftovers []v1alpha1.DependentStatus
	// lookalikes tell of what may be the owner's too.
	lookalikes []report.Finding
	// file has the record, if the cluster does not.
	file string
}

// Finding makes a finding about the released owner.
func (l *Leak) Finding(reason report.Reason, message string, details ...report.Finding) report.Finding {
	f := report.AboutReference(l.Spec.Owner, reason, message, details...)
	f.Record = l.Name
	return f
}

// Failure turns a finding about a released owner into one about an error.
func Failure(f report.Finding, err error) report.Finding {
	f.Reason = report.Failure
	f.Message = err.Error()
	f.Command = ""
	if refusal, refused := errors.AsType[*RefusedError](err); refused {
		f.Message = refusal.Message
		f.Command = refusal.Fix
	}
	return f
}

// Restored returns the owner that was made from the record, while that owner exists.
func (l *Leak) Restored() *object.Meta {
	if l.Namesake == nil || l.Namesake.RestoredFrom() != l.Name {
		return nil
	}
	return l.Namesake
}

// Alive reports whether the owner was restored and never deleted.
func (l *Leak) Alive() bool { return l.Restored() != nil && !l.Restored().Terminating() }

// Released lists the finalizers that were forced off the owner.
func (l *Leak) Released() (entries []v1alpha1.FinalizerStatus) {
	for _, entry := range l.Status.Finalizers {
		if cli.WasForced(entry) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// needsSecret reports whether the record's manifest should be in a Secret. An owner that went before a finalizer was
// released from its dependents has left no manifest.
func (l *Leak) needsSecret() bool {
	return l.Spec.Manifest == nil && (l.Spec.ManifestSecret != nil || len(l.Released()) > 0)
}

// InlineManifest decodes the manifest that an earlier version kept in the record. It is empty if there is none.
func (l *Leak) InlineManifest() *unstructured.Unstructured {
	whole := &unstructured.Unstructured{Object: map[string]any{}}
	if l.Spec.Manifest != nil {
		_ = utiljson.Unmarshal(l.Spec.Manifest.Raw, &whole.Object) // The API server has checked it.
	}
	return whole
}

// HiddenPaths are what the setting redact names, today and at the time of the release.
func (l *Leak) HiddenPaths(policies *config.Set) []redact.Path {
	paths := config.RedactedBy(l.Spec.Settings)
	if p := policies.Named(l.Spec.CRD); p != nil {
		paths = append(paths, p.Redact...)
	}
	return paths
}

// ResolveCommand marks the record as dealt with.
func (l *Leak) ResolveCommand() string { return object.Kubectl("sexton", "resolve", l.Name) }

// CheckRestorable refuses a record from which no owner can be made, whatever the cluster has.
func (l *Leak) CheckRestorable() error {
	var cause string
	switch {
	case len(l.Released()) == 0:
		cause = "no finalizer was released from the owner itself, so its operator has nothing to finish"
	case l.builtIn:
		cause = "it is no custom resource"
	case l.ManifestMissing:
		cause = fmt.Sprintf("its manifest is missing, since Secret %s/%s does not exist",
			l.Secret.Namespace, l.Secret.Name)
	case l.Spec.ManifestShortened:
		cause = "its manifest was cut to fit the record, and an operator must not act on a part of it"
	default:
		return nil
	}
	return Refusef(l.ResolveCommand(),
		"%s cannot be restored: %s. Clean up by hand, and then:", cli.Describe(l.Spec.Owner), cause)
}

// RefusedError is why a command will not go ahead with a record, with the command that helps.
type RefusedError struct{ object.Explanation }

func (e *RefusedError) Error() string { return e.String() }

// Refusef makes a RefusedError whose message leads up to the command fix.
func Refusef(fix, format string, args ...any) error {
	return &RefusedError{object.Explanation{Message: fmt.Sprintf(format, args...), Fix: fix}}
}

// A leakList is the unresolved releases in a namespace, or in all.
type leakList struct {
	cli.ClusterState
	leaks []*Leak
	// namespace is empty for all, and elsewhere counts the leaks outside it.
	namespace     string
	elsewhere     int
	recordsUnread bool
}

// explain says what each release may have left.
func (list *leakList) explain() *report.Report {
	// Each leak has its own record, so none are merged. One with an identifier is the likelier to have left something.
	var identified, others []report.Finding
	for _, leak := range list.leaks {
		if f := list.explainLeak(leak); f.Details[0].Reason == report.Identifier {
			identified = append(identified, f)
		} else {
			others = append(others, f)
		}
	}
	r := list.NewReport(nil, "", nil)
	r.Findings = append(r.Findings, slices.Concat(identified, others)...)

	where := ""
	if list.namespace != "" {
		where = " in namespace " + list.namespace
	}
	switch {
	case !list.HasRecordCRD && len(list.leaks) == 0:
		r.Summary = "There are no records, because the Cleanup CRD is not installed."
	case list.recordsUnread && len(list.leaks) == 0:
		r.Summary = "What was released is not known, because the records could not be read."
		r.Next.Add("See the releases of the last hour", list.eventsCommand())
	case len(list.leaks) == 0:
		r.Summary = "No release" + where + " is unresolved."
	default:
		r.Summary = report.Count(len(list.leaks), "unresolved release") + where + " may have left something behind."
	}
	if list.elsewhere > 0 {
		r.Next.Add(fmt.Sprintf("See the %d elsewhere", list.elsewhere), cli.ListLeaksCommand())
	}
	return r
}

func (list *leakList) eventsCommand() string {
	if list.namespace == "" {
		return object.Kubectl("get", "events", "-A", "--field-selector=reason=Released")
	}
	return object.Kubectl("get", "events", "-n", list.namespace, "--field-selector=reason=Released")
}

func (list *leakList) explainLeak(l *Leak) report.Finding {
	inline := redact.Manifest{Content: l.InlineManifest().Object, Hidden: l.HiddenPaths(list.Policies)}
	var leftovers []report.Finding
	for _, d := range l.leftovers {
		message := "stayed: " + inline.Quote(cmp.Or(d.Message, "it is yet to be deleted."))
		leftovers = append(leftovers, report.AboutReference(d.ObjectReference, report.Leftover, message))
	}
	stayed := report.Merge(append(leftovers, l.lookalikes...))
	return l.Finding(report.Leak, "", slices.Concat(l.identify(inline), list.releases(l), stayed, list.nextSteps(l))...)
}

// identify gives the owner's identifiers, and says where to look if those may not be all.
func (l *Leak) identify(inline redact.Manifest) []report.Finding {
	// The setting redact may name more today than it did at the release.
	recorded := slices.DeleteFunc(slices.Clone(l.Spec.Identifiers), func(id v1alpha1.Identifier) bool {
		field, err := redact.ParsePath(id.Field)
		return err == nil && inline.Hides(field)
	})
	if len(l.Spec.Identifiers) == 0 {
		recorded = inline.Identifiers()
	}
	findings := Identifiers(recorded)
	switch {
	case l.ManifestMissing:
		return append(findings, report.Factf(report.ManifestMissing,
			"its manifest is missing, so it cannot be restored: Secret %s/%s does not exist",
			l.Secret.Namespace, l.Secret.Name))
	case len(findings) == 0:
		return append(findings, l.pointToManifest("nothing in its manifest looks like an identifier"))
	case len(findings) == redact.MostIdentifiers:
		return append(findings, l.pointToManifest("its manifest may have more"))
	}
	return findings
}

// Identifiers makes a finding of each identifier.
func Identifiers(all []v1alpha1.Identifier) (findings []report.Finding) {
	for _, id := range all {
		f := report.Factf(report.Identifier, "%s: %s", id.Field, id.Value)
		f.Field = id.Field
		f.Value = id.Value
		findings = append(findings, f)
	}
	return findings
}

func (l *Leak) pointToManifest(message string) report.Finding {
	if l.file != "" {
		return report.Factf(report.Manifest, "%s. It is in %s", message, l.file)
	}
	if l.needsSecret() {
		return report.Factf(report.Manifest, "%s. It is in Secret %s/%s", message, l.Secret.Namespace, l.Secret.Name)
	}
	return report.Finding{Reason: report.Manifest, Message: message, Command: cli.ShowRecordCommand(l.Name)}
}

// releases says when, why and on whose word each finalizer was forced off.
func (list *leakList) releases(l *Leak) []report.Finding {
	var onOwner, onDependents []report.Finding
	for _, entry := range l.Released() {
		at := l.CreationTimestamp.Time
		if entry.ReleasedAt != nil {
			at = entry.ReleasedAt.Time
		}
		f := report.Factf(report.Released, "finalizer %s was released %s ago by %s, because %s. Its operator was %s",
			entry.Name, list.Since(at), cmp.Or(entry.ReleasedBy, "Sexton"), entry.Reason, entry.OperatorState)
		f.Finalizer = entry.Name
		f.OperatorState = entry.OperatorState
		f.At = at.UTC()
		f.By = entry.ReleasedBy
		onOwner = append(onOwner, f)
	}
	for _, d := range l.Status.Dependents {
		for _, name := range d.ReleasedFinalizers {
			f := report.AboutReference(d.ObjectReference, report.Released, "finalizer "+name+" was released")
			f.Finalizer = name
			onDependents = append(onDependents, f)
		}
	}
	return append(onOwner, report.Merge(onDependents)...)
}

// nextSteps says how a restore stands, and gives the commands that deal with a leak.
func (list *leakList) nextSteps(l *Leak) []report.Finding {
	step := func(reason report.Reason, message, command string) []report.Finding {
		return []report.Finding{{Reason: reason, Message: message, Command: command}}
	}
	restoreCommand := cli.RestoreCommand(l.Name)
	byHand := step(report.Resolvable, "if you have dealt with it yourself:", l.ResolveCommand())
	switch restored := l.Restored(); {
	case l.file != "":
		const message = "to restore or resolve it, install Sexton, and then put the file's records into the cluster:"
		return step(report.Restorable, message, object.Kubectl("create", "-f", l.file))
	case l.Alive():
		const message = "it was restored and is ALIVE, so its operator may provision it again. To delete it:"
		return step(report.RestoreUnfinished, message, restoreCommand)
	case restored != nil:
		message := "it was restored " + list.Since(restored.Created) + " ago, and waits for its operator:"
		return step(report.Restoring, message, cli.Command(restored, "sexton why"))
	case l.Status.Restoration != nil && l.namesakeUnread:
		const message = "it was restored, and whether it has gone again could not be read. To see the record:"
		return step(report.Restoring, message, cli.ShowRecordCommand(l.Name))
	case l.Status.Restoration != nil:
		return step(report.Restoring, "it was restored, and has gone again. To close the record:", restoreCommand)
	case l.Namesake == nil && l.CheckRestorable() == nil:
		byOperator := step(report.Restorable, "once its operator runs, to have it clean up:", restoreCommand)
		return slices.Concat(byOperator, byHand)
	}
	return byHand
}

// Resolved says that a record is resolved.
func Resolved(state cli.ClusterState, cleanup *v1alpha1.Cleanup) *report.Report {
	resolution := cleanup.Status.Resolution
	f := report.Factf(report.Resolved, "resolved %s ago by %s", state.Since(resolution.At.Time), resolution.By)
	f.Record = cleanup.Name
	f.At = resolution.At.UTC()
	f.By = resolution.By
	if resolution.Note != "" {
		f.Message += ": " + resolution.Note
	}
	return &report.Report{
		Subject:  &cleanup.Spec.Owner,
		Summary:  "The release of " + cli.Describe(cleanup.Spec.Owner) + " is resolved.",
		Findings: []report.Finding{f},
	}
}

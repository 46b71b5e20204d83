package explain

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

// Consent is what a person agrees to with the plan of a release.
type Consent struct {
	releases map[release]bool
	deletes  map[types.UID]bool
	// lettingGo is true if Sexton's own finalizer comes off an owner, or a foreground deletion is ended.
	lettingGo bool
}

type release struct {
	object    types.UID
	finalizer string
}

// Empty reports whether the plan does nothing.
func (c *Consent) Empty() bool { return len(c.releases)+len(c.deletes) == 0 && !c.lettingGo }

// Covers returns an error unless the plan that was shown had each release and deletion of a step.
func (c *Consent) Covers(writes []deletion.Write) error {
	for _, r := range deletion.All[deletion.Release](writes) {
		if !c.releases[release{r.Object.UID, r.Finalizer}] {
			return fmt.Errorf("releasing %s from %s was not in the plan", r.Finalizer, r.Object)
		}
	}
	for _, d := range deletion.All[deletion.Delete](writes) {
		if !c.deletes[d.Object.UID] {
			return fmt.Errorf("deleting %s was not in the plan", d.Object)
		}
	}
	return nil
}

// ReleasePlan says what a release will do. The members are the terminating owners.
func ReleasePlan(f *Family) (*report.Report, *Consent) {
	c := &Consent{releases: map[release]bool{}, deletes: map[types.UID]bool{}}
	var released, left []report.Finding
	for _, owner := range f.Members {
		goes, stays := f.planOwner(owner, c)
		released, left = append(released, goes...), append(left, stays...)
		if o := f.Forecasts[owner.UID]; !o.Held {
			goes, stays = f.planDependents(o, c)
			released, left = append(released, goes...), append(left, stays...)
		}
	}
	r := f.report(f.Subject, fmt.Sprintf("Releasing %s:", f.Subject), slices.Concat(
		section(report.Released, "removes", released),
		section(report.Waits, "cannot remove", left),
		follow(f, true).sections(func(*object.Meta) bool { return false })))
	if len(c.releases) > 0 {
		note(r, "Whatever these finalizers should have cleaned up may remain, also outside the cluster. Each owner's manifest is recorded first.")
	}
	if f.ConfigUnseen {
		note(r, "Sexton runs outside the cluster. If it has a --config file, pass that as --sexton-config, or its settings do not count here.")
	}
	return r, c
}

func (f *Family) planOwner(owner *object.Meta, c *Consent) (released, left []report.Finding) {
	o := f.Forecasts[owner.UID]
	var goes, stays []report.Finding
	for _, name := range o.Snapshot.Holding() {
		if slices.Contains(o.Releasable, name) {
			c.releases[release{owner.UID, name}] = true
			goes = append(goes, finalizer(owner, name, f.operator(o, name)...))
		} else {
			why, _ := hold(o, name)
			stays = append(stays, finalizer(owner, name, why))
		}
	}
	if !o.Held && owner.HasFinalizer(v1alpha1.Finalizer) {
		c.lettingGo, goes = true, append(goes, ownFinalizer())
	}
	for _, r := range f.Refusals[owner.UID] {
		if why := refused(r, "removing a finalizer"); r.bypassable(o.Snapshot.Policy, f.Now) {
			why.Details = []report.Finding{willBypass}
			goes = append(goes, why)
			c.lettingGo = c.lettingGo || deletion.MayLeaveForeground(o.Snapshot)
		} else {
			why.Command = r.Fix
			stays = append(stays, why)
		}
	}
	return under(owner, goes), under(owner, stays)
}

func (f *Family) planDependents(o *deletion.Forecast, c *Consent) (released, left []report.Finding) {
	for _, d := range o.Dependents {
		kept := slices.ContainsFunc(o.Kept, func(stake deletion.Stake) bool { return stake.UID == d.UID && stake.Endangered() })
		if !d.Goes() || kept {
			continue
		}
		c.deletes[d.UID] = true
		var goes, stays []report.Finding
		for _, name := range d.Releasable {
			c.releases[release{d.UID, name}] = true
			goes = append(goes, finalizer(d.Meta, name))
		}
		// One that is a member has its own plan.
		member := d.Terminating() && slices.ContainsFunc(f.Members, func(m *object.Meta) bool { return m.UID == d.UID })
		for _, name := range d.Foreign {
			if !member && !config.KubernetesFinalizer(name) {
				stays = append(stays, finalizer(d.Meta, name, fact(report.Held, "it does not go with its owner's finalizers")))
			}
		}
		released, left = append(released, under(d.Meta, goes)...), append(left, under(d.Meta, stays)...)
	}
	return released, left
}

// under is an object over some findings, or nothing if there are none.
func under(m *object.Meta, details []report.Finding) []report.Finding {
	if len(details) == 0 {
		return nil
	}
	return []report.Finding{about(m, report.Terminating, "", details...)}
}

// Outcome is how the release of one owner ended.
type Outcome struct {
	Owner  *object.Meta
	Status v1alpha1.CleanupStatus
	// Done is true if nothing is left for Sexton to do. Otherwise Err may say why.
	Done bool
	Err  error
}

// ReleaseResult says what a release did. recordFile is empty if the records are in the cluster.
func ReleaseResult(f *Family, outcomes []Outcome, recordFile string) *report.Report {
	var released, deleted, kept, unfinished []report.Finding
	var bypassed []string
	for _, outcome := range outcomes {
		for _, entry := range outcome.Status.Finalizers {
			if entry.State == v1alpha1.FinalizerReleased {
				released = append(released, removed(outcome.Owner.Identity(), entry.Name))
			}
		}
		for _, d := range outcome.Status.Dependents {
			for _, name := range d.ReleasedFinalizers {
				released = append(released, removed(d.ObjectReference, name))
			}
			entry := report.Finding{Reason: report.Reason(d.Reason), Message: d.Message, Objects: []v1alpha1.ObjectReference{d.ObjectReference}}
			switch d.Outcome {
			case v1alpha1.OutcomeDeleted:
				entry.Reason = report.Dependent
				deleted = append(deleted, entry)
			case v1alpha1.OutcomeKept, v1alpha1.OutcomeLeft:
				kept = append(kept, entry)
			default:
			}
		}
		bypassed = append(bypassed, outcome.Status.Bypassed...)
		if !outcome.Done {
			unfinished = append(unfinished, about(outcome.Owner, report.Failure, outcome.obstacle()))
		}
	}
	findings := slices.Concat(section(report.Released, "removed", released), section(report.Collected, "deleted", deleted),
		section(report.Kept, "kept", kept), section(report.Unfinished, "could not finish", unfinished))
	if bypassed = slices.Compact(slices.Sorted(slices.Values(bypassed))); len(bypassed) > 0 {
		findings = append(findings, fact(report.Bypassed, "passed the dead webhook %s", strings.Join(bypassed, ", ")))
	}
	r := f.report(f.Subject, fmt.Sprintf("Finished the deletion of %d of %s.", len(outcomes)-len(unfinished), count(len(outcomes), "owner")), findings)
	if len(released) > 0 && recordFile != "" {
		note(r, "The records are in "+recordFile+".")
	} else if len(released) > 0 {
		r.Next = append(r.Next, report.Step{Purpose: "See the records", Command: object.Kubectl("get", "cleanups.sexton.dev")},
			report.Step{Purpose: "See what may have leaked", Command: object.Kubectl("sexton", "leaks", "-A")})
	}
	if len(unfinished) > 0 {
		r.Next = append(r.Next, report.Step{Purpose: "See what still holds it", Command: command(f.Subject, "sexton why")})
	}
	return r
}

func removed(from v1alpha1.ObjectReference, name string) report.Finding {
	return report.Finding{Reason: report.Finalizer, Message: "finalizer " + name, Finalizer: name, Objects: []v1alpha1.ObjectReference{from}}
}

func (o Outcome) obstacle() string {
	switch b := o.Status.Blocker; {
	case b != nil:
		return fmt.Sprintf("blocked by %s (%s): %s", b.Name, b.Reason, b.Message)
	case o.Err != nil:
		return o.Err.Error()
	case o.Status.Phase == v1alpha1.PhaseCollecting && o.Status.Totals.Left == 0:
		return "only the garbage collector still holds it"
	case o.Status.Message != "":
		return o.Status.Message
	}
	return "it changed while the release ran"
}

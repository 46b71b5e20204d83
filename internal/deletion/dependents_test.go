package deletion_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/test/fixture"
)

func TestOrdinaryDeletionCollectsLetsGoAndWritesNoRecord(t *testing.T) {
	d := newDeletion(theirs).operatedBy(runningOperator).with(labelled("a"), referenced("b"))
	if p := d.at(0); p.Acts() || p.Record {
		t.Errorf("before the operator has finished: %+v", p)
	}
	if p := d.change(fixture.Finalizers(ours)).at(time.Second); len(p.Deletes) != 2 || !p.FinalizerOff || p.Record {
		t.Errorf("after it: %+v", p)
	}
	d.Owner.Gone = true
	p := d.at(2 * time.Second)
	if p.Acts() || p.Record || !p.finishedWith(v1alpha1.Totals{Deleted: 2}) {
		t.Errorf("while a cache still has the dependents: %+v", p)
	}
}

func TestDeletionIsRecordedOnceItHasWaitedThirtySeconds(t *testing.T) {
	d := waiting(runningOperator)
	early := d.at(29 * time.Second)
	due := d.at(30 * time.Second)
	if early.Record || !early.Wake.Equal(start.Add(30*time.Second)) || !due.Record {
		t.Errorf("at 29s %+v\nat 30s %+v", early, due)
	}
}

func TestEachReasonToSpareADependentIsRecorded(t *testing.T) {
	const kept, left, pending = v1alpha1.OutcomeKept, v1alpha1.OutcomeLeft, v1alpha1.OutcomePending
	against := func(reason v1alpha1.Reason) func(*scenario, *deletion.Dependent) {
		return func(_ *scenario, d *deletion.Dependent) { d.Against = reason }
	}
	for reason, c := range map[v1alpha1.Reason]struct {
		arrange func(*scenario, *deletion.Dependent)
		want    v1alpha1.Outcome
	}{
		v1alpha1.ReasonKeepMark:       {against(v1alpha1.ReasonKeepMark), kept},
		v1alpha1.ReasonCopy:           {against(v1alpha1.ReasonCopy), kept},
		v1alpha1.ReasonDetached:       {against(v1alpha1.ReasonDetached), kept},
		v1alpha1.ReasonCreatorUnknown: {against(v1alpha1.ReasonCreatorUnknown), left},
		v1alpha1.ReasonSeveralOwners:  {against(v1alpha1.ReasonSeveralOwners), left},
		v1alpha1.ReasonOrphaned: {
			func(s *scenario, _ *deletion.Dependent) { s.Seen = v1alpha1.PropagationOrphan }, kept,
		},
		v1alpha1.ReasonOtherOwner: {
			func(_ *scenario, d *deletion.Dependent) { d.OtherOwner = "Memcached other" }, kept,
		},
		v1alpha1.ReasonNamesake:      {func(s *scenario, _ *deletion.Dependent) { s.Namesake = true }, kept},
		v1alpha1.ReasonNotOptedIn:    {func(_ *scenario, d *deletion.Dependent) { d.Mode = config.Audit }, left},
		v1alpha1.ReasonPaused:        {func(s *scenario, _ *deletion.Dependent) { s.change(pausedMark) }, left},
		v1alpha1.ReasonIntentUnknown: {func(s *scenario, _ *deletion.Dependent) { s.Seen = "" }, left},
		v1alpha1.ReasonLaterSettings: {
			func(_ *scenario, d *deletion.Dependent) { d.SettingsChangedSince = true }, left,
		},
		v1alpha1.ReasonLookupFailed: {func(_ *scenario, d *deletion.Dependent) { d.LookupFailed = true }, pending},
		v1alpha1.ReasonMaybeShared: {func(s *scenario, d *deletion.Dependent) {
			s.Siblings = true
			d.MaybeShared = true
		}, pending},
	} {
		t.Run(string(reason), func(t *testing.T) {
			d := newDeletion().with(labelled("conf"))
			d.Owner.Gone = true
			c.arrange(d, &d.Dependents[0])
			p := d.at(time.Hour)
			entry := entryOf(p.Status, d.Dependents[0].Meta)
			explained := entry.Outcome == c.want && entry.Reason == reason && entry.Message != ""
			if len(p.Deletes) > 0 || !explained || c.want != kept && !p.Record {
				t.Errorf("deletes %v, record %t, entry %+v; want %s", p.Deletes, p.Record, entry, c.want)
			}
		})
	}
}

func TestPropagationIsKnownOnlyFromEvidenceAndOrphanWins(t *testing.T) {
	const cascade, orphan = v1alpha1.PropagationCascade, v1alpha1.PropagationOrphan
	for name, c := range map[string]struct {
		arrange func(*scenario)
		want    v1alpha1.Propagation
	}{
		"nothing seen":        {func(*scenario) {}, ""},
		"an attached witness": {func(d *scenario) { d.Witness = witness() }, cascade},
		"a stripped witness":  {func(d *scenario) { d.Witness = witness(fixture.References()) }, orphan},
		"a restored witness":  {func(d *scenario) { d.Witness = witness(fixture.UID("restored")) }, ""},
		"the orphan finalizer": {
			func(d *scenario) { d.change(fixture.Finalizers("orphan")).Witness = witness() }, orphan,
		},
		"a move to another cluster": {func(d *scenario) {
			d.change(fixture.Annotation("clusterctl.cluster.x-k8s.io/delete-for-move", ""))
		}, orphan},
		"a recorded orphan": {func(d *scenario) {
			d.Seen = cascade
			d.Previous.Propagation = orphan
		}, orphan},
		"a cascade that may be outdated": {func(d *scenario) { d.Previous.Propagation = cascade }, ""},
		"a cascade that is final": {func(d *scenario) {
			d.Previous.Propagation = cascade
			d.Owner.Gone = true
		}, cascade},
		"its namespace's deletion": {func(d *scenario) { d.Namespace.Deleted = start.Add(-time.Second) }, ""},
		"its CRD's deletion":       {func(d *scenario) { d.Policy.Deleted = start.Add(-time.Second) }, ""},
	} {
		d := newDeletion()
		d.Seen = ""
		c.arrange(d)
		if d.Propagation() != c.want {
			t.Errorf("%s: got %q, want %q", name, d.Propagation(), c.want)
		}
	}
}

func TestUnknownIntentSparesOnlyWhatAnOrphanRequestCouldHaveCovered(t *testing.T) {
	late := labelled("late")
	late.LinkedAfterDeletion = true
	d := newDeletion().with(labelled("spared"), referenced("unstripped"), late)
	d.Seen = ""
	if got, want := fmt.Sprint(d.at(0).Deletes), "[ConfigMap shop/unstripped ConfigMap depot/late]"; got != want {
		t.Errorf("deletes %s, want %s", got, want)
	}
}

func TestOrphanRequestUnlinksAtOnceAndForGood(t *testing.T) {
	dependent := labelled("conf")
	p := newDeletion(theirs, "orphan").operatedBy(runningOperator).with(dependent).at(0)
	if len(p.Unlinks) != 1 || len(p.Deletes) > 0 {
		t.Fatalf("got %+v", p)
	}
	orphan := fixture.With(dependent.Meta, fixture.Edited(p.Unlinks[0].Edit))
	successor := link.Owners{{Meta: fixture.With(memcached, fixture.UID("reborn"))}}
	if link.Marked(orphan) || link.Decide(link.Input{Object: orphan, Policies: enforcing, Owners: successor}).Linked {
		t.Errorf("it is, or will again be, linked: %+v", *orphan)
	}
}

func TestPauseHoldsTheOwnerForAWhileAndOutlastsIt(t *testing.T) {
	d := newDeletion().change(pausedMark).with(labelled("conf"))
	if p := d.at(0); p.Acts() {
		t.Errorf("at first: %+v", p)
	}
	if p := d.at(time.Minute); !p.FinalizerOff || !p.Record || len(p.Deletes) > 0 {
		t.Errorf("at the timeout: %+v", p)
	}
	d.Owner.Gone = true
	if p := d.change(fixture.NoAnnotation(v1alpha1.PausedKey)).at(time.Hour); len(p.Deletes) > 0 {
		t.Error("collected although the record says paused")
	}

	d = newDeletion().with(labelled("conf"))
	d.Owner.Gone = true
	d.Witness = witness(pausedMark)
	if p := d.at(0); len(p.Deletes) > 0 {
		t.Error("collected although the witness says paused")
	}
}

func TestDependentThatCannotBeDeletedIsRecordedAndRetriedWithoutItsOwner(t *testing.T) {
	d := newDeletion().with(labelled("conf"))
	refused := bypass.Outcome{Err: errors.New("denied"), Refused: true}
	if p := d.attempt(0, refused); p.FinalizerOff {
		t.Error("let go without waiting")
	}
	p := d.attempt(time.Minute, refused)
	if !p.FinalizerOff || !p.Record || p.Status.Dependents[0].Reason != v1alpha1.ReasonDeleteFailed {
		t.Errorf("at the timeout: %+v", p)
	}
	d.Owner.Gone = true
	if p := d.attempt(time.Hour, refused); p.Status.Phase != v1alpha1.PhaseRetrying || p.Wake.IsZero() {
		t.Errorf("afterwards: %+v", p)
	}
	if p := d.at(2 * time.Hour); !p.finishedWith(v1alpha1.Totals{Deleted: 1}) {
		t.Errorf("at last: %+v", p)
	}
}

func TestDependentThatIsCreatedAgainIsLeftToTheSweep(t *testing.T) {
	d := newDeletion().with(referenced("conf"))
	d.at(0)
	d.with(referenced("conf", fixture.UID("again"), fixture.Created(start.Add(time.Second))))
	for range 2 {
		if p := d.at(2 * time.Second); len(p.Deletes) > 0 || !p.FinalizerOff {
			t.Errorf("while the owner exists: %+v", p)
		}
	}
	d.Owner.Gone = true
	if p := d.at(3 * time.Second); len(p.Deletes) != 1 {
		t.Errorf("afterwards: %+v", p)
	}
}

func TestOwnerInANamespaceThatWasForcedAwayIsOnlyReported(t *testing.T) {
	d := waiting(goneOperator).with(labelled("conf"))
	d.Namespace.Gone = true
	p := d.at(year)
	if p.Acts() || !p.Record || p.Status.Blocker == nil || p.Status.Blocker.Reason != v1alpha1.BlockedNamespaceGone {
		t.Errorf("got %+v", p)
	}
}

func TestAuditOnlyRecordsWhatWouldBeDeleted(t *testing.T) {
	p := newDeletion().set("mode=audit").with(labelled("conf")).at(0)
	if len(p.Deletes)+len(p.Unlinks) > 0 || !p.Record || p.Status.Dependents[0].Outcome != v1alpha1.OutcomeWouldDelete {
		t.Errorf("got %+v", p)
	}
}

func TestOrphanThatWasNeverLinkedIsMarkedSoThatNoOtherOwnerTakesIt(t *testing.T) {
	stripped := referenced("cache-2-conf", fixture.References())
	for _, doubt := range []v1alpha1.Reason{"", v1alpha1.ReasonSeveralOwners} {
		stripped.Ownership = link.Ownership{Evidence: v1alpha1.EvidenceRule, Against: doubt}
		d := newDeletion().with(stripped)
		for _, d.Seen = range []v1alpha1.Propagation{"", v1alpha1.PropagationOrphan} {
			p := d.at(0)
			if len(p.Unlinks) != 1 {
				t.Fatalf("doubt %q, propagation %q: got %+v", doubt, d.Seen, p)
			}
			after := fixture.With(stripped.Meta, fixture.Edited(p.Unlinks[0].Edit))
			if after.Annotations[v1alpha1.UnlinkedKey] != "detached" {
				t.Errorf("doubt %q, propagation %q: got %+v", doubt, d.Seen, p)
			}
		}
	}
}

func TestWhateverOutlastsTheTimeoutIsRecordedBeforeSextonLetsGo(t *testing.T) {
	many := make([]deletion.Dependent, 2000)
	for i := range many {
		many[i] = referenced(fmt.Sprint("conf-", i))
	}
	for name, c := range map[string]struct {
		dependents []deletion.Dependent
		result     bypass.Outcome
	}{
		"too many":       {many, bypass.Outcome{}},
		"always changed": {many[:1], bypass.Outcome{Err: errors.New("conflict"), Refused: true, Stale: true}},
	} {
		d := newDeletion().with(c.dependents...)
		d.attempt(0, c.result)
		if p := d.attempt(time.Minute, c.result); !p.FinalizerOff || !p.Record {
			t.Errorf("%s: lets go %t, record %t", name, p.FinalizerOff, p.Record)
		}
	}
}

func TestPausedOwnerIsHeldUntilItsLinksHaveBeenTakenBack(t *testing.T) {
	d := newDeletion().change(pausedMark).with(labelled("conf"))
	conflict := bypass.Outcome{Err: errors.New("conflict"), Refused: true, Stale: true}
	d.at(0)
	if p := d.attempt(45*time.Second, conflict); len(p.Unlinks) != 1 || p.FinalizerOff {
		t.Errorf("after a write that failed: %+v", p)
	}
	d.NotSynced = []string{"secrets"}
	d.WatchingSince = start.Add(time.Hour)
	if p := d.at(time.Hour); p.FinalizerOff || p.Wake.IsZero() {
		t.Errorf("before a new process has listed the dependents: %+v", p)
	}
	if p := d.at(time.Hour + time.Minute); !p.FinalizerOff {
		t.Errorf("once that has taken too long: %+v", p)
	}
}

func TestDependentThatAnotherOwnerHoldsByLabelLosesSextonsReference(t *testing.T) {
	shared := labelled("conf")
	shared.Referenced = true
	shared.OtherOwner = "Region north"
	if p := newDeletion().with(shared).at(0); len(p.Unlinks) != 1 || len(p.Deletes) > 0 {
		t.Errorf("got %+v", p)
	}
}

func TestWitnessVouchesOnlyForLinkedDependents(t *testing.T) {
	unlinked := referenced("named", fixture.References())
	unlinked.Ownership = link.Ownership{Evidence: v1alpha1.EvidenceAnnotation}
	d := newDeletion().with(labelled("linked"), unlinked)
	d.Seen = ""
	d.Witness = witness()
	if got, want := fmt.Sprint(d.at(0).Deletes), "[ConfigMap depot/linked]"; got != want {
		t.Errorf("deletes %s, want %s", got, want)
	}
}

func TestWhatAFinishedDeletionSparedStaysSpared(t *testing.T) {
	outside := labelled("outside")
	later := referenced("later", fixture.References())
	outside.Mode = config.Off
	later.Ownership = link.Ownership{Evidence: v1alpha1.EvidenceRule, SettingsChangedSince: true}
	d := newDeletion().with(outside)
	d.Owner.Gone = true
	finished := d.at(0).Status

	outside.Mode = config.Enforce
	d.NotSynced = []string{"persistentvolumeclaims"}
	if p := d.with(outside, later).at(time.Minute); p.Acts() || deletion.Outdated(finished, p.Status, d.Policy) {
		t.Errorf("%+v\nbecame %+v", finished, p)
	}
}

// An owner without Sexton's finalizer may go at any moment, and its witness then says whether it was paused.
func TestWitnessFollowsThePauseOfATerminatingOwner(t *testing.T) {
	// A foreground deletion and that of the namespace delete the witness, which its finalizer keeps.
	deleted := fixture.Deleted(start)
	for name, c := range map[string]struct {
		owner, witness []fixture.Change
		resealed       bool
	}{
		"a new pause":                         {[]fixture.Change{pausedMark}, nil, true},
		"a new pause, and a deleted witness":  {[]fixture.Change{pausedMark}, []fixture.Change{deleted}, true},
		"a pause that has ended":              {nil, []fixture.Change{pausedMark}, true},
		"its end, and a deleted witness":      {nil, []fixture.Change{pausedMark, deleted}, true},
		"a pause that the witness has copied": {[]fixture.Change{pausedMark}, []fixture.Change{pausedMark}, false},
		"no pause":                            {nil, nil, false},
	} {
		d := newDeletion(theirs).change(c.owner...).with(labelled("conf"))
		d.Witness = witness(c.witness...)
		plan := deletion.Decide(&d.Snapshot, start)
		seals := deletion.All[deletion.SealWitness](plan.Writes())
		if (len(seals) > 0) != c.resealed {
			t.Errorf("%s: got %+v", name, seals)
		}
	}
}

func TestWitnessGoesSoonAfterItsOwnerEvenIfADependentStays(t *testing.T) {
	d := newDeletion().with(labelled("conf", fixture.Deleted(start), fixture.Finalizers("backup.example.org/hold")))
	d.Owner.Gone = true
	d.Witness = witness()
	first := d.at(0)
	later := d.at(time.Minute)
	if first.WitnessDeleted || first.Wake.IsZero() || !later.WitnessDeleted || !later.Record {
		t.Errorf("at first %+v\nlater %+v", first, later)
	}
}

func TestPauseThatOnlyAnAuditSawSparesNothingOnceItHasEnded(t *testing.T) {
	d := waiting(goneOperator).with(referenced("config"))
	unpaused := d.Owner.Meta
	d.change(pausedMark).set("mode=audit").at(time.Minute)
	d.Owner.Meta = unpaused
	d.set().at(2 * time.Minute)
	d.at(time.Hour)

	d.change(fixture.Finalizers()).Owner.Gone = true

	if p := d.at(time.Hour + time.Second); len(p.Deletes) != 1 {
		t.Errorf("got %+v", p.Status.Dependents)
	}
}

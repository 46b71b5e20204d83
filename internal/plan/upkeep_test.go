package plan_test

import (
	"slices"
	"testing"
	"time"

	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/test/fixture"
)

func living(setting string, changes ...fixture.Change) plan.Living {
	p := fixture.Policies(setting).Kind(fixture.Memcached.GroupKind())
	return plan.Living{Owner: fixture.With(cache, changes...), Policy: p, Mode: p.Mode}
}

func TestLivingOwnerHasTheFinalizerExactlyWhileSextonEnforces(t *testing.T) {
	for setting, want := range map[string]struct{ added, retained bool }{
		"mode=enforce": {true, true}, "workers=many": {false, true}, "mode=audit": {}, "mode=off": {}, "inject-finalizer=false": {},
	} {
		for held, before := range map[bool][]string{false: {theirs}, true: {theirs, ours}} {
			l := living(setting, fixture.Finalizers(before...))
			after := []string{theirs}
			if want.added || held && want.retained {
				after = append(after, ours)
			}
			got := before
			if steps := plan.KeepFinalizer(l, plan.DeadWebhooks{}, start); len(plan.All[plan.Hold](steps)) > 0 {
				got = *link.Take(l.Owner).Finalizers
			} else if len(plan.All[plan.LetGo](steps)) > 0 {
				got = *link.LetGo(l.Owner).Finalizers
			}
			if !slices.Equal(got, after) {
				t.Errorf("%s: %q became %q", setting, before, got)
			}
		}
	}
}

func TestLivingOwnerHasASoundWitnessExactlyWhileItHasLabelLinks(t *testing.T) {
	for name, c := range map[string]struct {
		arrange    func(*plan.Living)
		drop, seal bool
	}{
		"all is well":            {func(*plan.Living) {}, false, false},
		"none yet":               {func(l *plan.Living) { l.Witness = plan.Witness{} }, false, true},
		"none needed":            {func(l *plan.Living) { l.Witness, l.LabelLinked = plan.Witness{}, false }, false, false},
		"no longer needed":       {func(l *plan.Living) { l.LabelLinked = false }, true, false},
		"perhaps still needed":   {func(l *plan.Living) { l.LabelLinked, l.Unread = false, true }, false, false},
		"restored from a backup": {func(l *plan.Living) { l.Witness = witness(fixture.UID("restored")) }, false, true},
		"stripped by somebody":   {func(l *plan.Living) { l.Witness = witness(fixture.References()) }, true, true},
		"deleted by somebody":    {func(l *plan.Living) { l.Witness = witness(fixture.Deleted(start)) }, true, true},
		"a pause to copy":        {func(l *plan.Living) { l.Owner = fixture.With(l.Owner, pausedMark) }, false, true},
		"its namespace is going": {func(l *plan.Living) { l.Witness, l.Namespace.Deleted = witness(fixture.Deleted(start)), start }, false, false},
		"the opt-in has ended":   {func(l *plan.Living) { l.Mode = living("mode=audit").Mode }, true, false},
	} {
		l := living("mode=enforce")
		l.Witness, l.LabelLinked = witness(), true
		c.arrange(&l)
		if got := plan.KeepWitness(l); (len(plan.All[plan.DropWitness](got)) > 0) != c.drop || (len(plan.All[plan.SealWitness](got)) > 0) != c.seal {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestWitnessGoesSoonAfterItsOwnerEvenIfADependentStays(t *testing.T) {
	d := newDeletion().with(labelled("conf", fixture.Deleted(start), fixture.Finalizers("backup.example.org/hold")))
	d.Owner.Gone, d.Witness = true, witness()
	if first, later := d.at(0), d.at(time.Minute); first.DropWitness || first.Wake.IsZero() || !later.DropWitness || !later.Record {
		t.Errorf("at first %+v\nlater %+v", first, later)
	}
}

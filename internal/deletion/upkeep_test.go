package deletion_test

import (
	"slices"
	"testing"
	"time"

	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/test/fixture"
)

func living(setting string, changes ...fixture.Change) link.LivingOwner {
	p := fixture.Policies(setting).Kind(fixture.Memcached.GroupKind())
	return link.LivingOwner{Owner: fixture.With(cache, changes...), Policy: p, Mode: p.Mode}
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
			if steps := deletion.KeepFinalizer(l, bypass.DeadWebhooks{}, start); len(deletion.All[deletion.Hold](steps)) > 0 {
				got = *link.AddFinalizer(l.Owner).Finalizers
			} else if len(deletion.All[deletion.RemoveFinalizer](steps)) > 0 {
				got = *link.RemoveFinalizer(l.Owner).Finalizers
			}
			if !slices.Equal(got, after) {
				t.Errorf("%s: %q became %q", setting, before, got)
			}
		}
	}
}

func TestLivingOwnerHasASoundWitnessExactlyWhileItHasLabelLinks(t *testing.T) {
	for name, c := range map[string]struct {
		arrange    func(*link.LivingOwner)
		drop, seal bool
	}{
		"all is well":            {func(*link.LivingOwner) {}, false, false},
		"none yet":               {func(l *link.LivingOwner) { l.Witness = link.Witness{} }, false, true},
		"none needed":            {func(l *link.LivingOwner) { l.Witness, l.LabelLinked = link.Witness{}, false }, false, false},
		"no longer needed":       {func(l *link.LivingOwner) { l.LabelLinked = false }, true, false},
		"perhaps still needed":   {func(l *link.LivingOwner) { l.LabelLinked, l.NotSynced = false, true }, false, false},
		"restored from a backup": {func(l *link.LivingOwner) { l.Witness = witness(fixture.UID("restored")) }, false, true},
		"stripped by somebody":   {func(l *link.LivingOwner) { l.Witness = witness(fixture.References()) }, true, true},
		"deleted by somebody":    {func(l *link.LivingOwner) { l.Witness = witness(fixture.Deleted(start)) }, true, true},
		"a pause to copy":        {func(l *link.LivingOwner) { l.Owner = fixture.With(l.Owner, pausedMark) }, false, true},
		"its namespace is going": {func(l *link.LivingOwner) { l.Witness, l.Namespace.Deleted = witness(fixture.Deleted(start)), start }, false, false},
		"the opt-in has ended":   {func(l *link.LivingOwner) { l.Mode = living("mode=audit").Mode }, true, false},
	} {
		l := living("mode=enforce")
		l.Witness, l.LabelLinked = witness(), true
		c.arrange(&l)
		if got := deletion.KeepWitness(l); (len(deletion.All[deletion.DeleteWitness](got)) > 0) != c.drop || (len(deletion.All[deletion.SealWitness](got)) > 0) != c.seal {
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

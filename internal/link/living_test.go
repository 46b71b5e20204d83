package link_test

import (
	"slices"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/test/fixture"
)

func livingOwner(setting string, changes ...fixture.Change) link.LivingOwner {
	p := fixture.Policies(setting).Kind(fixture.Memcached.GroupKind())
	return link.LivingOwner{Owner: fixture.Object(fixture.Memcached, "shop/cache", changes...), Policy: p, Mode: p.Mode}
}

func TestLivingOwnerHasTheFinalizerExactlyWhileSextonEnforces(t *testing.T) {
	const operators = "cache.example.com/cleanup"
	for setting, want := range map[string]struct{ without, with link.FinalizerChange }{
		"mode=enforce":           {link.FinalizerIsMissing, link.FinalizerStays},
		"workers=many":           {link.FinalizerStays, link.FinalizerStays},
		"mode=audit":             {link.FinalizerStays, link.FinalizerIsUnwanted},
		"mode=off":               {link.FinalizerStays, link.FinalizerIsUnwanted},
		"inject-finalizer=false": {link.FinalizerStays, link.FinalizerIsUnwanted},
	} {
		without := livingOwner(setting, fixture.Finalizers(operators))
		with := livingOwner(setting, fixture.Finalizers(operators, v1alpha1.Finalizer))
		if got := without.FinalizerChange(); got != want.without {
			t.Errorf("%s, without the finalizer: got %d, want %d", setting, got, want.without)
		}
		if got := with.FinalizerChange(); got != want.with {
			t.Errorf("%s, with the finalizer: got %d, want %d", setting, got, want.with)
		}
	}
}

func TestSextonsFinalizerComesLastAndGoesAlone(t *testing.T) {
	without := livingOwner("mode=enforce", fixture.Finalizers("cache.example.com/cleanup")).Owner
	with := fixture.With(without, fixture.Edited(link.AddFinalizer(without)))
	if !slices.Equal(with.Finalizers, []string{"cache.example.com/cleanup", v1alpha1.Finalizer}) {
		t.Errorf("added: %q", with.Finalizers)
	}
	if got := *link.RemoveFinalizer(with).Finalizers; !slices.Equal(got, without.Finalizers) {
		t.Errorf("removed: %q", got)
	}
}

func TestLivingOwnerHasASoundWitnessExactlyWhileItHasLabelLinks(t *testing.T) {
	type change = func(*link.LivingOwner)
	witness := func(c fixture.Change) change {
		return func(l *link.LivingOwner) { l.Witness.Meta = fixture.With(l.Witness.Meta, c) }
	}
	noWitness := func(l *link.LivingOwner) { l.Witness = link.Witness{} }
	noLinks := func(l *link.LivingOwner) { l.LabelLinked = false }
	notSynced := func(l *link.LivingOwner) { l.NotSynced = true }
	namespaceDeleted := func(l *link.LivingOwner) { l.Namespace.Deleted = fixture.Now }
	audited := func(l *link.LivingOwner) { l.Mode = config.Audit }
	paused := func(l *link.LivingOwner) {
		l.Owner = fixture.With(l.Owner, fixture.Annotation(v1alpha1.PausedKey, "true"))
	}
	witnessDeleted := witness(fixture.Deleted(fixture.Now))

	for name, c := range map[string]struct {
		changes        []change
		deletes, seals bool
	}{
		"all is well":            {nil, false, false},
		"none yet":               {[]change{noWitness}, false, true},
		"none needed":            {[]change{noWitness, noLinks}, false, false},
		"no longer needed":       {[]change{noLinks}, true, false},
		"perhaps still needed":   {[]change{noLinks, notSynced}, false, false},
		"restored from a backup": {[]change{witness(fixture.UID("restored"))}, false, true},
		"stripped by somebody":   {[]change{witness(fixture.References())}, true, true},
		"deleted by somebody":    {[]change{witnessDeleted}, true, true},
		"a pause to copy":        {[]change{paused}, false, true},
		"its namespace is going": {[]change{witnessDeleted, namespaceDeleted}, false, false},
		"the opt-in has ended":   {[]change{audited}, true, false},
	} {
		l := livingOwner("mode=enforce")
		l.LabelLinked = true
		l.Witness.Meta = fixture.Object(fixture.Lease, "shop/witness", fixture.UID("w"),
			fixture.Annotation(v1alpha1.WitnessSealKey, "w"), fixture.References(l.Owner.AsOwner()))
		for _, change := range c.changes {
			change(&l)
		}
		if got := l.WitnessChange(); (got.Delete != nil) != c.deletes || (got.Seal != nil) != c.seals {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

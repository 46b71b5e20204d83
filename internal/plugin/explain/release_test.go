package explain

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/fixture"
)

func TestConsentCoversOnlyWhatThePlanListed(t *testing.T) {
	const operators, theirs = "cache.example.com/cleanup", "backup.example.com/upload"
	now := time.Now()
	memcacheds := &object.Resource{Group: "cache.example.com", Version: "v1", Plural: "memcacheds", Kind: "Memcached", Namespaced: true}
	policies := config.NewSet(config.Options{}, []*config.Definition{{CatalogEntry: config.CatalogEntry{Resource: memcacheds}}}, nil)
	owner := &object.Meta{Resource: memcacheds, Name: "cache", UID: "cache", Deleted: now, Finalizers: []string{operators}}
	child := func(name string) *object.Meta {
		return &object.Meta{Resource: &object.Resource{Kind: "ConfigMap"}, Name: name, UID: types.UID(name), Finalizers: []string{operators, theirs}}
	}
	own, shared, late := child("own"), child("shared"), child("late")
	snapshot := &deletion.Snapshot{Owner: link.Owner{Meta: owner}, Policy: policies.All()[0], Mode: config.Enforce, Dependents: []deletion.Dependent{
		{Meta: own, Ownership: link.Ownership{Referenced: true}, Mode: config.Enforce},
		{Meta: shared, Ownership: link.Ownership{Referenced: true}, Mode: config.Enforce, OtherOwner: "Memcached other"},
	}}

	_, consent := ReleasePlan(&Family{
		Background: Background{Policies: policies}, Subject: owner, Members: []*object.Meta{owner},
		Forecasts: map[types.UID]*deletion.Forecast{owner.UID: new(deletion.NewForecast(snapshot, now))},
	})

	releasing := func(m *object.Meta, name string) []deletion.Write {
		return []deletion.Write{deletion.Release{On: deletion.On{Object: m}, Finalizer: name}}
	}
	deleting := func(objects ...*object.Meta) (steps []deletion.Write) {
		for _, m := range objects {
			steps = append(steps, deletion.Delete{On: deletion.On{Object: m}})
		}
		return steps
	}
	for name, c := range map[string]struct {
		step    []deletion.Write
		covered bool
	}{
		"the owner's finalizer":              {releasing(owner, operators), true},
		"the same on its dependent":          {releasing(own, operators), true},
		"that dependent":                     {deleting(own), true},
		"a third party's finalizer":          {releasing(own, theirs), false},
		"the finalizer of one that was kept": {releasing(shared, operators), false},
		"one whose other owner has gone":     {deleting(own, shared), false},
		"one that came after the plan":       {deleting(late), false},
	} {
		if err := consent.Covers(c.step); (err == nil) != c.covered {
			t.Errorf("%s: want covered to be %t, got %v", name, c.covered, err)
		}
	}
}

// drawSnapshot is a deletion whose dependents each have, or lack, a reason to stay.
func drawSnapshot(t *rapid.T) *deletion.Snapshot {
	const operators, protected = "cache.example.com/cleanup", "cephcluster.ceph.rook.io"
	p := fixture.Policies(fixture.OneOf(t, "setting", "mode=enforce", "mode=enforce", "release-finalizers=false")).Kind(fixture.Memcached.GroupKind())
	owner := fixture.Object(fixture.Memcached, "shop/cache", fixture.Deleted(fixture.Now),
		fixture.Finalizers(fixture.OneOf(t, "finalizers", []string{operators}, []string{operators, protected}, []string{v1alpha1.Finalizer})...))
	if fixture.Sometimes(t, "paused") {
		owner = fixture.With(owner, fixture.Annotation(v1alpha1.PausedKey, "true"))
	}
	s := &deletion.Snapshot{
		Owner: link.Owner{Meta: owner}, Policy: p, Mode: config.Enforce, Forced: true, Allowance: 100,
		Seen: fixture.OneOf(t, "seen", v1alpha1.PropagationCascade, v1alpha1.PropagationOrphan, ""),
	}
	for i := range rapid.IntRange(0, 5).Draw(t, "dependents") {
		s.Dependents = append(s.Dependents, deletion.Dependent{
			Meta:       fixture.Object(fixture.ConfigMap, fmt.Sprint("shop/conf-", i)),
			Ownership:  link.Ownership{LinkedAfterDeletion: fixture.Sometimes(t, "late"), Against: fixture.OneOf(t, "against", "", "", v1alpha1.ReasonKeepMark, v1alpha1.ReasonCreatorUnknown)},
			Mode:       fixture.OneOf(t, "namespace", config.Enforce, config.Enforce, config.Off),
			OtherOwner: fixture.OneOf(t, "other owner", "", "", "Memcached other"),
		})
	}
	return s
}

// listed names the finalizers or the objects in one section of a report.
func listed(r *report.Report, section report.Reason) (names []string) {
	for _, heading := range r.Findings {
		for _, f := range heading.Details {
			for _, o := range f.Objects {
				if heading.Reason == section && section == report.Collected {
					names = append(names, o.Name)
				}
			}
			for _, detail := range f.Details {
				if heading.Reason == section && detail.Finalizer != "" && detail.Finalizer != v1alpha1.Finalizer {
					names = append(names, detail.Finalizer)
				}
			}
		}
	}
	return slices.Sorted(slices.Values(names))
}

func TestPluginShowsWhatThePlannerThenDoes(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		s := drawSnapshot(t)
		family := &Family{
			Background: Background{Sexton: Present, Policies: fixture.Policies(), Now: fixture.Now}, Subject: s.Owner.Meta, Members: []*object.Meta{s.Owner.Meta},
			Forecasts: map[types.UID]*deletion.Forecast{s.Owner.UID: new(deletion.NewForecast(s, fixture.Now))},
		}
		shown, consent := ReleasePlan(family)
		preview := Preview(family)

		var released, deleted []string
		for range 3 {
			next := deletion.Decide(s, fixture.Now)
			if err := consent.Covers(next.Writes()); err != nil {
				t.Fatal(err)
			}
			for _, d := range deletion.All[deletion.Delete](next.Writes()) {
				deleted = append(deleted, d.Object.Name)
			}
			s.Previous = next.WithResults(s, fixture.Apply(next.Writes(), func(deletion.Write) deletion.Result { return deletion.Result{} }), fixture.Now).Status
			for _, r := range deletion.All[deletion.Release](next.Writes()) {
				released, s.Owner.Meta = append(released, r.Finalizer), fixture.With(r.Object, fixture.Finalizers(r.Object.FinalizersWithout(r.Finalizer)...))
			}
		}

		if !slices.Equal(released, listed(shown, report.Released)) || !slices.Equal(deleted, listed(shown, report.Collected)) ||
			!slices.Equal(deleted, listed(preview, report.Collected)) {
			t.Fatalf("released %q and deleted %q, after showing\n%+v\nand\n%+v", released, deleted, shown.Findings, preview.Findings)
		}
	})
}

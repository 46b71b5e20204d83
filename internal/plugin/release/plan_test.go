package release

import (
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/preview"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/fixture"
)

const operators = "cache.example.com/cleanup"

// inputOf is the deletion of a snapshot's owner, and of nothing else.
func inputOf(s *deletion.Snapshot) *preview.Input {
	return &preview.Input{
		ClusterState: cli.ClusterState{Sexton: cli.Present, Policies: fixture.Policies(), Now: fixture.Now},
		Subject:      s.Owner.Meta,
		Members:      []*object.Meta{s.Owner.Meta},
		Forecasts:    map[types.UID]*deletion.Forecast{s.Owner.UID: new(deletion.NewForecast(s, fixture.Now))},
	}
}

func TestConsentCoversOnlyWhatThePlanListed(t *testing.T) {
	const theirs = "backup.example.com/upload"
	owner := fixture.Object(fixture.Memcached, "shop/cache",
		fixture.Deleted(fixture.Now), fixture.Finalizers(operators))
	child := func(name string) *object.Meta {
		return fixture.Object(fixture.ConfigMap, "shop/"+name, fixture.Finalizers(operators, theirs))
	}
	own, shared, late := child("own"), child("shared"), child("late")
	referenced := link.Ownership{Referenced: true}

	_, agreed := newPlan(inputOf(&deletion.Snapshot{
		Owner:  link.Owner{Meta: owner},
		Policy: fixture.Policies().Kind(fixture.Memcached.GroupKind()),
		Mode:   config.Enforce,
		Dependents: []deletion.Dependent{
			{Meta: own, Ownership: referenced, Mode: config.Enforce},
			{Meta: shared, Ownership: referenced, Mode: config.Enforce, OtherOwner: "Memcached other"},
		},
	}))

	releasing := func(m *object.Meta, name string) []deletion.Write {
		return []deletion.Write{deletion.Release{On: deletion.On{Object: m}, Finalizer: name}}
	}
	deleting := func(objects ...*object.Meta) (writes []deletion.Write) {
		for _, m := range objects {
			writes = append(writes, deletion.Delete{On: deletion.On{Object: m}})
		}
		return writes
	}
	for name, c := range map[string]struct {
		writes  []deletion.Write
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
		if err := agreed.covers(c.writes); (err == nil) != c.covered {
			t.Errorf("%s: want covered to be %t, got %v", name, c.covered, err)
		}
	}
}

// drawSnapshot is a deletion whose dependents each have, or lack, a reason to stay.
func drawSnapshot(t *rapid.T) *deletion.Snapshot {
	const protected = "cephcluster.ceph.rook.io"
	setting := fixture.OneOf(t, "setting", "mode=enforce", "mode=enforce", "release-finalizers=false")
	finalizers := fixture.OneOf(t, "finalizers",
		[]string{operators}, []string{operators, protected}, []string{v1alpha1.Finalizer})
	owner := fixture.Object(fixture.Memcached, "shop/cache",
		fixture.Deleted(fixture.Now), fixture.Finalizers(finalizers...))
	if fixture.Sometimes(t, "paused") {
		owner = fixture.With(owner, fixture.Annotation(v1alpha1.PausedKey, "true"))
	}
	s := &deletion.Snapshot{
		Owner:     link.Owner{Meta: owner},
		Policy:    fixture.Policies(setting).Kind(fixture.Memcached.GroupKind()),
		Mode:      config.Enforce,
		Forced:    true,
		Allowance: 100,
		Seen:      fixture.OneOf(t, "seen", v1alpha1.PropagationCascade, v1alpha1.PropagationOrphan, ""),
	}
	for i := range rapid.IntRange(0, 5).Draw(t, "dependents") {
		against := fixture.OneOf(t, "against", "", "", v1alpha1.ReasonKeepMark, v1alpha1.ReasonCreatorUnknown)
		s.Dependents = append(s.Dependents, deletion.Dependent{
			Meta:       fixture.Object(fixture.ConfigMap, fmt.Sprint("shop/conf-", i)),
			Ownership:  link.Ownership{LinkedAfterDeletion: fixture.Sometimes(t, "late"), Against: against},
			Mode:       fixture.OneOf(t, "namespace", config.Enforce, config.Enforce, config.Off),
			OtherOwner: fixture.OneOf(t, "other owner", "", "", "Memcached other"),
		})
	}
	return s
}

func sectionOf(r *report.Report, reason report.Reason) []report.Finding {
	for _, heading := range r.Findings {
		if heading.Reason == reason {
			return heading.Details
		}
	}
	return nil
}

// shownAsDeleted names the objects that a report says will be deleted.
func shownAsDeleted(r *report.Report) (names []string) {
	for _, f := range sectionOf(r, report.Collected) {
		for _, o := range f.Objects {
			names = append(names, o.Name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

// shownAsReleased names the operators' finalizers that a plan says will be released.
func shownAsReleased(plan *report.Report) (names []string) {
	for _, f := range sectionOf(plan, report.Released) {
		for _, detail := range f.Details {
			if detail.Finalizer != "" && detail.Finalizer != v1alpha1.Finalizer {
				names = append(names, detail.Finalizer)
			}
		}
	}
	return slices.Sorted(slices.Values(names))
}

// succeeded gives the results of writes that all go through.
func succeeded(writes []deletion.Write) (results []deletion.Result) {
	for _, write := range writes {
		result := deletion.Result{Write: write}
		if stores, ok := write.(deletion.StoreRecord); ok {
			result.Stored = stores.Cleanup
		}
		results = append(results, result)
	}
	return results
}

func TestPlanAndPreviewShowWhatTheControllersCodeThenDoes(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		s := drawSnapshot(t)
		in := inputOf(s)
		plan, agreed := newPlan(in)
		previewed := preview.Explain(in)

		var released, deleted []string
		for range 3 {
			next := deletion.Decide(s, fixture.Now)
			if err := agreed.covers(next.Writes()); err != nil {
				t.Fatal(err)
			}
			for _, d := range deletion.All[deletion.Delete](next.Writes()) {
				deleted = append(deleted, d.Object.Name)
			}
			s.Previous = next.WithResults(s, succeeded(next.Writes()), fixture.Now).Status
			for _, r := range deletion.All[deletion.Release](next.Writes()) {
				released = append(released, r.Finalizer)
				s.Owner.Meta = fixture.With(r.Object, fixture.Finalizers(r.Object.FinalizersWithout(r.Finalizer)...))
			}
		}

		if !slices.Equal(released, shownAsReleased(plan)) || !slices.Equal(deleted, shownAsDeleted(plan)) {
			t.Fatalf("released %q and deleted %q, after the plan\n%+v", released, deleted, plan.Findings)
		}
		if !slices.Equal(deleted, shownAsDeleted(previewed)) {
			t.Fatalf("deleted %q, after the preview\n%+v", deleted, previewed.Findings)
		}
	})
}

package report

import (
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/fixture"
)

func stuck(kind, name, cause string, details ...Finding) Finding {
	ref := v1alpha1.ObjectReference{Kind: kind, Name: name, UID: types.UID(kind + name)}
	f := AboutReference(ref, Terminating, "", details...)
	f.Cause = cause
	return f
}

func TestQuotesDoNotKeepLikeObjectsApart(t *testing.T) {
	var findings []Finding
	for i := range 30 {
		name := fmt.Sprint("cache-", i)
		quote := Factf(Condition, "%s fails", name)
		findings = append(findings, stuck("Memcached", name, "", Factf(Finalizer, "f"), quote))
	}

	merged := Merge(findings)

	if len(merged) != 1 || len(merged[0].Objects) != 30 || len(merged[0].Details) != 1+mostQuotes {
		t.Fatalf("want one finding, with a few quotes: %+v", merged)
	}
	for _, quote := range merged[0].Details[1:] {
		if len(quote.Objects) != 1 || quote.Message != quote.Objects[0].Name+" fails" {
			t.Errorf("a quote does not name the object that it is about: %+v", quote)
		}
	}
}

func TestMergingAndGroupingLoseNoObject(t *testing.T) {
	var uidsIn func([]Finding) []types.UID
	uidsIn = func(findings []Finding) (uids []types.UID) {
		for _, f := range findings {
			for _, o := range f.Objects {
				uids = append(uids, o.UID)
			}
			uids = append(uids, uidsIn(f.Details)...)
		}
		slices.Sort(uids)
		return uids
	}
	fixture.Check(t, func(t *rapid.T) {
		pick := func(words ...string) string { return rapid.SampledFrom(words).Draw(t, "word") }
		var findings []Finding
		for i := range rapid.IntRange(0, 12).Draw(t, "objects") {
			name := fmt.Sprint(i)
			details := []Finding{Factf(Operator, "state"), stuck(pick("Pod", "Secret"), "of-"+name, "")}
			findings = append(findings, stuck(pick("A", "B"), name, pick("", "gone", "down"), details...))
		}
		want := uidsIn(findings)

		if got := uidsIn(GroupByCause(Merge(findings))); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		if after := uidsIn(findings); !slices.Equal(after, want) {
			t.Fatalf("the argument has changed to %v", after)
		}
	})
}

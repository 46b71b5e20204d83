package deletion_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/test/fixture"
)

const guarded = "cephcluster.ceph.rook.io"

// checkHistories plays random deletions, and calls holds with each plan before its writes are tried.
func checkHistories(t *testing.T, holds func(*rapid.T, *scenario, deletion.Plan, time.Time)) {
	fixture.Check(t, func(t *rapid.T) {
		d := drawDeletion(t)
		d.Forced = fixture.Sometimes(t, "forced")
		var elapsed time.Duration
		for range 8 {
			drawEvent(t, d)
			elapsed += fixture.OneOf(t, "wait", time.Second, time.Minute, 2*time.Hour)
			holds(t, d, deletion.Decide(&d.Snapshot, start.Add(elapsed)), start.Add(elapsed))
			result := fixture.OneOf(t, "result", bypass.Outcome{}, bypass.Outcome{Err: errors.New("lost")}, denied)
			for _, r := range d.attempt(elapsed, result).Releases {
				if r.Object.UID == memcached.UID && !result.Refused {
					d.change(fixture.Finalizers(d.Owner.FinalizersWithout(r.Finalizer)...))
				}
			}
		}
	})
}

var denied = bypass.Outcome{Err: errors.New("denied"), Refused: true}

func drawDeletion(t *rapid.T) *scenario {
	finalizers := [][]string{nil, {theirs}, {guarded, theirs}, {theirs, "foregroundDeletion"}, {"orphan"}}
	d := newDeletion(fixture.OneOf(t, "finalizers", finalizers...)...)
	const cascade, orphan = v1alpha1.PropagationCascade, v1alpha1.PropagationOrphan
	d.Seen = fixture.OneOf(t, "seen", cascade, cascade, orphan, "")
	for i := range rapid.IntRange(1, 3).Draw(t, "dependents") {
		d.Dependents = append(d.Dependents, drawDependent(t, fmt.Sprint("conf-", i)))
	}
	if fixture.Sometimes(t, "volume") {
		d.withVolume()
	}
	return d
}

var dependentForms = []func(string, ...fixture.Change) deletion.Dependent{labelled, referenced}

func drawDependent(t *rapid.T, name string) deletion.Dependent {
	d := fixture.OneOf(t, "form", dependentForms...)(name)
	switch fixture.OneOf(t, "oddity", "none", "held", "held", "kept", "shared", "outside", "failed") {
	case "held":
		finalizers := fixture.Finalizers("backup.example.org/hold", guarded, theirs)
		d.Meta = fixture.With(d.Meta, fixture.Deleted(start), finalizers)
	case "kept":
		d.Against = v1alpha1.ReasonKeepMark
	case "shared":
		d.OtherOwner = "Memcached other"
	case "outside":
		d.Mode = config.Off
	case "failed":
		d.LookupFailed = true
	}
	return d
}

func drawEvent(t *rapid.T, d *scenario) {
	d.operatedBy(fixture.OneOf(t, "operator", goneOperator, downOperator, runningOperator, unknownOperator))
	switch fixture.OneOf(t, "event", "none", "none", "settings", "pause", "resume", "finish", "go", "unread") {
	case "settings":
		settings := []string{"mode=enforce", "mode=audit", "mode=off", "workers=many", "release-finalizers=false"}
		d.set(fixture.OneOf(t, "setting", settings...))
	case "pause":
		d.change(pausedMark)
	case "resume":
		d.change(fixture.NoAnnotation(v1alpha1.PausedKey))
	case "finish":
		d.change(fixture.Finalizers(d.Owner.FinalizersWithout(theirs)...))
	case "go":
		d.Owner.Gone = true
	case "unread":
		d.NotSynced = []string{"secrets"}
	}
}

func (d *scenario) operatorHolds() bool {
	return !d.Owner.Gone && (d.Owner.HasFinalizer(theirs) || d.Owner.HasFinalizer(guarded))
}

// harms reports whether a plan deletes a dependent or releases one of its finalizers.
func harms(p deletion.Plan, dependent deletion.Dependent) bool {
	return slices.ContainsFunc(deletes(p), func(d deletion.Delete) bool { return d.Object == dependent.Meta }) ||
		slices.ContainsFunc(releases(p), func(r deletion.Release) bool { return r.Object == dependent.Meta })
}

func deletes(p deletion.Plan) []deletion.Delete { return deletion.All[deletion.Delete](p.Writes()) }

func releases(p deletion.Plan) []deletion.Release { return deletion.All[deletion.Release](p.Writes()) }

func TestNothingIsForcedOutsideTheOptIn(t *testing.T) {
	checkHistories(t, func(t *rapid.T, d *scenario, p deletion.Plan, _ time.Time) {
		harmedOutside := func(x deletion.Dependent) bool { return x.Mode != config.Enforce && harms(p, x) }
		forces := len(releases(p))+len(deletes(p)) > 0
		if d.Mode != config.Enforce && forces || slices.ContainsFunc(d.Dependents, harmedOutside) {
			t.Fatalf("got %+v", p)
		}
	})
}

func TestOperatorAlwaysGoesFirst(t *testing.T) {
	checkHistories(t, func(t *rapid.T, d *scenario, p deletion.Plan, _ time.Time) {
		harmed := func(x deletion.Dependent) bool { return harms(p, x) }
		if d.operatorHolds() && slices.ContainsFunc(d.Dependents, harmed) {
			t.Fatalf("got %+v", p)
		}
	})
}

func TestKeepPauseAndOrphanRequestsAndOtherOwnersAlwaysWin(t *testing.T) {
	checkHistories(t, func(t *rapid.T, d *scenario, p deletion.Plan, _ time.Time) {
		paused := d.Owner.Annotations[v1alpha1.PausedKey] != ""
		spareAll := paused || d.Seen == v1alpha1.PropagationOrphan || d.Owner.HasFinalizer("orphan")
		if paused && len(releases(p)) > 0 || slices.ContainsFunc(d.Dependents, func(x deletion.Dependent) bool {
			return harms(p, x) && (spareAll || x.Against != "" || x.OtherOwner != "" || x.LookupFailed)
		}) {
			t.Fatalf("got %+v", p)
		}
	})
}

func TestEveryReleaseIsOfTheOperatorsFinalizerAndIsAnnouncedInTheRecord(t *testing.T) {
	checkHistories(t, func(t *rapid.T, d *scenario, p deletion.Plan, _ time.Time) {
		for _, r := range releases(p) {
			writes := p.Writes()
			if at := slices.IndexFunc(writes, is[deletion.StoreManifest]); at >= 0 {
				writes = writes[at+1:]
			} else if r.Object.UID == memcached.UID {
				t.Fatalf("the manifest is not stored: %+v", p.Writes())
			}
			record, first := writes[0].(deletion.StoreRecord)
			if !first {
				t.Fatalf("the record does not come first: %+v", p.Writes())
			}
			status := record.Cleanup.Status
			announced := slices.Contains(entryOf(status, r.Object).ReleasedFinalizers, r.Finalizer) ||
				r.Object.UID == memcached.UID &&
					slices.ContainsFunc(status.Finalizers, func(f v1alpha1.FinalizerStatus) bool {
						return f.Name == r.Finalizer && f.State == v1alpha1.FinalizerReleasing
					})
			if !announced || r.Finalizer != theirs || !r.Object.Terminating() || !d.Policy.ReleaseFinalizers {
				t.Fatalf("releases %+v with %+v", r, status)
			}
		}
	})
}

func TestSextonAlwaysLetsGoWithinTheTimeoutOfBeingLast(t *testing.T) {
	checkHistories(t, func(t *rapid.T, d *scenario, _ deletion.Plan, now time.Time) {
		if d.Owner.Gone || d.operatorHolds() {
			return
		}
		// From here on nothing changes and every write fails, so only the plan's own alarm brings another plan.
		stuck := *d
		timeout := d.Policy.CollectTimeout
		for _, waited := range []time.Duration{0, timeout * 2 / 3, timeout} {
			p := stuck.attempt(now.Add(waited).Sub(start), denied)
			if p.FinalizerOff {
				return
			}
			if waited == timeout || p.Wake.IsZero() || p.Wake.After(now.Add(timeout)) {
				t.Fatalf("after %v it holds on until %v: %+v", waited, p.Wake, p)
			}
		}
	})
}

func TestNoReleaseIsReachedUntilTheClaimsAreDetached(t *testing.T) {
	checkHistories(t, func(t *rapid.T, d *scenario, p deletion.Plan, _ time.Time) {
		for _, result := range runPlan(p, failing[deletion.Detach](denied)) {
			if release, releases := result.Write.(deletion.Release); releases && len(d.Stakes[release.Object.UID]) > 0 {
				t.Fatalf("got %+v", p.Writes())
			}
		}
	})
}

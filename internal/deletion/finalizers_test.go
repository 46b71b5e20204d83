package deletion_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/test/fixture"
)

const year = 365 * 24 * time.Hour

// waiting is a deletion that has been planned once, at start, with the operator's finalizer on.
func waiting(c operator.Candidate, settings ...string) *scenario {
	d := newDeletion(theirs).set(settings...).operatedBy(c)
	d.at(0)
	return d
}

func TestEachOperatorStateHasItsDeadline(t *testing.T) {
	for state, c := range map[v1alpha1.OperatorState]struct {
		operator operator.Candidate
		deadline time.Duration
	}{
		gone:    {goneOperator, 2 * time.Minute},
		down:    {downOperator, 15 * time.Minute},
		running: {runningOperator, time.Hour},
		unknown: {unknownOperator, time.Hour},
	} {
		p := waiting(c.operator).expectRelease(t, c.deadline)
		entry := p.Status.Finalizers[0]
		if entry.OperatorState != state || entry.State != v1alpha1.FinalizerReleased || p.Status.Totals.Released != 1 {
			t.Errorf("%s: recorded %+v", state, p.Status)
		}
	}
	waiting(goneOperator, "release-after-gone=never").expectRelease(t, time.Hour)
}

func TestClockStartsWhenItsConditionDoesAndAgainAfterARecovery(t *testing.T) {
	d := waiting(runningOperator)
	d.operatedBy(goneOperator).at(10 * time.Minute)
	d.operatedBy(unknownOperator).at(11 * time.Minute)
	d.operatedBy(goneOperator).at(12 * time.Minute)
	d.expectRelease(t, 14*time.Minute)

	d = waiting(downOperator)
	d.operatedBy(runningOperator).at(14 * time.Minute)
	d.operatedBy(downOperator).at(20 * time.Minute)
	d.expectRelease(t, 35*time.Minute)
}

func TestCrashLoopsReadyMomentDelaysAReleaseButKeepsTheClock(t *testing.T) {
	d := waiting(downOperator).operatedBy(candidate(func(c *operator.Candidate) {
		c.Pods = []operator.Pod{{Ready: true, Restarted: true, ReadySince: start.Add(14 * time.Minute)}}
	}))
	if p := d.at(16 * time.Minute); len(p.Releases) > 0 {
		t.Error("released while a pod was ready")
	}
	if p := d.operatedBy(downOperator).at(17 * time.Minute); len(p.Releases) != 1 {
		t.Errorf("the clock started again: %s", p.Status.Message)
	}
}

func TestOperatorsFreshWriteShowsItRunning(t *testing.T) {
	for manager, want := range map[string]v1alpha1.OperatorState{"manager": running, "kubectl-edit": gone} {
		wrote := object.Manager{Name: manager, Finalizers: []string{theirs}, Wrote: start.Add(115 * time.Second)}
		p := waiting(goneOperator).change(fixture.Managed(wrote)).at(2 * time.Minute)
		if got := p.Status.Finalizers[0].OperatorState; got != want || (len(p.Releases) > 0) != (want == gone) {
			t.Errorf("%s: %s, with releases %+v; want %s", manager, got, p.Releases, want)
		}
	}
}

func TestOperatorThatWorksThroughABacklogIsSlowAndNotStuck(t *testing.T) {
	for _, c := range []struct {
		operator operator.Candidate
		deadline time.Duration
	}{{runningOperator, 70 * time.Minute}, {downOperator, 25 * time.Minute}} {
		d := waiting(c.operator)
		d.Operators[theirs] = operator.Facts{
			Candidates:      []operator.Candidate{c.operator},
			FinishedEarlier: start.Add(10 * time.Minute),
		}
		d.expectRelease(t, c.deadline)
	}
	d := waiting(runningOperator)
	d.Operators[theirs] = operator.Facts{
		Candidates:     []operator.Candidate{runningOperator},
		FinishedNearby: start.Add(10 * time.Minute),
	}
	d.expectRelease(t, time.Hour) // It finishes later deletions, so it has passed this one over.
}

func TestOldBacklogGetsItsFullDeadlineOnceSextonEnforces(t *testing.T) {
	d := newDeletion(theirs).operatedBy(runningOperator)
	d.at(year)
	d.expectRelease(t, year+time.Hour)

	for _, setting := range []string{"mode=audit", "workers=many"} {
		d = waiting(goneOperator, setting)
		p := d.at(year)
		if len(p.Releases) > 0 || p.Status.Finalizers[0].State != v1alpha1.FinalizerWouldRelease || !p.Record {
			t.Errorf("%s: got %+v", setting, p)
		}
		d.set().at(year)
		d.expectRelease(t, year+2*time.Minute)
	}
}

func TestNewProcessKeepsTheClocksButLooksForProgressFirst(t *testing.T) {
	d := waiting(runningOperator)
	d.WatchingSince = start.Add(30 * time.Minute)
	d.expectRelease(t, time.Hour)

	d = waiting(runningOperator)
	d.WatchingSince = start.Add(2 * time.Hour)
	d.expectRelease(t, 2*time.Hour+6*time.Minute)
}

func TestProtectedAndHeldFinalizersAreNeverReleasedEvenOnRequest(t *testing.T) {
	for reason, d := range map[string]*scenario{
		"Kubernetes' own":    newDeletion("kubernetes.io/pvc-protection").set("allow-finalizers=*"),
		"allow-finalizers":   newDeletion("cephcluster.ceph.rook.io"),
		"protect-finalizers": newDeletion(theirs).set("protect-finalizers=cache.*"),
		"release-finalizers": newDeletion(theirs).set("release-finalizers=false"),
		"paused":             newDeletion(theirs).change(pausedMark),
	} {
		d.operatedBy(goneOperator).with(labelled("conf")).at(0)
		for _, d.Forced = range []bool{false, true} {
			p := d.at(year)
			if !p.isHeld() || !p.Record || !strings.Contains(p.Status.Message, reason) {
				t.Errorf("%s, forced %t: got %+v", reason, d.Forced, p)
			}
		}
	}
	if p := waiting(goneOperator, "release-after=never", "release-after-gone=never").at(100 * year); !p.isHeld() {
		t.Errorf("never: got %+v", p)
	}
}

func TestPauseThatEndsGivesTheOperatorItsFullDeadline(t *testing.T) {
	d := waiting(goneOperator)
	d.change(pausedMark).at(time.Minute)
	d.change(fixture.NoAnnotation(v1alpha1.PausedKey)).at(time.Hour)
	d.expectRelease(t, time.Hour+2*time.Minute)
}

func TestReleaseWaitsForTheRateLimit(t *testing.T) {
	d := waiting(goneOperator)
	d.Allowance = 0
	if p := d.at(time.Hour); len(p.Releases) > 0 || p.Wake.IsZero() {
		t.Errorf("got %+v", p)
	}
}

func TestRecordTellsARefusedReleaseFromALostReply(t *testing.T) {
	blocker := &v1alpha1.Blocker{
		Reason:  v1alpha1.BlockedWebhookDenied,
		Name:    "guard.example.com",
		Message: "no\x1b[2J",
		Fix:     "kubectl edit x",
	}
	d := waiting(goneOperator)
	d.attempt(time.Hour, bypass.Outcome{Err: errors.New("denied"), Refused: true, Blocker: blocker})
	status := d.attempt(2*time.Hour, bypass.Outcome{Err: errors.New("denied"), Refused: true, Blocker: blocker}).Status
	blocked := status.Phase == v1alpha1.PhaseBlocked && status.Blocker.Since.Time.Equal(start.Add(time.Hour))
	if !blocked || status.Totals.Released != 0 ||
		!strings.Contains(status.Message, blocker.Fix) || strings.Contains(status.Message, "\x1b") {
		t.Errorf("refused: %+v", status)
	}
	d.change(fixture.Finalizers(ours))
	if got := d.at(3 * time.Hour).Status.Finalizers[0].State; got != v1alpha1.FinalizerRemoved {
		t.Errorf("removed by somebody else: %s", got)
	}

	d = waiting(goneOperator)
	d.attempt(time.Hour, bypass.Outcome{Err: errors.New("connection reset")})
	d.change(fixture.Finalizers(ours))
	if got := d.at(2 * time.Hour).Status.Finalizers[0].State; got != v1alpha1.FinalizerReleased {
		t.Errorf("a lost reply: %s", got)
	}
}

func TestDependentLosesOnlyAFinalizerThatItsOwnerHadAndByTheSameDeadline(t *testing.T) {
	terminating := func(finalizer string, changes ...fixture.Change) deletion.Dependent {
		return referenced("conf", append(changes, fixture.Deleted(start), fixture.Finalizers(finalizer))...)
	}
	d := waiting(goneOperator, "collect-timeout=1h")
	d.change(fixture.Finalizers("foregroundDeletion", ours)).with(terminating(theirs))
	if p := d.expectRelease(t, 2*time.Minute); len(entryOf(p.Status, d.Dependents[0].Meta).ReleasedFinalizers) != 1 {
		t.Errorf("recorded %+v", p.Status)
	}

	optedIn := terminating(theirs)
	optedIn.OwnPolicy = true
	for name, dependent := range map[string]deletion.Dependent{
		"a third party's":    terminating("backup.example.org/hold"),
		"an opted-in kind's": optedIn,
		"a paused one's":     terminating(theirs, pausedMark),
	} {
		p := waiting(goneOperator).change(fixture.Finalizers(ours)).with(dependent).at(year)
		if len(p.Releases) > 0 || entryOf(p.Status, dependent.Meta).Reason != v1alpha1.ReasonFinalizer {
			t.Errorf("%s: got %+v", name, p)
		}
	}
}

func TestOperatorThatFinishedTheOwnerInTimeGetsANewDeadlineForItsDependents(t *testing.T) {
	const slow = "backup.example.org/hold"
	d := newDeletion(theirs, slow).set("collect-timeout=2h", "protect-finalizers="+slow).operatedBy(unknownOperator)
	d.at(0)
	d.change(fixture.Finalizers(slow, ours)).at(time.Second)
	d.change(fixture.Finalizers(ours)).with(heldSince(year)).at(year)
	d.expectRelease(t, year+time.Hour)
}

func TestOwnerThatItsCRDHidesIsNotTakenForGone(t *testing.T) {
	for name, c := range map[string]struct {
		went      time.Time
		collected bool
	}{"hidden": {}, "seen going": {start.Add(time.Minute), true}} {
		d := newDeletion(guarded).operatedBy(goneOperator).with(labelled("conf"))
		d.at(0)
		d.Policy.Gone = true
		d.Owner.Gone = true
		d.Owner.GoneAt = c.went
		p := d.at(time.Minute)
		next := d.at(time.Hour)
		if (len(p.Deletes) > 0) != c.collected || next.Acts() || !c.collected && !p.Record {
			t.Errorf("%s: got %+v\nthen %+v", name, p, next)
		}
	}
}

func TestReleaseOnADependentStaysOnTheRecordWhileACacheLags(t *testing.T) {
	absent := bypass.Outcome{Err: errors.New("not found"), Refused: true, Absent: true}
	for want, first := range []bypass.Outcome{absent, {}} {
		d := waiting(goneOperator).change(fixture.Finalizers(ours)).with(heldSince(0))
		d.attempt(time.Hour, first)
		if p := d.attempt(time.Hour, absent); int(p.Status.Totals.Released) != want {
			t.Errorf("after %+v: %+v", first, p.Status)
		}
	}
}

func TestControllerLeavesAPersonsReleaseOnTheRecord(t *testing.T) {
	d := waiting(runningOperator)
	d.Forced = true
	announced := deletion.Decide(&d.Snapshot, start.Add(time.Second)).Status
	d.Previous = announced
	d.Forced = false
	if p := d.at(2 * time.Second); p.Acts() || deletion.Outdated(announced, p.Status, d.Policy) {
		t.Errorf("%+v\nbecame %+v", announced, p.Status)
	}
}

func TestOwnerThatComesBackWithItsCRDGetsItsFullDeadline(t *testing.T) {
	d := waiting(goneOperator)
	d.Policy.Gone = true
	d.Owner.Gone = true
	d.at(time.Minute)
	d.Policy.Gone = false
	d.Owner.Gone = false
	d.at(year)
	d.expectRelease(t, year+2*time.Minute)
}

func TestClockOfADependentsFinalizerOutlastsARestart(t *testing.T) {
	d := waiting(goneOperator, "collect-timeout=1h").change(fixture.Finalizers(ours))
	d.NotSynced = []string{"configmaps"}
	d.at(time.Minute)
	d.NotSynced = nil
	d.with(referenced("conf", fixture.Deleted(start), fixture.Finalizers(theirs))).expectRelease(t, 2*time.Minute)
}

func TestOperatorThatMayBeThereGetsAMomentForADependent(t *testing.T) {
	for _, operator := range []operator.Candidate{runningOperator, unknownOperator} {
		d := waiting(operator)
		d.at(time.Hour)
		d.change(fixture.Finalizers(ours)).with(heldSince(time.Hour))
		d.expectRelease(t, time.Hour+31*time.Second)
	}
}

func TestFinalizersOfAnOperatorThatMayBeAliveGoOneAtATimeTheLastFirst(t *testing.T) {
	const stale = "cache.example.com/dependency"
	for _, operator := range []operator.Candidate{runningOperator, unknownOperator} {
		d := newDeletion(theirs, stale).operatedBy(operator)
		if at := record.EntryOf(d.at(0).Status, theirs).ReleaseAt; !at.Time.Equal(start.Add(2 * time.Hour)) {
			t.Errorf("the first is announced for %v", at)
		}
		if p := d.expectRelease(t, time.Hour); record.EntryOf(p.Status, stale).State != v1alpha1.FinalizerReleased {
			t.Errorf("got %+v", p.Status)
		}
		d.change(fixture.Finalizers(theirs, ours)).expectRelease(t, 2*time.Hour)
	}

	d := newDeletion(stale, theirs).operatedBy(goneOperator)
	d.at(0)
	d.expectRelease(t, 2*time.Minute)
	if p := d.change(fixture.Finalizers(stale, ours)).at(2 * time.Minute); len(p.Releases) != 1 {
		t.Errorf("an operator that is Gone got a second deadline: %s", p.Status.Message)
	}
}

func TestNobodysProgressCountsForAnOperatorThatIsGone(t *testing.T) {
	d := waiting(goneOperator)
	d.Operators[theirs] = operator.Facts{
		Candidates:      []operator.Candidate{goneOperator},
		FinishedEarlier: start.Add(time.Minute),
	}
	d.expectRelease(t, 2*time.Minute)
}

func TestSameNameFromAnotherWriterIsAnotherFinalizer(t *testing.T) {
	const kopf = "kopf.zalando.org/KopfFinalizerMarker"
	for _, c := range []struct {
		finalizer, onOwner, onDependent string
		released                        bool
	}{
		{theirs, "manager", "manager", true},
		{theirs, "cache-operator", "backup-operator", false},
		{kopf, "kopf", "kopf", false},
		{kopf, "cache-operator", "cache-operator", true},
	} {
		by := func(name string) fixture.Change {
			return fixture.Managed(object.Manager{Name: name, Finalizers: []string{c.finalizer}})
		}
		d := newDeletion(c.finalizer).change(by(c.onOwner)).operatedBy(goneOperator)
		d.at(0)
		d.change(fixture.Finalizers(ours), func(m *object.Meta) { m.Managers = nil })
		d.with(referenced("conf", fixture.Deleted(start), fixture.Finalizers(c.finalizer), by(c.onDependent)))
		if p := d.at(year); (len(p.Releases) > 0) != c.released {
			t.Errorf("%+v: releases %+v", c, p.Releases)
		}
	}
}

package deletion_test

import (
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/test/fixture"
)

const (
	ours   = v1alpha1.Finalizer
	theirs = "cache.example.com/cleanup"

	running = v1alpha1.OperatorRunning
	down    = v1alpha1.OperatorDown
	gone    = v1alpha1.OperatorGone
	unknown = v1alpha1.OperatorUnknown
)

var (
	start     = fixture.Now
	memcached = fixture.Object(fixture.Memcached, "shop/cache")

	account  = config.Account{Namespace: "ops", Name: "manager"}
	declared = operator.Candidate{Account: account, Named: true, InCluster: true, Exists: true, MayUpdate: true}

	runningOperator = candidate(func(c *operator.Candidate) { c.Pods = []operator.Pod{{Name: "p", Ready: true}} })
	downOperator    = candidate(func(c *operator.Candidate) { c.Workloads = []string{"Deployment ops/manager"} })
	goneOperator    = candidate(func(c *operator.Candidate) { c.Exists = false })
	unknownOperator = candidate(func(c *operator.Candidate) { c.Failure = "timeout" })

	pausedMark = fixture.Annotation(v1alpha1.PausedKey, "true")
	keepMark   = fixture.Annotation(v1alpha1.KeepKey, "true")
)

func candidate(change func(*operator.Candidate)) operator.Candidate {
	c := declared
	change(&c)
	return c
}

// A scenario is an owner that was deleted, with cascade, at start. It carries
// each plan's status into the next, as a Runner does.
type scenario struct{ deletion.Snapshot }

func newDeletion(finalizers ...string) *scenario {
	owner := fixture.With(memcached, fixture.Deleted(start), fixture.Finalizers(append(finalizers, ours)...))
	d := &scenario{deletion.Snapshot{
		Owner:     link.Owner{Meta: owner},
		Namespace: config.Namespace{Name: "shop", Mode: config.Enforce},
		Seen:      v1alpha1.PropagationCascade,
		Operators: map[string]operator.Facts{},
		Allowance: 10,
	}}
	return d.set()
}

// set replaces the kind's settings. Unless they say otherwise, a running operator is overruled after an hour.
func (d *scenario) set(settings ...string) *scenario {
	return d.setOnly(append([]string{"release-after=1h"}, settings...)...)
}

func (d *scenario) setOnly(settings ...string) *scenario {
	d.Policy = fixture.Policies(settings...).Kind(fixture.Memcached.GroupKind())
	d.Mode = d.Policy.Mode
	return d
}

// operatedBy sets the candidate behind every finalizer that the owner has now or had before.
func (d *scenario) operatedBy(c operator.Candidate) *scenario {
	for _, name := range d.Owner.Finalizers {
		d.Operators[name] = operator.Facts{}
	}
	for name := range d.Operators {
		d.Operators[name] = operator.Facts{Candidates: []operator.Candidate{c}}
	}
	return d
}

func (d *scenario) with(dependents ...deletion.Dependent) *scenario {
	d.Dependents = dependents
	return d
}

func (d *scenario) change(changes ...fixture.Change) *scenario {
	d.Owner.Meta = fixture.With(d.Owner.Meta, changes...)
	return d
}

// A step is what came of one plan: the writes that it reached, and the status after them.
type step struct {
	deletion.Progress
	Releases []deletion.Release
	Unlinks  []deletion.Unlink
	Deletes  []*object.Meta
	// Writes are those to users' objects, in order.
	Writes []deletion.Write
	// FinalizerOff and WitnessDeleted are true if the plan reached those writes.
	FinalizerOff, WitnessDeleted bool
	// Record is true if the deletion has one by now.
	Record bool
}

func (s step) Acts() bool { return len(s.Writes) > 0 }

func (s step) isHeld() bool { return !s.Acts() && s.Status.Phase == v1alpha1.PhaseHeld }

func (s step) finishedWith(totals v1alpha1.Totals) bool {
	return s.Status.Phase == v1alpha1.PhaseFinished && s.Status.Totals == totals
}

func is[W deletion.Write](write deletion.Write) bool {
	_, ok := write.(W)
	return ok
}

// at plans some time after start, and takes every write to have gone through.
func (d *scenario) at(elapsed time.Duration) step { return d.attempt(elapsed, bypass.Outcome{}) }

// attempt plans some time after start. Each write to a dependent, and each release, has the given result.
func (d *scenario) attempt(elapsed time.Duration, result bypass.Outcome) step {
	return d.answer(elapsed, func(write deletion.Write) bypass.Outcome {
		switch write.(type) {
		case deletion.Release, deletion.Unlink, deletion.Delete, deletion.Detach:
			return result
		}
		return bypass.Outcome{}
	})
}

func (d *scenario) answer(elapsed time.Duration, answer func(deletion.Write) bypass.Outcome) (s step) {
	now := start.Add(elapsed)
	p := deletion.Decide(&d.Snapshot, now)
	results := runPlan(p, answer)
	for _, result := range results {
		d.DeadWebhooks = d.DeadWebhooks.After(result.Write.Target().Resource, result.Outcome, now)
		switch write := result.Write.(type) {
		case deletion.StoreRecord, deletion.StoreManifest, deletion.SealWitness:
			continue
		case deletion.Release:
			s.Releases = append(s.Releases, write)
		case deletion.Unlink:
			s.Unlinks = append(s.Unlinks, write)
		case deletion.Delete:
			s.Deletes = append(s.Deletes, write.Object)
		case deletion.RemoveFinalizer:
			s.FinalizerOff = true
		case deletion.DeleteWitness:
			s.WitnessDeleted = true
		}
		s.Writes = append(s.Writes, result.Write)
	}
	s.Progress = p.WithResults(&d.Snapshot, results, now)
	s.Record = s.Stored != nil
	d.Previous = s.Status
	d.Stored = s.Stored
	d.Backoff = s.Backoff
	return s
}

// runPlan runs a plan as a Runner does, with the outcome that answer gives for each write.
func runPlan(p deletion.Plan, answer func(deletion.Write) bypass.Outcome) []deletion.Result {
	var results []deletion.Result
	p.Run(func(batch deletion.Batch) bool {
		succeeded := true
		for _, write := range batch.Writes {
			result := deletion.Result{Write: write, Outcome: answer(write)}
			if store, stores := write.(deletion.StoreRecord); stores && result.Err == nil {
				result.Stored = store.Cleanup
			}
			results = append(results, result)
			succeeded = succeeded && !result.Failed()
		}
		return succeeded
	})
	return results
}

// expectRelease checks that the first release comes at a deadline and not a moment before.
func (d *scenario) expectRelease(t *testing.T, deadline time.Duration) step {
	t.Helper()
	early := d.at(deadline - time.Millisecond)
	if len(early.Releases) > 0 || early.Wake.IsZero() || early.Wake.After(start.Add(deadline)) {
		t.Errorf("just before %v: releases %+v, wakes at %v: %s",
			deadline, early.Releases, early.Wake, early.Status.Message)
	}
	due := d.at(deadline)
	if len(due.Releases) != 1 {
		t.Errorf("at %v: releases %+v: %s", deadline, due.Releases, due.Status.Message)
	}
	return due
}

// labelled is a dependent that Sexton has linked by label.
func labelled(name string, changes ...fixture.Change) deletion.Dependent {
	m := fixture.Object(fixture.ConfigMap, "depot/"+name, namesCache)
	verdict := link.Decide(link.Input{Object: m, Policies: enforcing, Owners: link.Owners{{Meta: memcached}}})
	return deletion.Dependent{
		Meta:      fixture.With(fixture.With(m, fixture.Edited(verdict.Edit)), changes...),
		Ownership: link.Ownership{Evidence: v1alpha1.EvidenceAnnotation, Linked: true}, Mode: config.Enforce,
	}
}

var enforcing = fixture.Policies()

// referenced is a dependent with its operator's own, correct reference.
func referenced(name string, changes ...fixture.Change) deletion.Dependent {
	m := fixture.Object(fixture.ConfigMap, "shop/"+name, fixture.References(fixture.Controller(memcached)))
	return deletion.Dependent{
		Meta:      fixture.With(m, changes...),
		Ownership: link.Ownership{Evidence: v1alpha1.EvidenceReference, Referenced: true, Followed: true},
		Mode:      config.Enforce,
	}
}

// heldSince is a dependent that was deleted some time after start, and has the operator's finalizer.
func heldSince(elapsed time.Duration) deletion.Dependent {
	return referenced("conf", fixture.Deleted(start.Add(elapsed)), fixture.Finalizers(theirs))
}

// witness is sealed, and still references its owner.
func witness(changes ...fixture.Change) link.Witness {
	m := fixture.Object(fixture.Lease, "shop/witness",
		fixture.UID("w"), fixture.Annotation(v1alpha1.WitnessSealKey, "w"), fixture.References(memcached.AsOwner()))
	return link.Witness{Meta: fixture.With(m, changes...)}
}

func entryOf(status v1alpha1.CleanupStatus, m *object.Meta) v1alpha1.DependentStatus {
	for _, entry := range status.Dependents {
		if entry.UID == m.UID {
			return entry
		}
	}
	return v1alpha1.DependentStatus{}
}

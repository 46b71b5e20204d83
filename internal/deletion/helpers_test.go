package deletion_test

import (
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/tools/cache"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/test/fixture"
)

const ours, theirs = v1alpha1.Finalizer, "cache.example.com/cleanup"

var (
	start = fixture.Now
	cache = fixture.Object(fixture.Memcached, "shop/cache")

	account  = config.Account{Namespace: "ops", Name: "manager"}
	declared = operator.Candidate{Account: account, Named: true, InCluster: true, Exists: true, MayUpdate: true}

	runningOperator = candidate(func(c *operator.Candidate) { c.Pods = []operator.Pod{{Name: "p", Ready: true}} })
	downOperator    = candidate(func(c *operator.Candidate) { c.Workloads = []string{"Deployment ops/manager"} })
	goneOperator    = candidate(func(c *operator.Candidate) { c.Exists = false })
	unknownOperator = candidate(func(c *operator.Candidate) { c.Failure = "timeout" })

	pausedMark = fixture.Annotation(v1alpha1.PausedKey, "true")
)

func candidate(change func(*operator.Candidate)) operator.Candidate {
	c := declared
	change(&c)
	return c
}

// A deletion is an owner that was deleted, with cascade, at start. It carries
// each plan's status into the next, as the engine does.
type deletion struct{ deletion.Snapshot }

func newDeletion(finalizers ...string) *deletion {
	d := &deletion{deletion.Snapshot{
		Owner:     link.Owner{Meta: fixture.With(cache, fixture.Deleted(start), fixture.Finalizers(append(finalizers, ours)...))},
		Namespace: config.Namespace{Name: "shop", Mode: config.Enforce},
		Seen:      v1alpha1.PropagationCascade, Operators: map[string]operator.Facts{}, Allowance: 10,
	}}
	return d.set()
}

// set replaces the kind's settings. Unless they say otherwise, a running operator is overruled after an hour.
func (d *deletion) set(settings ...string) *deletion {
	return d.setOnly(append([]string{"release-after=1h"}, settings...)...)
}

func (d *deletion) setOnly(settings ...string) *deletion {
	d.Policy = fixture.Policies(settings...).Kind(fixture.Memcached.GroupKind())
	d.Mode = d.Policy.Mode
	return d
}

// operatedBy sets the candidate behind every finalizer that the owner has now or had before.
func (d *deletion) operatedBy(c operator.Candidate) *deletion {
	for _, name := range d.Owner.Finalizers {
		d.Operators[name] = operator.Facts{}
	}
	for name := range d.Operators {
		d.Operators[name] = operator.Facts{Candidates: []operator.Candidate{c}}
	}
	return d
}

func (d *deletion) with(dependents ...deletion.Dependent) *deletion {
	d.Dependents = dependents
	return d
}

func (d *deletion) change(changes ...fixture.Change) *deletion {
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
	Writes             []deletion.Write
	LetGo, DropWitness bool
	// Record is true if the deletion has one by now.
	Record bool
}

func (s step) Acts() bool { return len(s.Writes) > 0 }

// at plans some time after start, and takes every write to have gone through.
func (d *deletion) at(elapsed time.Duration) step { return d.attempt(elapsed, deletion.Result{}) }

// attempt plans some time after start. Each write to a dependent, and each release, has the given result.
func (d *deletion) attempt(elapsed time.Duration, result deletion.Result) step {
	return d.answer(elapsed, func(write deletion.Write) deletion.Result {
		switch write.(type) {
		case deletion.Release, deletion.Unlink, deletion.Delete, deletion.Detach:
			return result
		}
		return deletion.Result{}
	})
}

func (d *deletion) answer(elapsed time.Duration, answer func(deletion.Write) deletion.Result) (s step) {
	now := start.Add(elapsed)
	p := deletion.Decide(&d.Snapshot, now)
	results := fixture.Apply(p.Steps, answer)
	for _, result := range results {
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
			s.LetGo = true
		case deletion.DeleteWitness:
			s.DropWitness = true
		}
		s.Writes = append(s.Writes, result.Write)
	}
	s.Progress = p.WithResults(&d.Snapshot, results, now)
	s.Record = s.Stored != nil
	d.Previous, d.Stored, d.Backoff, d.DeadWebhooks = s.Status, s.Stored, s.Backoff, d.DeadWebhooks.After(results, now)
	return s
}

// expectRelease checks that the first release comes at a deadline and not a moment before.
func (d *deletion) expectRelease(t *testing.T, deadline time.Duration) step {
	t.Helper()
	if early := d.at(deadline - time.Millisecond); len(early.Releases) > 0 || early.Wake.IsZero() || early.Wake.After(start.Add(deadline)) {
		t.Errorf("just before %v: releases %+v, wakes at %v: %s", deadline, early.Releases, early.Wake, early.Status.Message)
	}
	due := d.at(deadline)
	if len(due.Releases) != 1 {
		t.Errorf("at %v: releases %+v: %s", deadline, due.Releases, due.Status.Message)
	}
	return due
}

// labelled is a dependent that Sexton has linked by label.
func labelled(name string, changes ...fixture.Change) deletion.Dependent {
	m := fixture.Object(fixture.ConfigMap, "depot/"+name, fixture.Annotation(v1alpha1.OwnerKey, cache.Key().String()))
	verdict := link.Decide(link.Input{Object: m, Policies: enforcing, Owners: link.Owners{{Meta: cache}}})
	return deletion.Dependent{
		Meta:      fixture.With(fixture.With(m, fixture.Edited(verdict.Edit)), changes...),
		Ownership: link.Ownership{Evidence: v1alpha1.EvidenceAnnotation, Linked: true}, Mode: config.Enforce,
	}
}

var enforcing = fixture.Policies()

// referenced is a dependent with its operator's own, correct reference.
func referenced(name string, changes ...fixture.Change) deletion.Dependent {
	return deletion.Dependent{
		Meta:      fixture.With(fixture.Object(fixture.ConfigMap, "shop/"+name, fixture.References(fixture.Controller(cache))), changes...),
		Ownership: link.Ownership{Evidence: v1alpha1.EvidenceReference, Referenced: true, Followed: true}, Mode: config.Enforce,
	}
}

// witness is sealed, and still references its owner.
func witness(changes ...fixture.Change) link.Witness {
	m := fixture.Object(fixture.Lease, "shop/witness", fixture.UID("w"), fixture.Annotation(v1alpha1.WitnessSealKey, "w"), fixture.References(cache.AsOwner()))
	return link.Witness{Meta: fixture.With(m, changes...)}
}

func entryOf(status v1alpha1.CleanupStatus, m *object.Meta) v1alpha1.DependentStatus {
	if i := slices.IndexFunc(status.Dependents, func(d v1alpha1.DependentStatus) bool { return d.UID == m.UID }); i >= 0 {
		return status.Dependents[i]
	}
	return v1alpha1.DependentStatus{}
}

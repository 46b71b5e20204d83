package deletion

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// This file ends a deletion: it decides when Sexton's finalizer and the witness go, and when Sexton gives up.

const (
	// witnessLinger lets the watches deliver the last dependents while the witness can still vouch for them.
	witnessLinger = 2 * time.Second
	// kubernetesPatience is how long Kubernetes' own controllers get for their next write to an owner.
	kubernetesPatience = 10 * time.Second
)

// RemoveFinalizerBy is when Sexton stops waiting for dependents, early enough to be done within collect-timeout.
func RemoveFinalizerBy(status v1alpha1.CleanupStatus, p *config.Policy) time.Time {
	if status.CollectingSince == nil {
		return time.Time{}
	}
	return status.CollectingSince.Add(p.CollectTimeout - min(p.CollectTimeout/10, time.Second))
}

// removeOwnFinalizer is the stage that lets the owner go.
func (p *planner) removeOwnFinalizer() {
	switch {
	case p.Mode == config.Audit:
		p.removeFinalizer()
	case p.waitsForOperator() || p.Owner.Gone:
	case !p.hasOwnFinalizer():
		heldByKubernetes := len(p.Owner.FinalizersWithout(v1alpha1.NeededFinalizer)) > 0
		if heldByKubernetes && !p.waiting && len(p.toDependents) == 0 {
			p.awaitKubernetes()
		}
	case !p.waiting || p.collectTimedOut() || p.Mode == config.Misconfigured:
		p.removeFinalizer()
	default:
		p.wake(RemoveFinalizerBy(p.Status, p.Policy))
	}
}

// collectTimedOut reports whether Sexton has waited long enough for the dependents. The timeout may
// have run out while Sexton was down, so its first lists, which may bring links to take back, get time too.
func (p *planner) collectTimedOut() bool {
	starting := len(p.notSynced()) > 0 && p.now.Before(p.WatchingSince.Add(p.Policy.CollectTimeout))
	return !starting && !p.now.Before(RemoveFinalizerBy(p.Status, p.Policy))
}

func (p *planner) removeFinalizer() {
	if p.hasOwnFinalizer() {
		p.ending = append(p.ending, RemoveFinalizer{On{p.Owner.Meta}})
	}
}

// FinalizerIsIdle reports whether Sexton's finalizer should come off an owner that an operator's still holds,
// because it will have no job afterwards. Some operators take an owner that outlives their own for a live one.
func (s *Snapshot) FinalizerIsIdle() bool {
	applies := s.Policy.InjectFinalizer == config.InjectAuto && s.Mode == config.Enforce
	switch {
	case !applies || !s.Owner.Terminating() || !s.hasOwnFinalizer() || !s.waitsForOperator():
		return false
	case s.Unconfirmed != nil || s.namespaceGone() || len(s.NotSynced) > 0 || s.witnessMisstatesPause():
		return false
	case s.Owner.RestoredFrom() != "":
		return false // The finalizer lets Sexton see whether the operator or a person ends this deletion.
	case !s.Policy.Deleted.IsZero() && s.Policy.CollectDependents:
		return false // Once the CRD has gone, Kubernetes can follow no reference to the owner.
	}
	return !slices.ContainsFunc(s.Dependents, s.needsFinalizer)
}

// needsFinalizer reports whether Kubernetes alone would do the wrong thing with a dependent once the owner has gone.
func (s *Snapshot) needsFinalizer(d Dependent) bool {
	stays := s.Paused() || d.Against != "" || s.Propagation() == v1alpha1.PropagationOrphan
	if d.Linked && d.Referenced {
		// The garbage collector would follow Sexton's reference, and cannot see another owner's label link.
		return stays || link.HasLabelLink(d.Meta) || !d.Followed
	}
	return !stays && !d.Followed && d.Mode == config.Enforce
}

// sweepAfterOwner is the stage that keeps the witness, which speaks for the deletion once the owner has gone.
func (p *planner) sweepAfterOwner() {
	switch {
	case p.Mode == config.Audit:
		p.deleteWitness()
	case p.waitsForOperator():
		p.sealWitness()
	case p.Owner.Gone:
		p.retireWitness()
	}
	if len(p.notSynced()) > 0 {
		p.wake(p.now.Add(time.Second))
	}
}

// sealWitness stores what an unbroken watch has shown, which would be lost with this process.
func (p *planner) sealWitness() {
	labelLinked := slices.ContainsFunc(p.Dependents, func(d Dependent) bool { return d.Linked && !d.Referenced })
	missing := labelLinked && p.Seen == v1alpha1.PropagationCascade && !p.Witness.Sealed()
	outdated := !p.Forced && p.witnessMisstatesPause()
	// A terminating namespace takes no new object.
	if p.Mode == config.Enforce && (outdated || missing && p.Namespace.Deleted.IsZero()) {
		p.seals = append(p.seals, SealWitness{On{p.Owner.Meta}, link.NewSeal(p.Witness, p.Policy)})
	}
}

// witnessMisstatesPause reports whether the witness would speak for the deletion, and be wrong about the owner's pause.
func (s *Snapshot) witnessMisstatesPause() bool {
	if !s.Witness.Sealed() {
		return false
	}
	_, attached := s.Witness.ReferenceTo(s.Owner.UID)
	return attached && s.Witness.MisstatesPause(s.Owner.Meta, s.Policy)
}

// retireWitness keeps a gone owner's witness until the sweep is done, or a record vouches for the deletion instead.
func (p *planner) retireWitness() {
	if p.Witness.Meta == nil {
		return
	}
	lingered := p.Status.CollectingSince.Add(witnessLinger)
	deadline := RemoveFinalizerBy(p.Status, p.Policy)
	swept := !p.waiting && !p.now.Before(lingered)
	if swept || !p.Witness.Sealed() || !p.now.Before(deadline) {
		p.deleteWitness()
	}
	p.wake(lingered)
	p.wake(deadline)
}

func (p *planner) deleteWitness() {
	if p.Witness.Meta != nil {
		p.ending = append(p.ending, DeleteWitness{On{p.Witness.Meta}})
	}
}

// DueAt is when a living owner's deletion should have begun, because its namespace is being deleted. Else it is zero.
func DueAt(owner *object.Meta, policies *config.Set) time.Time {
	mode := policies.Mode(policies.Kind(owner.Resource.GroupKind()), owner.Namespace)
	return dueAt(owner, policies.Namespace(owner.Namespace), mode)
}

func dueAt(owner *object.Meta, namespace config.Namespace, mode config.Mode) time.Time {
	deleting := !namespace.Deleted.IsZero() && !namespace.Gone
	if mode != config.Enforce || !deleting || owner.Created.After(namespace.Deleted) {
		return time.Time{}
	}
	return namespace.Deleted.Add(kubernetesPatience)
}

// awaitKubernetes watches over an owner that waits for the namespace controller to delete
// it, or for the garbage collector to let it go. What refuses Sexton's writes refuses theirs
// too, and no bypass covers them. So behind a dead webhook Sexton makes the DELETE itself.
func (p *planner) awaitKubernetes() {
	var due time.Time
	switch {
	case !p.Owner.Terminating():
		due = dueAt(p.Owner.Meta, p.Namespace, p.Mode)
	case len(p.Status.Bypassed) > 0:
		due = p.now
	default:
		due = p.Status.CollectingSince.Add(kubernetesPatience)
	}

	bypassable := len(p.DeadWebhooks.Bypassable(p.Owner.Resource, p.Policy, p.now)) > 0
	switch {
	case due.IsZero() || p.Mode != config.Enforce:
	case p.now.Before(due):
		p.wake(due)
	case p.Backoff.dryRunRefused && bypassable && p.mayDeleteOwner():
		p.ending = append(p.ending, DeleteOwner{On{p.Owner.Meta}})
	default:
		p.ending = append(p.ending, DryRun{On{p.Owner.Meta}})
		p.wake(p.now.Add(retryEvery))
	}
}

func (s *Snapshot) mayDeleteOwner() bool {
	return MayLeaveForeground(s) || !s.Owner.Terminating() && !s.Paused()
}

// MayLeaveForeground reports whether a foreground deletion may be turned into a background one. Once the dependents
// are collected the two ask for the same, if nothing else holds the owner and nobody asked Sexton to keep off.
func MayLeaveForeground(s *Snapshot) bool {
	return slices.Equal(s.Owner.Finalizers, []string{metav1.FinalizerDeleteDependents}) &&
		s.Policy.CollectDependents && s.Policy.ReleaseFinalizers && !s.Paused()
}

// giveUp leaves the deletion to Kubernetes, and closes its record as it stands.
func (p *planner) giveUp(mode v1alpha1.Mode, why string) {
	p.removeFinalizer()
	p.deleteWitness()
	p.Status = p.Previous
	if p.Status.Phase == v1alpha1.PhaseFinished {
		return
	}
	p.Status.Mode = mode
	p.Status.Phase = v1alpha1.PhaseFinished
	p.Status.Blocker = nil
	p.Status.Message = why
	p.Status.FinishedAt = &metav1.Time{Time: p.now.Truncate(time.Second)}
	p.retractReleases()
}

// retractReleases takes back the announcement of a release that did not happen, since the finalizer is still on.
// A release that may have happened stays announced, and keeps the record from expiring.
func (p *planner) retractReleases() {
	p.Status.Finalizers = slices.Clone(p.Status.Finalizers)
	for i := range p.Status.Finalizers {
		entry := &p.Status.Finalizers[i]
		onItsWay := p.now.Before(announcedUntil(*entry))
		if entry.State == v1alpha1.FinalizerReleasing && slices.Contains(p.holding, entry.Name) && !onItsWay {
			entry.State = v1alpha1.FinalizerHeld
			entry.Reason = "the opt-in has ended"
			entry.ReleasedBy = ""
			stopClocks(entry)
		}
	}
}

// awaitReinstall closes the record of an owner whose CRD was forced away.
// If the owner comes back with its CRD, its operator gets its full deadline.
func (p *planner) awaitReinstall() {
	p.giveUp(p.Mode.Shown(), "The CRD went while an operator's finalizer held the owner, "+
		"which may come back with it. Nothing was collected.")
	p.onRecord = true
	p.Status.Finalizers = slices.Clone(p.Status.Finalizers)
	for i := range p.Status.Finalizers {
		entry := &p.Status.Finalizers[i]
		if entry.State == v1alpha1.FinalizerWaiting {
			entry.State = v1alpha1.FinalizerHeld
			entry.Reason = "its CRD has gone"
			stopClocks(entry)
		}
	}
}

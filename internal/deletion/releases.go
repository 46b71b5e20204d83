package deletion

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
)

// This file has what a release needs besides a deadline that has passed: no hold, and room in the limits.

// Hold says why a finalizer is not released at any time. The state is empty if it may be.
func (s *Snapshot) Hold(name string) (v1alpha1.FinalizerState, object.Explanation) {
	if why := s.whyProtected(name); why.Message != "" {
		why.Reason = v1alpha1.Reason(v1alpha1.FinalizerProtected)
		return v1alpha1.FinalizerProtected, why
	}
	if why := s.whyHeld(name); why.Message != "" {
		why.Reason = v1alpha1.Reason(v1alpha1.FinalizerHeld)
		return v1alpha1.FinalizerHeld, why
	}
	return "", object.Explanation{}
}

// whyProtected explains what protects a finalizer on every owner of the kind, if anything does.
func (s *Snapshot) whyProtected(name string) object.Explanation {
	var why object.Explanation
	switch s.Policy.Protection(name) {
	case config.ProtectedByKubernetes:
		why.Message = "it is Kubernetes' own"
	case config.ProtectedBySetting:
		why.Message = "it is listed in " + v1alpha1.ProtectFinalizersKey
	case config.ProtectedByDefault:
		why.Message = "it is protected by default, as one that often guards data or billed infrastructure. " +
			"To allow it, add it to " + v1alpha1.AllowFinalizersKey + ":"
		if s.Policy.BuiltIn {
			why.Message += " in defaults, or wherever " + v1alpha1.OperatorFinalizersKey + " names it"
		} else {
			why.Fix = object.Kubectl("annotate", "crd", s.Policy.Name(), v1alpha1.AllowFinalizersKey+"="+name)
		}
	case config.Unprotected:
	}
	return why
}

// whyPaused names the mark that pauses the owner. If that is Sexton's own, it gives the command that lifts it.
func (s *Snapshot) whyPaused() object.Explanation {
	mark, marked := s.Policy.PauseMark(s.Owner.Meta)
	if !marked {
		mark = v1alpha1.PausedKey
	}
	why := object.Explanation{Message: "the owner is paused (" + mark + ")"}
	if own := mark == v1alpha1.PausedKey || mark == s.Policy.Pause.String(); own && !s.Owner.Gone {
		why.Message += ". To resume:"
		why.Fix = s.Policy.Pause.ResumeCommand(s.Owner.Meta)
	}
	return why
}

// whyHeld explains what keeps a finalizer on this owner, if anything does.
func (s *Snapshot) whyHeld(name string) object.Explanation {
	var why object.Explanation
	switch {
	case s.tooManyFinalizers():
		why.Message = fmt.Sprintf("the object has more than %d finalizers, so Sexton releases none. "+
			"Take off those that nothing needs:", config.MaxFinalizers)
		why.Fix = s.Owner.Command("edit")
	case s.OwnersUnread != nil && !s.IgnorePause:
		why.Message = object.Clip("nothing shows that its owner is not paused: " + s.OwnersUnread.Error())
	case s.Policy.HoldReason != "" && !s.IgnorePause:
		why.Message = s.Policy.HoldReason
	case s.Paused():
		why = s.whyPaused()
	case s.Owner.Protected && !s.Owner.Gone && !s.IgnorePause:
		why.Message = v1alpha1.ProtectIfKey + " is true of the owner, or cannot be evaluated. " +
			"Turn its deletion protection off, or overrule it:"
		why.Fix = s.Owner.Command("sexton release", "--ignore-pause")
	case s.Owner.RestoredFrom() != "" && !s.IgnorePause:
		why.Message = "the owner was restored so that its operator can clean up. To give that up:"
		why.Fix = s.Owner.Command("sexton release", "--ignore-pause")
	case !s.Policy.ReleaseFinalizers:
		why.Message = s.Policy.DescribeSetting(v1alpha1.ReleaseFinalizersKey, "false")
	case s.Policy.LacksFinalizerOwner(name) && !s.Forced:
		why.Message = "this is no custom resource, and no " + v1alpha1.OperatorFinalizersKey + " names it"
	}
	return why
}

// due reports whether a finalizer's deadline has passed, and Sexton enforces.
func (p *planner) due(entry *v1alpha1.FinalizerStatus) bool {
	return p.Mode == config.Enforce && entry.ReleaseAt != nil && !p.now.Before(entry.ReleaseAt.Time)
}

// mayRelease reports whether the plan may have one more release.
func (p *planner) mayRelease() bool {
	// The search for data starts from the cached dependents, so it needs them all.
	if p.readOnly || p.StakesUnread != nil || len(p.notSynced()) > 0 || p.noRoomForRecord() {
		return false
	}
	if len(p.releases) < p.Allowance {
		return true
	}
	p.throttled = true
	p.wake(p.now.Add(time.Second))
	return false
}

// releaseFrom releases a finalizer that holds a terminating dependent, if it
// was on the owner too and its deadline has passed. It returns that finalizer.
func (p *planner) releaseFrom(d Dependent) (string, bool) {
	for i := range p.Status.Finalizers {
		entry := &p.Status.Finalizers[i]
		if !p.answersFor(d, entry.Name) || !p.due(entry) {
			continue
		}
		// The deadline may have passed on the owner, so an operator that may still be there gets a moment.
		grace := min(recordAfter, time.Duration(p.Policy.ReleaseAfter)/10)
		graceEnds := d.Deleted.Add(time.Second + grace)
		if mayBeAlive(entry.OperatorState) && !p.Forced && p.now.Before(graceEnds) {
			p.wake(graceEnds)
			continue
		}
		if !p.mayRelease() {
			break
		}
		if entry.State != v1alpha1.FinalizerReleased {
			entry.ReleasedBy = p.AskedBy
		}
		p.releases = append(p.releases, Release{On: On{d.Meta}, Finalizer: entry.Name})
		return entry.Name, true
	}
	return "", false
}

// answersFor reports whether a finalizer on a dependent is the very one that was on the owner.
// The same name from another writer is another finalizer.
func (s *Snapshot) answersFor(d Dependent, finalizer string) bool {
	_, marked := config.PauseMark(d.Meta)
	paused := marked || d.Paused
	if !d.HasFinalizer(finalizer) || d.OwnPolicy || d.NeverReleased || paused && !s.IgnorePause {
		return false
	}
	if config.TooManyFinalizers(d.Meta) {
		return false
	}
	theirs := d.ManagerOf(finalizer)
	ours := link.OperatorManagers(s.Owner.Meta)
	if adder := s.adder(finalizer); adder != "" {
		ours = []string{adder}
	}
	if config.SharedFinalizer(finalizer) {
		// Its name says nothing of who wrote it, so the field manager has to.
		return slices.Contains(ours, theirs) && config.OperatorManager(theirs) && !config.SharedManager(theirs)
	}
	return theirs == "" || len(ours) == 0 || slices.Contains(ours, theirs)
}

// adder names the field manager that added a finalizer to the owner, which forgets that along with the finalizer.
func (s *Snapshot) adder(finalizer string) string {
	if previous := record.EntryOf(s.Previous, finalizer); previous != nil && previous.Manager != "" {
		return previous.Manager
	}
	return link.FinalizerManager(s.Owner.Meta, finalizer)
}

// Counted has the released owners of a kind that count toward its release-limit.
type Counted map[types.UID]CountedRelease

// A CountedRelease says where an owner was released, and until when that counts.
type CountedRelease struct {
	Namespace string
	Until     time.Time
}

// CountedIn reads from records what counts toward the limit of one CRD's kind.
func CountedIn(records []*v1alpha1.Cleanup, crd string, now time.Time) Counted {
	counted := Counted{}
	for _, cleanup := range records {
		if owner := cleanup.Spec.Owner; cleanup.Spec.CRD == crd && record.CountsTowardLimit(cleanup, now) {
			counted[owner.UID] = CountedRelease{Namespace: owner.Namespace, Until: cleanup.Status.CountsUntil.Time}
		}
	}
	return counted
}

// RoomAt is when the kind's limit next has room for a snapshot's owner. It is zero if it has now. Only the
// others are counted, so an owner whose release has begun goes on with all its finalizers.
//
// If namespaces share the limit, the releases in the owner's own count twice. So a namespace
// gets half of what the others leave, and the last release is kept for a namespace that has had none.
func (c Counted) RoomAt(s *Snapshot, now time.Time) time.Time {
	begun := now.Before(c[s.Owner.UID].Until)
	var ends []time.Time
	for uid, release := range c {
		if uid == s.Owner.UID || !now.Before(release.Until) {
			continue
		}
		ends = append(ends, release.Until)
		if s.SharesLimit && !begun && release.Namespace == s.Owner.Namespace {
			ends = append(ends, release.Until)
		}
	}
	limit := s.Policy.ReleaseLimit.Count
	if limit == 0 || len(ends) < limit {
		return time.Time{}
	}
	slices.SortFunc(ends, time.Time.Compare)
	return ends[len(ends)-limit]
}

// Limited reports whether release-limit applies to the deletion. A person's release is neither limited nor counted.
func (s *Snapshot) Limited() bool {
	return s.Policy.ReleaseLimit.Count > 0 && s.Mode == config.Enforce && !s.Forced
}

// applyLimit puts a finalizer's release off until the kind's limit has room.
func (p *planner) applyLimit(entry *v1alpha1.FinalizerStatus) {
	if !p.Limited() || entry.ReleaseAt == nil || !p.RoomAt.After(entry.ReleaseAt.Time) || !p.RoomAt.After(p.now) {
		return
	}
	p.Status.OverLimit = p.Status.OverLimit || p.due(entry)
	entry.ReleaseAt = microTime(p.RoomAt)
	entry.Reason = "at the earliest: " + v1alpha1.ReleaseLimitKey + " is " +
		p.Policy.ReleaseLimit.String() + ", and is used up"
	if p.SharesLimit {
		entry.Reason += ", or what is left is kept for other namespaces"
	}
}

// countReleases has the record that announces a release count toward the limit, so that no crash comes between the two.
func (p *planner) countReleases() {
	if p.Limited() && len(p.releases) > 0 {
		p.Status.CountsUntil = microTime(p.now.Add(p.Policy.ReleaseLimit.Period))
	}
}

// mayHaveReleased reports whether any release among some writes went through, or may have.
func mayHaveReleased(results []Result) bool {
	return slices.ContainsFunc(results, func(result Result) bool {
		_, releases := result.Write.(Release)
		return releases && !result.Refused
	})
}

package deletion

import (
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/record"
)

// known lists the operators' finalizers that are or were on the owner, those that still are first.
func (s *Snapshot) known() []string {
	names := s.Holding()
	add := func(name string) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, previous := range s.Previous.Finalizers {
		add(previous.Name)
	}
	for _, name := range config.OperatorFinalizers(s.Owner.Meta) {
		add(name)
	}
	for _, note := range link.FinalizerSources(s.Owner.Meta) {
		add(note.Finalizer)
	}
	return names
}

// Finalizers lists those whose operator matters: they hold the owner, or were on it and hold a dependent.
func (s *Snapshot) Finalizers() []string {
	holding := s.Holding()
	return slices.DeleteFunc(s.known(), func(name string) bool {
		return !slices.Contains(holding, name) && (len(holding) > 0 ||
			!slices.ContainsFunc(s.Dependents, func(d Dependent) bool { return d.Terminating() && d.HasFinalizer(name) }))
	})
}

// awaitOperator is the stage that brings the entry of each finalizer up to date, and plans the release that is due.
func (p *planner) awaitOperator() {
	pending := p.Finalizers()
	for _, name := range p.known() {
		p.Status.Finalizers = append(p.Status.Finalizers, p.carryOver(name, slices.Contains(pending, name)))
	}

	// A stale finalizer may be all that keeps a living operator from its clean-up. So the clocks of
	// one that may be alive start again with each release, including those that are still to come.
	var lastRelease time.Time
	for _, entry := range p.Status.Finalizers {
		if entry.ReleasedAt != nil && entry.ReleasedAt.After(lastRelease) {
			lastRelease = entry.ReleasedAt.Time
		}
	}
	nextRelease, released := lastRelease, false
	for _, turn := range p.turns(pending) {
		entry, announced := turn.entry, *turn.entry
		if !mayBeAlive(turn.verdict.State) || !slices.Contains(p.Holding(), entry.Name) {
			turn.restart, turn.notBefore = time.Time{}, time.Time{}
		} else {
			turn.restart, turn.notBefore = lastRelease, nextRelease
		}
		state := p.timeFinalizer(turn)
		if entry.State == v1alpha1.FinalizerReleased || !slices.Contains(p.Holding(), entry.Name) {
			continue
		}
		if until := announcedUntil(announced); p.now.Before(until) && !p.Forced {
			*entry = announced
			p.wake(until)
			continue
		}
		entry.State, entry.ReleasedBy = state, ""
		if state != v1alpha1.FinalizerWaiting || entry.ReleaseAt == nil {
			continue
		}
		if entry.ReleaseAt.After(nextRelease) {
			nextRelease = entry.ReleaseAt.Time
		}
		switch {
		case p.due(entry) && !released && p.allowed():
			// Each release changes the resource version that guards the next.
			entry.State, entry.ReleasedBy, released = v1alpha1.FinalizerReleasing, p.AskedBy, true
			// A write by an operator that was not Running is news, which the next plan must see.
			p.releases = append(p.releases, Release{On{p.Owner.Meta}, entry.Name, entry.OperatorState == v1alpha1.OperatorRunning})
		case announced.State == v1alpha1.FinalizerReleasing && announced.Reason != askedByAPerson:
			// The reply was lost, and the cache may have yet to show that the write went through.
			entry.State, entry.Reason = announced.State, announced.Reason
		}
	}
}

// announcedUntil is how long a release that a person's command has announced may still be on its way.
// It is zero for any other entry.
func announcedUntil(entry v1alpha1.FinalizerStatus) time.Time {
	if entry.State != v1alpha1.FinalizerReleasing || entry.Reason != askedByAPerson || entry.ReleaseAt == nil {
		return time.Time{}
	}
	return entry.ReleaseAt.Add(time.Minute)
}

// carryOver is a finalizer's last entry, with the news of whether it is still on the owner.
func (p *planner) carryOver(name string, pending bool) v1alpha1.FinalizerStatus {
	entry := v1alpha1.FinalizerStatus{Name: name}
	if previous := record.EntryOf(p.Previous, name); previous != nil {
		entry = *previous
	}
	entry.Manager = p.adder(name)
	// The owner may go before its dependents, whose finalizers still depend on who the operator is.
	for _, note := range link.FinalizerSources(p.Owner.Meta) {
		if note.Finalizer == name && !link.AddedByPipeline(p.Owner.Meta, name) {
			entry.Account, entry.InPod = note.Account, note.InPod
		}
	}
	switch {
	case slices.Contains(p.Holding(), name):
	case entry.State == v1alpha1.FinalizerReleased:
	case entry.State == v1alpha1.FinalizerReleasing:
		// The write went through, and its reply or this process was lost.
		entry.State, entry.ReleasedAt = v1alpha1.FinalizerReleased, microTime(p.now)
	default:
		entry.State = v1alpha1.FinalizerRemoved
		if !pending && len(p.notSynced()) == 0 {
			stopClocks(&entry) // Its operator was in time, and gets a new deadline for the dependents.
		}
	}
	return entry
}

// A turn is one finalizer's in the order of release.
type turn struct {
	entry   *v1alpha1.FinalizerStatus
	verdict operator.Health
	// restart is when another finalizer's release last started its clocks again, and notBefore when one next will.
	restart, notBefore time.Time
}

// turns orders finalizers: those whose operator cannot work, and then the last in the list first.
func (p *planner) turns(names []string) []turn {
	var dead, alive []turn
	for _, name := range slices.Backward(names) {
		if t := (turn{entry: record.EntryOf(p.Status, name), verdict: p.operatorHealth(name)}); mayBeAlive(t.verdict.State) {
			alive = append(alive, t)
		} else {
			dead = append(dead, t)
		}
	}
	return append(dead, alive...)
}

func mayBeAlive(state v1alpha1.OperatorState) bool {
	return state == v1alpha1.OperatorRunning || state == v1alpha1.OperatorUnknown
}

func (p *planner) operatorHealth(finalizer string) operator.Health {
	verdict := p.Operators[finalizer].Judge(p.now)
	manager, wrote := operator.LastWrite(p.Owner.Meta, finalizer)
	if fresh := min(operator.FreshWrite, time.Duration(p.Policy.ReleaseAfterGone)); p.now.Sub(wrote) < fresh && verdict.State != v1alpha1.OperatorRunning {
		verdict = operator.NewHealth(v1alpha1.OperatorRunning, "%q has just written to the owner", manager)
		verdict.RecentlyRestarted = true
	}
	return verdict
}

// timeFinalizer runs a finalizer's clocks. It returns the state that goes with them.
func (p *planner) timeFinalizer(t turn) v1alpha1.FinalizerState {
	entry, verdict := t.entry, t.verdict
	entry.OperatorState, entry.Evidence = verdict.State, object.Clip(verdict.Evidence)
	p.wake(p.now.Add(operator.PollInterval(p.Policy, p.Backlog))) // No watch shows how an operator is doing.

	if state, why := p.Hold(entry.Name); state != "" {
		entry.Reason = why.String()
		stopClocks(entry)
		return state
	}
	p.runClocks(entry, verdict, t.restart)
	p.setDeadline(entry, t.notBefore)
	p.limit(entry)
	switch {
	case entry.ReleaseAt == nil && mayBeAlive(verdict.State) && !p.releaseAfterApplies() && !p.Policy.BuiltIn:
		return p.leaveToOperator(entry)
	case entry.ReleaseAt == nil:
		entry.Reason = "no deadline applies while the operator is " + string(verdict.State)
		return v1alpha1.FinalizerHeld
	case p.Mode != config.Enforce && !p.now.Before(entry.ReleaseAt.Time):
		return v1alpha1.FinalizerWouldRelease
	}
	p.wake(entry.ReleaseAt.Time)
	return v1alpha1.FinalizerWaiting
}

// leaveToOperator waits, with no deadline, for an operator that may be at work. After a while it asks for a person.
func (p *planner) leaveToOperator(entry *v1alpha1.FinalizerStatus) v1alpha1.FinalizerState {
	entry.Reason = "its operator may still finish, or be refusing on purpose, and " + v1alpha1.ReleaseAfterKey + " is not set"
	if until := entry.WaitingSince.Add(operatorPatience); p.now.Before(until) {
		p.wake(until)
		return v1alpha1.FinalizerWaiting
	}
	return v1alpha1.FinalizerHeld
}

// Hold says why a finalizer is not released at any time. The state is empty if it may be.
func (s *Snapshot) Hold(name string) (v1alpha1.FinalizerState, object.Explanation) {
	state, why := v1alpha1.FinalizerProtected, object.Explanation{}
	switch protection := s.Policy.Protection(name); {
	case protection == config.ProtectedByKubernetes:
		why.Message = "it is Kubernetes' own"
	case protection == config.ProtectedBySetting:
		why.Message = "it is listed in " + v1alpha1.ProtectFinalizersKey
	case protection == config.ProtectedByDefault:
		why.Message = "it is protected by default, as one that often guards data or billed infrastructure. To allow it, add it to " + v1alpha1.AllowFinalizersKey + ":"
		why.Fix = object.Kubectl("annotate", "crd", s.Policy.Name(), v1alpha1.AllowFinalizersKey+"="+name)
		if s.Policy.BuiltIn {
			why.Message, why.Fix = why.Message+" in defaults, or wherever "+v1alpha1.OperatorFinalizersKey+" names it", ""
		}
	case s.OwnersUnread != nil && !s.IgnorePause:
		state, why.Message = v1alpha1.FinalizerHeld, object.Clip("nothing shows that its owner is not paused: "+s.OwnersUnread.Error())
	case s.Policy.Restraint != "" && !s.IgnorePause:
		state, why.Message = v1alpha1.FinalizerHeld, s.Policy.Restraint
	case s.Paused():
		key, _ := s.Policy.PauseMark(s.Owner.Meta)
		state, why.Message = v1alpha1.FinalizerHeld, "the owner is paused ("+key+")"
	case s.Owner.Protected && !s.Owner.Gone && !s.IgnorePause:
		state = v1alpha1.FinalizerHeld
		why.Message = v1alpha1.ProtectIfKey + " is true of the owner, or cannot be evaluated. Turn its deletion protection off, or overrule it:"
		why.Fix = s.Owner.Command("sexton release", "--ignore-pause")
	case s.Owner.RestoredFrom() != "" && !s.IgnorePause:
		state, why.Message = v1alpha1.FinalizerHeld, "the owner was restored so that its operator can clean up. To give that up:"
		why.Fix = s.Owner.Command("sexton release", "--ignore-pause")
	case !s.Policy.ReleaseFinalizers:
		state, why.Message = v1alpha1.FinalizerHeld, s.Policy.Says(v1alpha1.ReleaseFinalizersKey, "false")
	case s.Policy.LacksFinalizerOwner(name) && !s.Forced:
		state, why.Message = v1alpha1.FinalizerHeld, "this is no custom resource, and no "+v1alpha1.OperatorFinalizersKey+" names it"
	default:
		state = ""
	}
	why.Reason = v1alpha1.Reason(state)
	return state, why
}

func (p *planner) due(entry *v1alpha1.FinalizerStatus) bool {
	return p.Mode == config.Enforce && entry.ReleaseAt != nil && !p.now.Before(entry.ReleaseAt.Time)
}

// allowed reports whether the plan may have one more release.
func (p *planner) allowed() bool {
	if p.readOnly || p.StakesUnread != nil {
		return false
	}
	if len(p.releases) < p.Allowance {
		return true
	}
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
		if at := d.Deleted.Add(time.Second + grace); mayBeAlive(entry.OperatorState) && !p.Forced && p.now.Before(at) {
			p.wake(at)
			continue
		}
		if !p.allowed() {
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
	_, paused := config.PauseMark(d.Meta)
	if !d.HasFinalizer(finalizer) || d.OwnPolicy || d.NeverReleased || paused && !s.IgnorePause {
		return false
	}
	theirs, ours := d.ManagerOf(finalizer), link.OperatorManagers(s.Owner.Meta)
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
	return link.Adder(s.Owner.Meta, finalizer)
}

package link

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// FinalizerUse is what a kind's owners have shown of how its operator uses finalizers. Of two, the greater counts.
//
// It helps to decide which owners get Sexton's finalizer. Some operators add their own only to an empty
// list, or start work only then. Others take an owner that outlives their finalizer for a live one.
type FinalizerUse int

const (
	// NoFinalizers means that no owner has had one.
	NoFinalizers FinalizerUse = iota
	// SomeFinalizers means that finalizers came with the owners' specs, which shows nothing of the operator.
	SomeFinalizers
	// AddedFirst means that the operator adds one, but has not been seen to do so behind Sexton's.
	AddedFirst
	// AddedBehindSextons means that Sexton's finalizer does not keep the operator from adding its own.
	AddedBehindSextons
)

// FinalizerUseOf is what one owner shows.
func FinalizerUseOf(owner *object.Meta) FinalizerUse {
	use := NoFinalizers
	own := slices.Index(owner.Finalizers, v1alpha1.Finalizer)
	names := config.OperatorFinalizers(owner)
	for _, name := range names[:min(len(names), maxSources)] {
		switch {
		case AddedByPipeline(owner, name):
			use = max(use, SomeFinalizers)
		case own >= 0 && own < slices.Index(owner.Finalizers, name):
			return AddedBehindSextons
		default:
			use = AddedFirst
		}
	}
	return use
}

// WantsFinalizer reports whether an owner that is not being deleted should have Sexton's finalizer. had is true
// if the owner has had the finalizer until now.
func WantsFinalizer(owner *object.Meta, had bool, p *config.Policy, use FinalizerUse) bool {
	switch {
	case p.InjectFinalizer != config.InjectAuto:
		return p.InjectFinalizer == config.InjectAlways
	case owner.FinalizersInGit:
		return false // Argo CD would show the owner as OutOfSync for ever.
	case len(config.OperatorFinalizers(owner)) > 0:
		return true
	case had:
		return use != AddedFirst // The operator may have passed this owner over because of Sexton's.
	}
	return use == NoFinalizers
}

// LivingOwner is all that is known of an owner that is not being deleted.
type LivingOwner struct {
	Owner     *object.Meta
	Policy    *config.Policy
	Namespace config.Namespace
	Mode      config.Mode
	Witness   Witness
	// FinalizerUse is that of its kind.
	FinalizerUse FinalizerUse
	// LabelLinked is true if a dependent is linked to the owner by label only.
	LabelLinked bool
	// NotSynced is true while some dependents have yet to be listed, so that a false LabelLinked proves nothing.
	NotSynced bool
}

// FinalizerChange is what a living owner needs, so that it has Sexton's
// finalizer exactly while Sexton enforces and the settings want it there.
type FinalizerChange int

// The changes to Sexton's finalizer.
const (
	FinalizerStays FinalizerChange = iota
	FinalizerIsMissing
	FinalizerIsUnwanted
)

// FinalizerChange decides about Sexton's finalizer.
func (l LivingOwner) FinalizerChange() FinalizerChange {
	has := l.Owner.HasFinalizer(v1alpha1.Finalizer)
	wanted := l.Mode == config.Enforce && WantsFinalizer(l.Owner, has, l.Policy, l.FinalizerUse)
	switch {
	case has == wanted, l.Mode == config.Misconfigured, l.Mode == config.Enforce && l.Namespace.Gone:
		return FinalizerStays
	case wanted:
		return FinalizerIsMissing
	}
	return FinalizerIsUnwanted
}

// OwnerWrite is a request that brings an owner to admission.
type OwnerWrite struct {
	// Old is nil for a create.
	Owner, Old   *object.Meta
	Writer       Writer
	Policy       *config.Policy
	Mode         config.Mode
	FinalizerUse FinalizerUse
	// HasWitness shows that the owner has dependents that Kubernetes would not collect. It matters only if
	// EndsCleanup is true.
	HasWitness bool
}

// Decide is what admission does to the owner: it adds or removes Sexton's finalizer, and records who adds others.
func (w OwnerWrite) Decide() object.Edit {
	var edit object.Edit
	if w.Mode < config.Misconfigured {
		return edit
	}
	has := w.Owner.HasFinalizer(v1alpha1.Finalizer)
	wanted := w.wantsFinalizer()
	switch {
	case has && !wanted:
		edit = RemoveFinalizer(w.Owner)
	case wanted && !has:
		at := len(w.Owner.Finalizers)
		if w.hadFinalizer() {
			// With the finalizer back in its old place, a write that only removed it changes nothing at all.
			at = min(at, slices.Index(w.Old.Finalizers, v1alpha1.Finalizer))
		}
		edit.Finalizers = new(slices.Insert(slices.Clone(w.Owner.Finalizers), at, v1alpha1.Finalizer))
	}
	writer := w.Writer
	if w.Mode == config.Misconfigured && !has {
		writer = Writer{} // The owner lacks Sexton's finalizer, so its sources are kept but none is added.
	}
	edit.Annotate(w.Owner, v1alpha1.AddedByKey, nextSources(w.Owner, w.Old, writer, w.Policy))
	return edit
}

// EndsCleanup reports whether the write takes the operator's last finalizer off a terminating owner that has
// Sexton's, while inject-finalizer is auto.
func (w OwnerWrite) EndsCleanup() bool {
	if w.Policy.InjectFinalizer != config.InjectAuto || !w.hadFinalizer() || !w.Old.Terminating() {
		return false
	}
	return len(config.OperatorFinalizers(w.Old)) > 0 && len(config.OperatorFinalizers(w.Owner)) == 0
}

func (w OwnerWrite) hadFinalizer() bool {
	return w.Old != nil && w.Old.HasFinalizer(v1alpha1.Finalizer)
}

func (w OwnerWrite) wantsFinalizer() bool {
	has := w.Owner.HasFinalizer(v1alpha1.Finalizer)
	had := w.hadFinalizer()
	if w.Old == nil || !w.Old.Terminating() {
		// Only the controller takes the finalizer off an owner that is not being deleted.
		mayAdd := w.Mode == config.Enforce || had
		return has || mayAdd && WantsFinalizer(w.Owner, had, w.Policy, w.FinalizerUse)
	}
	switch {
	case !had:
		// A writer with a stale copy may send the finalizer back. Kubernetes refuses a new one on a terminating object.
		return false
	case w.EndsCleanup() && !w.neededAfterOperator() && !removesByHand(w.Writer, w.Old, w.Policy):
		return false
	case has || w.Policy.InjectFinalizer == config.InjectNever:
		return has
	}
	// A person may remove Sexton's finalizer alone, as a way out. An operator that clears the list removes others too.
	others := w.Old.FinalizersWithout(v1alpha1.Finalizer)
	return !sets.New(w.Owner.Finalizers...).HasAll(others...)
}

// neededAfterOperator reports whether Sexton's finalizer is needed after the operator's. A paused
// owner that still has the finalizer may have dependents whose references have yet to be taken back.
func (w OwnerWrite) neededAfterOperator() bool {
	_, paused := w.Policy.PauseMark(w.Owner)
	return w.Policy.CollectDependents && (w.HasWitness || paused || !w.Policy.Deleted.IsZero())
}

// AddFinalizer is the edit that puts Sexton's finalizer on an object.
func AddFinalizer(m *object.Meta) object.Edit { return WithFinalizer(m, v1alpha1.Finalizer) }

// WithFinalizer is the edit that puts a finalizer on an object.
func WithFinalizer(m *object.Meta, finalizer string) object.Edit {
	return object.Edit{Finalizers: new(append(slices.Clone(m.Finalizers), finalizer))}
}

// RemoveFinalizer is the edit that takes Sexton's finalizer off an object.
func RemoveFinalizer(m *object.Meta) object.Edit { return WithoutFinalizers(m, v1alpha1.Finalizer) }

// WithoutFinalizers is the edit that takes some finalizers off an object. It is empty if the object has none of them.
func WithoutFinalizers(m *object.Meta, finalizers ...string) object.Edit {
	if !slices.ContainsFunc(finalizers, m.HasFinalizer) {
		return object.Edit{}
	}
	rest := slices.DeleteFunc(slices.Clone(m.Finalizers), func(name string) bool {
		return slices.Contains(finalizers, name)
	})
	return object.Edit{Finalizers: &rest}
}

package link

import (
	"cmp"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

var leaseKind = schema.GroupKind{Group: "coordination.k8s.io", Kind: "Lease"}

// IsWitness reports whether an object is a witness.
func IsWitness(m *object.Meta) bool { return m.Resource.GroupKind() == leaseKind && Witnessed(m) != "" }

// Witnessed is the UID of the owner that a witness is labelled with.
func Witnessed(witness *object.Meta) types.UID {
	uid, _ := witness.Labels.Get(v1alpha1.WitnessKey)
	return types.UID(uid)
}

// WitnessAt is where an owner's witness belongs: beside it, since no reference
// may cross namespaces, or in Sexton's own namespace if it has none.
func WitnessAt(owner *object.Meta, policies *config.Set) types.NamespacedName {
	return types.NamespacedName{
		Namespace: cmp.Or(owner.Namespace, policies.OwnNamespace()),
		Name:      "sexton-" + strings.ToLower(string(owner.UID)),
	}
}

// InPlace reports whether a Lease is where an owner's witness belongs.
func InPlace(witness, owner *object.Meta, policies *config.Set) bool {
	return WitnessAt(owner, policies) == types.NamespacedName{Namespace: witness.Namespace, Name: witness.Name}
}

// WitnessedOwner is the owner that a witness names, if the witness is where that owner's belongs.
func WitnessedOwner(witness *object.Meta, policies *config.Set) (*object.Meta, bool) {
	key, err := ParseOwner(witness.Annotations[v1alpha1.WitnessOfKey])
	p := policies.Kind(key.Kind)
	if err != nil || p == nil || p.Resource.Namespaced != (key.Namespace != "") {
		return nil, false
	}
	owner := &object.Meta{
		Resource:  p.Resource,
		Namespace: key.Namespace,
		Name:      key.Name,
		UID:       Witnessed(witness),
		Deleted:   witness.Deleted,
	}
	return owner, InPlace(witness, owner, policies)
}

// Witness is the Lease that references an owner so as to show how it was deleted.
type Witness struct {
	// Meta is nil if there is none.
	*object.Meta
	// At is where it belongs.
	At types.NamespacedName
}

// Sealed reports whether the witness was in place before its owner's deletion
// began. One from a backup has another UID than the one that it was sealed with.
func (w Witness) Sealed() bool {
	return w.Meta != nil && w.Annotations[v1alpha1.WitnessSealKey] == string(w.UID)
}

// MisstatesPause reports whether a witness that exists is wrong about whether its owner is paused.
func (w Witness) MisstatesPause(owner *object.Meta, p *config.Policy) bool {
	_, ownerPaused := p.PauseMark(owner)
	return ownerPaused != config.AsksForPause(w.Annotations)
}

// PausesOwner reports whether a person has paused the owner by a label on the witness. That is the way for whoever may
// not get past a dead webhook which refuses the mark on the owner. The annotation is only Sexton's copy of a pause.
func (w Witness) PausesOwner() bool {
	return w.Meta != nil && config.AsksForPause(maps.Collect(w.Labels.All()))
}

// IsRestoredWitness reports whether a Lease's seal shows that it is a backup's copy of a witness that Sexton made.
func IsRestoredWitness(lease *object.Meta) bool {
	return lease.Annotations[v1alpha1.WitnessSealKey] != "" && !Witness{Meta: lease}.Sealed()
}

// Seal asks for a witness to be made if it does not exist, and to be sealed: annotated with its own UID.
type Seal struct {
	Witness Witness
	// policy holds in the owner's namespace.
	policy *config.Policy
}

// NewSeal makes the Seal of an owner's witness.
func NewSeal(witness Witness, p *config.Policy) *Seal { return &Seal{Witness: witness, policy: p} }

// Edit is the edit that makes a witness count. It copies the owner's pause, which would otherwise go with the owner.
func (s Seal) Edit(witness, owner *object.Meta) object.Edit {
	pause := ""
	if _, paused := s.policy.PauseMark(owner); paused {
		pause = "true"
	}
	var edit object.Edit
	edit.Annotate(witness, v1alpha1.WitnessSealKey, string(witness.UID))
	edit.Annotate(witness, v1alpha1.PausedKey, pause)
	return edit
}

// WitnessChange is what a living owner needs, so that it has a sound witness exactly while it has label links.
type WitnessChange struct {
	// Delete is the witness to delete first, if any.
	Delete *object.Meta
	// Seal is the witness to put in place, if any.
	Seal *Seal
}

// WitnessChange decides about the witness.
func (l LivingOwner) WitnessChange() WitnessChange {
	witness := l.Witness
	switch {
	case l.Mode < config.Misconfigured:
		return WitnessChange{Delete: witness.Meta}
	case l.Mode != config.Enforce || l.Namespace.Gone || !l.Namespace.Deleted.IsZero():
		// In a terminating namespace the old witness must serve, because no new one can be made.
		return WitnessChange{}
	case !l.LabelLinked && l.NotSynced:
		return WitnessChange{}
	case !l.LabelLinked:
		return WitnessChange{Delete: witness.Meta}
	case witness.Meta == nil:
		return WitnessChange{Seal: NewSeal(witness, l.Policy)}
	}

	_, attached := witness.ReferenceTo(l.Owner.UID)
	switch {
	case !attached || witness.Terminating():
		return WitnessChange{Delete: witness.Meta, Seal: NewSeal(Witness{At: witness.At}, l.Policy)}
	case !witness.Sealed() || witness.MisstatesPause(l.Owner, l.Policy):
		return WitnessChange{Seal: NewSeal(witness, l.Policy)}
	}
	return WitnessChange{}
}

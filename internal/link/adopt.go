package link

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// adopt links the object to the owners that its hints name.
func (d *draft) adopt() {
	if referencesOptedIn(d.references, d.links, d.Policies) {
		return
	}
	for _, hint := range d.hints {
		owner, found := d.hintedOwner(hint)
		if !found || !d.mayLink(owner, hint) {
			continue
		}
		if hint.Evidence == v1alpha1.EvidenceRule {
			if len(d.links) > 0 || !d.knowsCreator(hint) {
				continue
			}
			creatorSeen := d.Write != nil
			if reason := whyRuleFails(d.Object, owner, d.hints, d.Owners, d.Policies, creatorSeen); reason != "" {
				d.report(owner.Meta, reason)
				continue
			}
		}
		if d.mode(hint.Policy, owner.Namespace) == config.Enforce {
			d.link(owner, hint.Policy, hint.Evidence)
		} else {
			d.reportMode(owner, hint.Policy, hint.Evidence)
		}
	}
}

// mayLink reports whether the object is not yet tied to the owner, and nothing in its past forbids a link.
func (d *draft) mayLink(owner Owner, hint OwnerHint) bool {
	if hasLinkTo(d.links, owner.UID) || d.hasReference(owner.UID) {
		return false
	}
	return owner.mayAdopt(d.Object) && blockedByMark(d.mark, hint.Evidence) == "" && !d.mayBeOrphanOf(hint)
}

// mayBeOrphanOf reports whether the object is still linked to an earlier owner of the hint's name, whose
// deletion may have orphaned the object.
func (d *draft) mayBeOrphanOf(hint OwnerHint) bool {
	return slices.ContainsFunc(d.links, func(l Link) bool {
		earlier, known := d.Owners.withUID(l.Owner)
		return l.Key == hint.Owner.Digest() && l.Form != Pending && (!known || earlier.Orphaning)
	})
}

// hintedOwner returns the owner that a hint names, if the object may be linked to that owner now.
func (d *draft) hintedOwner(hint OwnerHint) (Owner, bool) {
	owner, found := d.Owners.present(hint.Owner.Digest())
	if !d.bringsNewEvidence() {
		// An orphan request may cover an object that was already there, so a terminating owner does not adopt it.
		return owner, found && !owner.Terminating()
	}
	if !found && d.isCreate() && len(d.links) == 0 && !d.anyHintedOwnerExists() {
		// An operator that has yet to notice that the owner went creates its children again.
		owner, found = d.Owners.find(func(o Owner) bool { return o.Gone && o.Key() == hint.Owner })
		found = found && (hint.Evidence == v1alpha1.EvidenceRule || d.writtenByOperator(owner, hint.Policy))
	}
	pending := slices.ContainsFunc(d.links, func(l Link) bool { return l.Form == Pending })
	return owner, found && !owner.Orphaning && (!pending || !owner.Terminating())
}

// bringsNewEvidence reports whether the request creates the object, or changes its owner annotation.
func (d *draft) bringsNewEvidence() bool {
	if d.isUpdate() {
		return d.Write.Old.Annotations[v1alpha1.OwnerKey] != d.Object.Annotations[v1alpha1.OwnerKey]
	}
	return d.isCreate()
}

func (d *draft) anyHintedOwnerExists() bool {
	return slices.ContainsFunc(d.hints, func(hint OwnerHint) bool {
		_, found := d.Owners.present(hint.Owner.Digest())
		return found
	})
}

// knowsCreator reports whether there is a way to tell that the operator created the object. Admission must see the
// operator's own create request. The controller can always go by field managers.
func (d *draft) knowsCreator(hint OwnerHint) bool {
	return d.Write == nil || d.Write.createdByOperator(d.Object, hint.Policy)
}

// createdByOperator reports whether the request is a create by one of the users whose objects the rule links.
func (w *Write) createdByOperator(m *object.Meta, p *config.Policy) bool {
	return w.Old == nil && slices.Contains(p.Creators(m.Resource.GroupKind()), w.Username)
}

// whyRuleFails says why a match of the rule is not enough for a link. The reason is empty if the match is enough.
// creatorSeen is true if admission has seen the operator create the object.
func whyRuleFails(
	m *object.Meta, owner Owner, hints []OwnerHint, owners Owners, policies *config.Set, creatorSeen bool,
) v1alpha1.Reason {
	switch {
	case !creatorSeen && !madeByOperator(m, owner.Meta), fitsForeignStatefulSet(m, owner, owners, policies):
		return v1alpha1.ReasonCreatorUnknown
	case hasOtherOwner(owner, hints, owners):
		return v1alpha1.ReasonSeveralOwners
	}
	return ""
}

// hasOtherOwner reports whether the hints name another owner that exists, or that has just orphaned its dependents.
func hasOtherOwner(owner Owner, hints []OwnerHint, owners Owners) bool {
	return slices.ContainsFunc(hints, func(hint OwnerHint) bool {
		_, found := owners.find(func(o Owner) bool { return o.Key() == hint.Owner && (!o.Gone || o.Orphaning) })
		return found && hint.Owner != owner.Key()
	})
}

// referencesOptedIn reports whether the operator has given the object an
// owner of an opted-in kind, which outranks every hint.
func referencesOptedIn(references []metav1.OwnerReference, links []Link, policies *config.Set) bool {
	if slices.ContainsFunc(links, func(l Link) bool { return l.Evidence == v1alpha1.EvidenceReference }) {
		return true // The link replaced an illegal reference of the operator's.
	}
	return slices.ContainsFunc(references, func(ref metav1.OwnerReference) bool {
		p := policies.Kind(KindOf(ref))
		return p != nil && p.Mode > config.Off && !hasLinkTo(links, ref.UID)
	})
}

// link adds a link to the owner, in the form that suits both objects.
func (d *draft) link(owner Owner, p *config.Policy, evidence v1alpha1.Evidence) {
	replacesReference := evidence == v1alpha1.EvidenceReference
	newEvidence := d.isCreate() || d.isUpdate() && !replacesReference
	form := ByLabel
	switch {
	case !replacesReference && d.takesReference(owner, p):
		form = ByReference
		if d.Write == nil && d.Object.Resource.Group == config.RBACGroup {
			form = ByReferenceOnly
		}
		if !d.hasReference(owner.UID) {
			d.references = append(d.references, owner.AsOwner())
		}
	case owner.Terminating() && newEvidence:
		form = ByLabelAfterDeletion
	}
	d.links = append(d.links, newLink(owner.Meta, form, evidence))
	d.verdict.Linked = true
}

// takesReference reports whether the link can be an owner reference.
func (d *draft) takesReference(owner Owner, p *config.Policy) bool {
	if !p.WritesReferences() || owner.Gone || !Legal(d.Object, owner.Meta) {
		return false
	}
	if d.trackedByArgo(owner, p) {
		return false // Argo CD stops pruning an object that has an owner reference.
	}
	// The garbage collector would follow a reference in spite of a pause, or of another owner's label link.
	sharedByLabel := slices.ContainsFunc(d.links, func(l Link) bool {
		return l.Owner != owner.UID && l.Form == ByLabel
	})
	return !d.paused(owner, p) && !sharedByLabel
}

func (d *draft) paused(owner Owner, p *config.Policy) bool {
	_, marked := p.In(d.Policies.Namespace(owner.Namespace)).PauseMark(owner.Meta)
	return marked
}

// trackedByArgo reports whether Argo CD may be tracking the object. Helm and operators use Argo CD's tracking label
// too, and only field managers tell them apart. Admission sees no field managers, so it leaves a link in the form that
// the link has. For a new link it assumes Argo CD, unless it sees the operator create the object.
func (d *draft) trackedByArgo(owner Owner, p *config.Policy) bool {
	if config.AppliedByArgo(d.Object) {
		return true
	}
	if d.Write == nil || !config.HasArgoLabel(d.Object) || d.Write.createdByOperator(d.Object, p) {
		return false
	}
	links := Of(d.Object)
	if d.Write.Old != nil {
		links = append(links, Of(d.Write.Old)...)
	}
	i := indexOfLink(links, owner.UID)
	return i < 0 || !links[i].referenced()
}

// madeByOperator judges the creator of an object that admission did not see. The object must be no older than the
// owner, and written by the field manager that writes the owner's status or finalizer. That manager must have written
// all of the content, because an operator may edit a user's object, and Kubernetes binds a user's PVC.
// A manager's name that other programs write under too proves nothing.
func madeByOperator(m, owner *object.Meta) bool {
	return madeBy(m, owner, slices.DeleteFunc(OperatorManagers(owner), config.SharedManager))
}

// LooksMadeByOperator reports whether the operator created an object, if no other program shares its field
// manager's name.
func LooksMadeByOperator(m, owner *object.Meta) bool {
	return madeBy(m, owner, OperatorManagers(owner))
}

func madeBy(m, owner *object.Meta, operators []string) bool {
	if m.Created.Before(owner.Created) {
		return false
	}
	operatorWrote := false
	onlyAtCreation := true // All of the operator's writes date from the object's creation.
	var others []object.Manager
	for _, manager := range m.Managers {
		onlyStatus := manager.Status && !manager.Content
		switch {
		case onlyStatus, manager.Name == v1alpha1.FieldManager:
			// Neither shows who created the object.
		case slices.Contains(operators, manager.Name), config.CreatesForOperator(manager.Name, m.Resource.GroupKind()):
			operatorWrote = true
			onlyAtCreation = onlyAtCreation && !manager.Wrote.After(m.Created)
		default:
			others = append(others, manager)
		}
	}
	// Whoever wrote only metadata may still have created the object, unless the operator came first.
	return operatorWrote && !slices.ContainsFunc(others, func(other object.Manager) bool {
		return other.Content || !onlyAtCreation || !other.Wrote.After(m.Created)
	})
}

// OperatorManagers lists the field managers that stand for an owner's operator.
func OperatorManagers(owner *object.Meta) []string {
	writers := 0
	for _, manager := range owner.Managers {
		if manager.Content {
			writers++
		}
	}
	var names []string
	for _, manager := range owner.Managers {
		// A finalizer that came with the spec is the user's.
		wroteSpec := manager.Content && writers == 1
		addedFinalizer := len(manager.Finalizers) > 0 && !wroteSpec
		if config.OperatorManager(manager.Name) && (manager.Status || addedFinalizer) {
			names = append(names, manager.Name)
		}
	}
	return names
}

package link

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// adopt links the object to the owners that its claims name.
func (d *draft) adopt() {
	if referencesOptedIn(d.references, d.links, d.Policies) {
		return
	}
	for _, c := range d.claims {
		owner, found := d.claimed(c)
		if !found || !owner.mayClaim(d.Object) || indexOf(d.links, owner.UID) >= 0 || d.hasReference(owner.UID) || barred(d.mark, c.Evidence) != "" || d.mayBeOrphanOf(c) {
			continue
		}
		if c.Evidence == v1alpha1.EvidenceRule {
			if len(d.links) > 0 || !d.mayJudgeRule(c) {
				continue
			}
			if doubt := ruleDoubt(d.Object, owner, d.claims, d.Owners, d.Policies, d.Write != nil); doubt != "" {
				d.report(owner.Meta, doubt)
				continue
			}
		}
		if d.mode(c.Policy, owner.Namespace) == config.Enforce {
			d.link(owner, c.Policy, c.Evidence)
		} else {
			d.reportMode(owner, c.Policy, c.Evidence)
		}
	}
}

// mayBeOrphanOf reports whether the object is still linked to an earlier owner of the claim's name that may have orphaned it.
func (d *draft) mayBeOrphanOf(c OwnerHint) bool {
	return slices.ContainsFunc(d.links, func(l Link) bool {
		earlier, known := d.Owners.withUID(l.Owner)
		return l.Key == c.Owner.Digest() && l.Form != Pending && (!known || earlier.Orphaning)
	})
}

// claimed returns the owner that a claim names, if the object may be linked to it now.
func (d *draft) claimed(c OwnerHint) (Owner, bool) {
	owner, found := d.Owners.present(c.Owner.Digest())
	if w := d.Write; w == nil || w.Old != nil && w.Old.Annotations[v1alpha1.OwnerKey] == d.Object.Annotations[v1alpha1.OwnerKey] {
		// Whether an orphan request covers a stored object is for the planner to say, unless this write adopts it.
		return owner, found && !owner.Terminating()
	}
	if !found && d.Write.Old == nil && len(d.links) == 0 && !d.anyPresent() {
		// An operator that has yet to notice that the owner went creates its children again.
		owner, found = d.Owners.find(func(o Owner) bool { return o.Gone && o.Key() == c.Owner })
		found = found && (c.Evidence == v1alpha1.EvidenceRule || d.writtenByOperator(owner, c.Policy))
	}
	pending := slices.ContainsFunc(d.links, func(l Link) bool { return l.Form == Pending })
	return owner, found && !owner.Orphaning && (!pending || !owner.Terminating())
}

func (d *draft) anyPresent() bool {
	return slices.ContainsFunc(d.claims, func(c OwnerHint) bool {
		_, found := d.Owners.present(c.Owner.Digest())
		return found
	})
}

// mayJudgeRule reports whether admission can tell that the operator creates the object.
// The controller can always judge, by field managers.
func (d *draft) mayJudgeRule(c OwnerHint) bool {
	return d.Write == nil || d.Write.creates(d.Object, c.Policy)
}

func (w *Write) creates(m *object.Meta, p *config.Policy) bool {
	return w.Old == nil && slices.Contains(p.Creators(m.Resource.GroupKind()), w.Username)
}

// ruleDoubt says why a match of the rule is not enough, if it is not.
func ruleDoubt(m *object.Meta, owner Owner, claims []OwnerHint, owners Owners, policies *config.Set, creatorSeen bool) v1alpha1.Reason {
	switch {
	case !creatorSeen && !madeByOperator(m, owner.Meta), fitsForeignSet(m, owner, owners, policies):
		return v1alpha1.ReasonCreatorUnknown
	case hasRival(owner, claims, owners):
		return v1alpha1.ReasonSeveralOwners
	}
	return ""
}

// hasRival reports whether the claims name another owner that exists, or that has just orphaned its dependents.
func hasRival(owner Owner, claims []OwnerHint, owners Owners) bool {
	return slices.ContainsFunc(claims, func(c OwnerHint) bool {
		_, found := owners.find(func(o Owner) bool { return o.Key() == c.Owner && (!o.Gone || o.Orphaning) })
		return found && c.Owner != owner.Key()
	})
}

// referencesOptedIn reports whether the operator has given the object an
// owner of an opted-in kind, which outranks every claim.
func referencesOptedIn(references []metav1.OwnerReference, links []Link, policies *config.Set) bool {
	return slices.ContainsFunc(links, func(l Link) bool { return l.Evidence == v1alpha1.EvidenceReference }) ||
		slices.ContainsFunc(references, func(ref metav1.OwnerReference) bool {
			p := policies.Kind(KindOf(ref))
			return p != nil && p.Mode > config.Off && indexOf(links, ref.UID) < 0
		})
}

func (d *draft) link(owner Owner, p *config.Policy, evidence v1alpha1.Evidence) {
	form := ByLabel
	switch {
	case evidence != v1alpha1.EvidenceReference && d.takesReference(owner, p):
		form = ByReference
		if d.Write == nil && d.Object.Resource.Group == config.RBACGroup {
			form = Bare
		}
		if !d.hasReference(owner.UID) {
			d.references = append(d.references, owner.AsOwner())
		}
	case owner.Terminating() && d.Write != nil && (d.Write.Old == nil || evidence != v1alpha1.EvidenceReference):
		form = Late
	}
	d.links = append(d.links, newLink(owner.Meta, form, evidence))
	d.verdict.Linked = true
}

// takesReference reports whether the link can be an owner reference. Argo CD stops pruning an object that
// has one. The garbage collector would follow one in spite of a pause, or of another owner's label link.
func (d *draft) takesReference(owner Owner, p *config.Policy) bool {
	sharedByLabel := slices.ContainsFunc(d.links, func(l Link) bool { return l.Owner != owner.UID && l.Form == ByLabel })
	return p.WritesReferences() && !owner.Gone && Legal(d.Object, owner.Meta) &&
		!d.trackedByArgo(owner, p) && !paused(owner, p) && !sharedByLabel
}

func paused(owner Owner, p *config.Policy) bool {
	_, marked := p.PauseMark(owner.Meta)
	return marked
}

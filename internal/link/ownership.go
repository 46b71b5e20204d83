package link

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Ownership is how an object belongs to an owner that is being deleted.
type Ownership struct {
	Evidence v1alpha1.Evidence
	// Against is why the evidence does not count, if it does not.
	Against v1alpha1.Reason
	// Linked is true if Sexton has a link to take back, should the object stay.
	Linked bool
	// Referenced is true if the object has a reference with the owner's UID,
	// which the garbage collector would have stripped had it been orphaned.
	Referenced bool
	// Followed is true if the garbage collector can follow that reference, and so deletes the object anyway.
	Followed bool
	// LinkedAfterDeletion is true if the evidence came after the deletion began, so that no orphan request covers it.
	LinkedAfterDeletion bool
	// MaybeShared is true if the operator may use the object for other owners too.
	MaybeShared bool
	// SettingsChangedSince is true if the ownership rests on settings that may have come after the owner went.
	SettingsChangedSince bool
}

// OwnershipOf says how an object belongs to an owner, if it does. It weighs the
// evidence again, so that nothing is deleted on a link that is about to be
// withdrawn. others is what was found for OtherOwners.
func OwnershipOf(m *object.Meta, owner Owner, others Owners, policies *config.Set) (Ownership, bool) {
	ownership, found := ownershipUnder(m, owner, others, policies)
	if !found || owner.Witnessed && !ownership.Linked {
		return Ownership{}, false
	}
	// A link was made before the owner went, and Kubernetes follows a reference whatever the settings.
	if owner.Gone && !ownership.Linked && !ownership.Followed {
		ownership.SettingsChangedSince = !coveredWhenItWent(m, owner, others, policies)
	}
	return ownership, true
}

// coveredWhenItWent reports whether the settings under which an owner went reached the object as today's do.
func coveredWhenItWent(m *object.Meta, owner Owner, others Owners, today *config.Set) bool {
	if owner.Settings == nil {
		return false
	}
	mode := func(policies *config.Set) config.Mode {
		return policies.Mode(policies.Kind(owner.Resource.GroupKind()), owner.Namespace, m.Namespace)
	}
	ownership, found := ownershipUnder(m, owner, others, owner.Settings)
	if !found || ownership.Against != "" || mode(owner.Settings) < mode(today) {
		return false
	}
	return owner.Settings.Kind(owner.Resource.GroupKind()).FollowsReferences(m.Resource.GroupKind())
}

// ownershipUnder says how an object belongs to an owner under one set of policies.
func ownershipUnder(m *object.Meta, owner Owner, others Owners, policies *config.Set) (Ownership, bool) {
	p := policies.Kind(owner.Resource.GroupKind())
	if p == nil || m.UID == owner.UID {
		return Ownership{}, false
	}
	links, foreign := readLinks(m)
	hints := OwnerHints(m, policies)
	mark := m.Annotations[v1alpha1.UnlinkedKey]
	if len(foreign) > 0 && mark == "" {
		mark = markCopy
	}
	ref, referenced := m.ReferenceTo(owner.UID)
	ownership := Ownership{Evidence: v1alpha1.EvidenceReference, Referenced: referenced}
	ownership.Followed = referenced && followable(m, ref, owner.Meta, p)
	found := true
	switch i := indexOfLink(links, owner.UID); {
	case i >= 0 && (!referenced || links[i].referenced() && isPlain(ref)):
		found = ownership.byLink(m, links[i], owner, hints)
	case !referenced:
		unattached := len(links) == 0 && !referencesOptedIn(m.References, nil, policies)
		found = unattached && ownership.byHint(m, owner, hints, others, policies, mark)
	case hasLinkTo(foreign, owner.UID):
		ownership.Against = v1alpha1.ReasonCopy
		ownership.Linked = true
	}
	if _, kept := config.KeepMark(m); kept || p.Keeps(owner.Meta) {
		ownership.Against = v1alpha1.ReasonKeepMark
	}
	ownership.MaybeShared = ownership.Evidence == v1alpha1.EvidenceSDK && !namedAfter(m, owner)
	return ownership, found
}

// byLink fills in the ownership of an object that has a link with the owner's UID, and reports whether the link counts.
func (o *Ownership) byLink(m *object.Meta, l Link, owner Owner, hints []OwnerHint) bool {
	// The key is checked because a witness can pair any name with any UID.
	otherName := l.Form != ByReferenceOnly && l.Key != owner.Key().Digest()
	if otherName || restored(m, l, owner) {
		return false
	}
	o.Linked = true
	o.LinkedAfterDeletion = l.Form == ByLabelAfterDeletion
	if l.Form != ByReferenceOnly {
		o.Evidence = l.Evidence
	}
	referenceRemoved := l.referenced() && !o.Referenced
	if !supports(hints, l) || referenceRemoved || m.Annotations[v1alpha1.UnlinkedKey] == markDetached {
		o.Against = v1alpha1.ReasonDetached
	}
	return true
}

// byHint fills in the ownership of an object that was never linked, and reports whether a hint names the owner.
// It judges as the controller would have, had the controller seen the object before the deletion.
func (o *Ownership) byHint(
	m *object.Meta, owner Owner, hints []OwnerHint, others Owners, policies *config.Set, mark string,
) bool {
	i := indexOfHint(hints, owner)
	if i < 0 || !owner.mayAdopt(m) || mayAwaitSuccessor(m, owner) {
		return false
	}
	o.Evidence = hints[i].Evidence
	o.LinkedAfterDeletion = owner.Terminating() && m.Created.After(owner.Deleted)
	switch blocked := blockedByMark(mark, o.Evidence); {
	case blocked != "":
		o.Against = blocked
	case o.Evidence == v1alpha1.EvidenceRule:
		o.Against = whyRuleFails(m, owner, hints, others, policies, false)
	case hasOtherOwner(owner, hints, others):
		o.Against = v1alpha1.ReasonSeveralOwners
	}
	return true
}

func indexOfHint(hints []OwnerHint, owner Owner) int {
	return slices.IndexFunc(hints, func(hint OwnerHint) bool { return hint.Owner == owner.Key() })
}

// mayAwaitSuccessor reports whether an object may have been created for the next owner of the same name. Times are in
// whole seconds, so an object from the second of the deletion is the old owner's only if that owner clearly
// outlasted it.
func mayAwaitSuccessor(m *object.Meta, owner Owner) bool {
	const margin = 2 * time.Second
	older := m.Created.Before(owner.Deleted.Truncate(time.Second))
	outlasted := !m.Created.After(owner.Deleted) && m.Created.Add(margin).Before(owner.GoneAt)
	return owner.Gone && !older && !outlasted
}

func namedAfter(m *object.Meta, owner Owner) bool {
	return containsWord(m.Name, owner.Name) || containsWord(m.Name, owner.Namespace)
}

func containsWord(name, word string) bool {
	for i := range len(name) {
		if strings.HasPrefix(name[i:], word) && config.WordBoundary(name, i) && config.WordBoundary(name, i+len(word)) {
			return true
		}
	}
	return false
}

// PointsAt reports whether an object has a reference or a link to an owner.
func PointsAt(m *object.Meta, owner types.UID) bool {
	_, referenced := m.ReferenceTo(owner)
	return referenced || hasLinkTo(Of(m), owner)
}

// OwnersOf lists the UIDs that an object references or is linked to.
func OwnersOf(m *object.Meta) (uids []types.UID) {
	for _, ref := range m.References {
		uids = append(uids, ref.UID)
	}
	for _, l := range Of(m) {
		uids = append(uids, l.Owner)
	}
	return uids
}

// OtherLink returns another owner to which only a link ties an object. Such a link always
// counts: that owner's own deletion takes the link off, and the last owner to go deletes the object.
func OtherLink(m *object.Meta, owner types.UID) (types.UID, bool) {
	for _, l := range Of(m) {
		if _, referenced := m.ReferenceTo(l.Owner); l.Owner != owner && !referenced {
			return l.Owner, true
		}
	}
	return "", false
}

// LabelledFor reports whether an object has a link by label to an owner.
func LabelledFor(m *object.Meta, owner types.UID) bool {
	return slices.ContainsFunc(Of(m), func(l Link) bool { return l.Owner == owner && l.Form == ByLabel })
}

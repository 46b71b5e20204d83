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
	// SettingsChangedSince is true if it rests on settings that may have come after the owner went.
	SettingsChangedSince bool
}

// OwnershipOf says how an object belongs to an owner, if it does. It weighs the
// evidence again, so that nothing is deleted on a link that is about to be
// withdrawn. rivals is what was found for the object's claims.
func OwnershipOf(m *object.Meta, owner Owner, rivals Owners, policies *config.Set) (Ownership, bool) {
	ownership, found := weigh(m, owner, rivals, policies)
	if !found || owner.Witnessed && !ownership.Linked {
		return Ownership{}, false
	}
	// A link was made before the owner went, and Kubernetes follows a reference whatever the settings.
	ownership.SettingsChangedSince = owner.Gone && !ownership.Linked && !ownership.Followed && !coveredWhenItWent(m, owner, rivals, policies)
	return ownership, true
}

// coveredWhenItWent reports whether the settings under which an owner went reached the object as today's do.
func coveredWhenItWent(m *object.Meta, owner Owner, rivals Owners, today *config.Set) bool {
	if owner.Settings == nil {
		return false
	}
	mode := func(policies *config.Set) config.Mode {
		return policies.Mode(policies.Kind(owner.Resource.GroupKind()), owner.Namespace, m.Namespace)
	}
	ownership, found := weigh(m, owner, rivals, owner.Settings)
	return found && ownership.Against == "" && mode(owner.Settings) >= mode(today) &&
		owner.Settings.Kind(owner.Resource.GroupKind()).FollowsReferences(m.Resource.GroupKind())
}

func weigh(m *object.Meta, owner Owner, rivals Owners, policies *config.Set) (Ownership, bool) {
	p := policies.Kind(owner.Resource.GroupKind())
	if p == nil || m.UID == owner.UID {
		return Ownership{}, false
	}
	links, foreign := read(m)
	claims := OwnerHints(m, policies)
	mark := m.Annotations[v1alpha1.UnlinkedKey]
	if len(foreign) > 0 && mark == "" {
		mark = markCopy
	}
	ref, referenced := m.ReferenceTo(owner.UID)
	ownership := Ownership{Evidence: v1alpha1.EvidenceReference, Referenced: referenced}
	ownership.Followed = referenced && Legal(m, owner.Meta) && Wellformed(ref, owner.Meta, p)
	found := true
	switch i := indexOf(links, owner.UID); {
	case i >= 0 && (!referenced || links[i].referenced() && plain(ref)):
		found = ownership.byLink(m, links[i], owner, claims)
	case !referenced:
		found = len(links) == 0 && !referencesOptedIn(m.References, nil, policies) && ownership.byClaim(m, owner, claims, rivals, policies, mark)
	case indexOf(foreign, owner.UID) >= 0:
		ownership.Against, ownership.Linked = v1alpha1.ReasonCopy, true
	}
	if _, kept := config.KeepMark(m); kept || p.Keeps(owner.Meta) {
		ownership.Against = v1alpha1.ReasonKeepMark
	}
	ownership.MaybeShared = ownership.Evidence == v1alpha1.EvidenceSDK && !namedAfter(m, owner)
	return ownership, found
}

func (t *Ownership) byLink(m *object.Meta, l Link, owner Owner, claims []OwnerHint) bool {
	// The key is checked because a witness can pair any name with any UID.
	if restored(m, l, owner) || l.Form != Bare && l.Key != owner.Key().Digest() {
		return false
	}
	t.Linked, t.LinkedAfterDeletion = true, l.Form == Late
	if l.Form != Bare {
		t.Evidence = l.Evidence
	}
	if !supports(claims, l) || l.referenced() && !t.Referenced || m.Annotations[v1alpha1.UnlinkedKey] == markDetached {
		t.Against = v1alpha1.ReasonDetached
	}
	return true
}

// byClaim ties an object that was never linked, as the controller would have had it come first.
func (t *Ownership) byClaim(m *object.Meta, owner Owner, claims []OwnerHint, rivals Owners, policies *config.Set, mark string) bool {
	i := slices.IndexFunc(claims, func(c OwnerHint) bool { return c.Owner == owner.Key() })
	if i < 0 || !owner.mayClaim(m) {
		return false
	}
	// Once the owner has gone, a new object may be waiting for its successor. Times are in whole
	// seconds, so one from the second of the deletion counts only if the owner clearly outlasted it.
	const margin = 2 * time.Second
	outlasted := !m.Created.After(owner.Deleted) && m.Created.Add(margin).Before(owner.Went)
	if owner.Gone && !m.Created.Before(owner.Deleted.Truncate(time.Second)) && !outlasted {
		return false
	}
	t.Evidence, t.LinkedAfterDeletion = claims[i].Evidence, owner.Terminating() && m.Created.After(owner.Deleted)
	if t.Against = barred(mark, t.Evidence); t.Against == "" && t.Evidence == v1alpha1.EvidenceRule {
		t.Against = ruleDoubt(m, owner, claims, rivals, policies, false)
	} else if t.Against == "" && hasRival(owner, claims, rivals) {
		t.Against = v1alpha1.ReasonSeveralOwners
	}
	return true
}

func namedAfter(m *object.Meta, owner Owner) bool {
	return holdsWord(m.Name, owner.Name) || holdsWord(m.Name, owner.Namespace)
}

func holdsWord(name, word string) bool {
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
	return referenced || indexOf(Of(m), owner) >= 0
}

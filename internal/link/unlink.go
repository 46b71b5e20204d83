package link

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// UnlinkMode is what a dependent that stays keeps of its link.
type UnlinkMode int

const (
	// Withdraw leaves nothing.
	Withdraw UnlinkMode = iota
	// Detach leaves a mark, so that no owner of the same name adopts it.
	Detach
	// Suspend leaves the link Pending, for the owner that has the name now.
	Suspend
)

// Unlink is the edit that ends an object's link to one owner.
func Unlink(m *object.Meta, owner types.UID, how UnlinkMode) object.Edit {
	d := newDraft(Input{Object: m})
	links, foreign := readLinks(m)
	d.links = links
	if i := indexOfLink(foreign, owner); i >= 0 {
		d.dropReference(foreign[i])
		d.mark = markCopy
	}
	if i := indexOfLink(links, owner); i >= 0 {
		l := links[i]
		d.withdraw(l)
		if how == Suspend {
			l.Form = Pending
			d.links = append(d.links, l)
		}
	}
	if how == Detach && len(d.links) == 0 {
		d.mark = markDetached
	}
	return d.finish().Edit
}

// UnlinkAll is the edit that ends all of an object's ties to some owners. Unlike
// Unlink, it also removes the references that others wrote.
func UnlinkAll(m *object.Meta, owners []types.UID, how UnlinkMode) object.Edit {
	d := newDraft(Input{Object: m})
	d.references = slices.DeleteFunc(d.references, func(ref metav1.OwnerReference) bool {
		return slices.Contains(owners, ref.UID)
	})
	d.links = slices.DeleteFunc(Of(m), func(l Link) bool { return slices.Contains(owners, l.Owner) })
	if how == Detach && len(d.links) == 0 {
		d.mark = markDetached
	}
	return d.finish().Edit
}

// withdrawEnded is the edit that removes the links for which ended is true.
func withdrawEnded(m *object.Meta, ended func(Link) bool) object.Edit {
	d := newDraft(Input{Object: m})
	d.links = Of(m)
	before := len(d.links)
	for _, l := range slices.Clone(d.links) {
		if ended(l) {
			d.withdraw(l)
		}
	}
	if len(d.links) == before {
		return object.Edit{}
	}
	return d.finish().Edit
}

// Erase is the edit that takes back all that Sexton wrote but sexton.dev/finalizers-added-by. An operator
// may have copied that annotation into a pod template, and would restart its pods if the annotation went.
func Erase(m *object.Meta) object.Edit {
	d := newDraft(Input{Object: m})
	own, foreign := readLinks(m)
	for _, l := range slices.Concat(own, foreign) {
		d.dropReference(l)
	}
	d.mark = ""
	edit := d.finish().Edit
	edit.Annotate(m, v1alpha1.RepairedKey, "")
	edit.Finalizers = WithoutFinalizers(m, v1alpha1.Finalizer, v1alpha1.NeededFinalizer).Finalizers
	return edit
}

// Purge is the edit that leaves no trace of Sexton on an object.
func Purge(m *object.Meta) object.Edit {
	edit := Erase(m)
	edit.Annotate(m, v1alpha1.AddedByKey, "")
	return edit
}

// ReferencesOnly is the part of an edit that Kubernetes allows on any RBAC object: the
// change to its references. There is none if that alone would lose evidence.
func ReferencesOnly(m *object.Meta, edit object.Edit) (object.Edit, bool) {
	if edit.References == nil {
		return object.Edit{}, false
	}
	own, foreign := readLinks(m)
	after := object.Meta{References: *edit.References}
	loses := slices.ContainsFunc(m.References, func(ref metav1.OwnerReference) bool {
		_, stays := after.ReferenceTo(ref.UID)
		return !stays && !hasLinkTo(own, ref.UID) && !hasLinkTo(foreign, ref.UID)
	})
	return object.Edit{References: edit.References}, !loses
}

// Abandoned is the edit that takes back the marks that no watch would find: those
// of a kind that is not opted in, or that no longer collects or needs the object's resource.
func Abandoned(m *object.Meta, policies *config.Set) object.Edit {
	kind := m.Resource.GroupKind()
	own := policies.Kind(kind)
	// Bad settings of the object's own kind may hide its owned-by.
	misconfigured := own != nil && len(own.Errors) > 0
	edit := withdrawEnded(m, func(l Link) bool {
		p := policies.KindByDigest(l.Kind)
		if p == nil {
			return false
		}
		noLongerCollected := p.Mode == config.Enforce && !p.FollowsReferences(kind) && !misconfigured
		return p.Mode < config.Misconfigured || noLongerCollected
	})
	var finalizers []string
	if own != nil && own.Mode == config.Off {
		finalizers = append(finalizers, v1alpha1.Finalizer)
	}
	if len(policies.Needing(kind)) == 0 {
		finalizers = append(finalizers, v1alpha1.NeededFinalizer)
	}
	edit.Finalizers = WithoutFinalizers(m, finalizers...).Finalizers
	return edit
}

// PolicyBehind returns the settings of the kind for which Sexton has marked an object. It may return nil.
func PolicyBehind(m *object.Meta, policies *config.Set) *config.Policy {
	p := policies.Kind(m.Resource.GroupKind())
	if links := Of(m); len(links) > 0 && !m.HasFinalizer(v1alpha1.Finalizer) {
		p = policies.KindByDigest(links[0].Kind)
	}
	return p.In(policies.Namespace(m.Namespace))
}

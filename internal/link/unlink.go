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
	links, foreign := read(m)
	d.links = links
	if i := indexOf(foreign, owner); i >= 0 {
		d.dropReference(foreign[i])
		d.mark = markCopy
	}
	if i := indexOf(links, owner); i >= 0 {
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

// TakeBack is the edit that removes the links for which ended is true.
func TakeBack(m *object.Meta, ended func(Link) bool) object.Edit {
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

// Erase is the edit that takes back all but an owner's notes. An operator may have
// copied those into a pod template, and would restart its pods if they went.
func Erase(m *object.Meta) object.Edit {
	d := newDraft(Input{Object: m})
	own, foreign := read(m)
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
	return object.Edit{Finalizers: new(slices.DeleteFunc(slices.Clone(m.Finalizers), func(name string) bool { return slices.Contains(finalizers, name) }))}
}

// Barely is the part of an edit that Kubernetes allows on any RBAC object: the
// change to its references. There is none if that alone would lose evidence.
func Barely(m *object.Meta, edit object.Edit) (object.Edit, bool) {
	if edit.References == nil {
		return object.Edit{}, false
	}
	own, foreign := read(m)
	after := object.Meta{References: *edit.References}
	loses := slices.ContainsFunc(m.References, func(ref metav1.OwnerReference) bool {
		_, stays := after.ReferenceTo(ref.UID)
		return !stays && indexOf(own, ref.UID) < 0 && indexOf(foreign, ref.UID) < 0
	})
	return object.Edit{References: edit.References}, !loses
}

// Abandoned is the edit that takes back the marks that no watch would find: those
// of a kind that is not opted in, or that no longer collects or needs the object's resource.
func Abandoned(m *object.Meta, policies *config.Set) object.Edit {
	kind := m.Resource.GroupKind()
	own := policies.Kind(kind)
	// Bad settings of its own may hide its owned-by.
	hidden := own != nil && len(own.Errors) > 0
	edit := TakeBack(m, func(l Link) bool {
		p := policies.Digested(l.Kind)
		return p != nil && (p.Mode < config.Misconfigured || p.Mode == config.Enforce && !p.FollowsReferences(kind) && !hidden)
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
		p = policies.Digested(links[0].Kind)
	}
	return p.In(policies.Namespace(m.Namespace))
}

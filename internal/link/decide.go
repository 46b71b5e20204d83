package link

import (
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Input is all that Decide looks at.
type Input struct {
	Object   *object.Meta
	Policies *config.Set
	// Owners is what was found for the Lookups that LookupsFor returned.
	Owners Owners
	// Write is nil for an object that is already stored.
	Write *Write
}

// Write is the request that brings an object to admission.
type Write struct {
	// Old is nil for a create.
	Old      *object.Meta
	Username string
	// Restricted is true if the writer may not delete the object, or that cannot
	// be found out. Kubernetes may then refuse a write that changes its references.
	Restricted bool
	// CopiedFrom are the owners in whose namespace an object of the same name already references them.
	CopiedFrom []types.UID
}

// Verdict is what to do to an object.
type Verdict struct {
	Edit object.Edit
	// Linked is true if the edit links or repairs, and so rests on an owner's UID.
	Linked bool
	// Repaired are the owners whose reference the edit repairs.
	Repaired []types.UID
	// NeedsDeleteRight is true if the verdict holds only for a writer who is not Restricted.
	NeedsDeleteRight bool
	// Warnings are for the writer, Reports for whoever looks after the owner.
	Warnings []string
	Reports  []Report
}

// draft is an object's metadata while Decide works on it.
type draft struct {
	Input
	hints      []OwnerHint
	references []metav1.OwnerReference
	links      []Link
	// mark is the value of sexton.dev/unlinked.
	mark    string
	verdict Verdict
}

func newDraft(in Input) *draft {
	return &draft{
		Input:      in,
		references: slices.Clone(in.Object.References),
		mark:       in.Object.Annotations[v1alpha1.UnlinkedKey],
	}
}

func (d *draft) isCreate() bool { return d.Write != nil && d.Write.Old == nil }

func (d *draft) isUpdate() bool { return d.Write != nil && d.Write.Old != nil }

// Decide works out the links that an object should have. Admission and the
// controller both use it, so they cannot disagree.
func Decide(in Input) Verdict {
	d := newDraft(in)
	namespaceMode := in.Policies.Namespace(in.Object.Namespace).Mode
	if in.Write != nil && namespaceMode < config.Misconfigured {
		return d.verdict
	}
	if in.Write != nil && in.Write.KeepsEvidence(in.Object) && !in.Write.Restricted {
		// A write that only takes a reference away, as the garbage collector's
		// does when it orphans, must go through exactly as it is.
		d.verdict.NeedsDeleteRight = d.referencesDifferFromOld()
		return d.verdict
	}
	own, foreign := readLinks(in.Object)
	onlyForeignLinks := len(own) == 0 && len(foreign) > 0
	if in.Write == nil && namespaceMode != config.Enforce && onlyForeignLinks {
		return d.verdict // Sexton leaves a copy alone in a namespace that does not enforce.
	}

	d.hints = OwnerHints(in.Object, in.Policies)
	d.loadLinks(own, foreign)
	d.checkAnnotation()
	_, kept := config.KeepMark(in.Object)
	d.repairReferences(kept)
	if d.isUpdate() && in.Write.Restricted {
		return d.finish() // The controller does the rest, under its own rights.
	}
	d.reviewLinks(kept)
	if !kept && !in.Object.Terminating() {
		d.adopt()
	}
	return d.finish()
}

// KeepsEvidence reports whether an update leaves all evidence alone, and adds no reference.
func (w *Write) KeepsEvidence(m *object.Meta) bool {
	if w.Old == nil {
		return false
	}
	sameMetadata := m.Labels == w.Old.Labels && maps.Equal(m.Annotations, w.Old.Annotations)
	return sameMetadata && maps.Equal(m.Fields, w.Old.Fields) && isSubset(m.References, w.Old.References)
}

// finish turns the difference between the draft and the object into the verdict's edit.
func (d *draft) finish() Verdict {
	if d.isUpdate() && sameSet(d.references, d.Write.Old.References) {
		d.references = d.Write.Old.References // Even a new order would need the right to delete.
	}
	if !slices.EqualFunc(d.references, d.Object.References, sameReference) {
		d.verdict.Edit.References = new(d.references)
	}
	d.verdict.Edit.Labels = labelEdit(d.Object, d.links)
	d.verdict.Edit.Annotate(d.Object, v1alpha1.UnlinkedKey, d.mark)
	d.verdict.Edit.Annotate(d.Object, v1alpha1.DeferredLinksKey, "")
	d.markRepairs()
	d.verdict.NeedsDeleteRight = d.verdict.NeedsDeleteRight || d.referencesDifferFromOld()
	return d.verdict
}

// referencesDifferFromOld reports whether an update's references change in a way that involves Sexton.
func (d *draft) referencesDifferFromOld() bool {
	if !d.isUpdate() || sameSet(d.references, d.Write.Old.References) {
		return false
	}
	return d.verdict.Edit.References != nil || slices.ContainsFunc(Of(d.Write.Old), Link.referenced)
}

// checkAnnotation warns of a new owner annotation that has no effect. It drops one from a writer who may not delete
// the object, because the right to update an object would otherwise become the right to delete it.
func (d *draft) checkAnnotation() {
	if d.Write == nil {
		return
	}
	var before string
	if d.Write.Old != nil {
		before = d.Write.Old.Annotations[v1alpha1.OwnerKey]
	}
	if text := d.Object.Annotations[v1alpha1.OwnerKey]; text == "" || text == before {
		return
	}
	if problem := annotationProblem(d.Object, d.Policies); problem != "" {
		d.warn("%s has no effect: %s", v1alpha1.OwnerKey, problem)
		return
	}
	if len(d.hints) == 0 || d.Policies.Mode(d.hints[0].Policy, d.Object.Namespace) < config.Misconfigured {
		return
	}
	d.verdict.NeedsDeleteRight = true
	if d.Write.Restricted {
		d.warn("%s was dropped: only someone who may delete this object can name its owner", v1alpha1.OwnerKey)
		d.verdict.Edit.Annotate(d.Object, v1alpha1.OwnerKey, before)
		d.hints = nil
	}
}

// mode is how far Sexton may go between this object and an owner of a kind.
func (d *draft) mode(p *config.Policy, ownerNamespace string) config.Mode {
	mode := d.Policies.Mode(p, ownerNamespace, d.Object.Namespace)
	if child := d.Policies.Kind(d.Object.Resource.GroupKind()); child != nil && len(child.Errors) > 0 {
		// A mistyped owned-by on the object's own kind hides its evidence, which must not withdraw its links.
		return min(mode, config.Misconfigured)
	}
	return mode
}

func (d *draft) hasReference(owner types.UID) bool {
	return slices.ContainsFunc(d.references, func(ref metav1.OwnerReference) bool { return ref.UID == owner })
}

// dropReference removes the reference that came with a link, unless the operator has made it its own.
func (d *draft) dropReference(l Link) {
	if l.referenced() {
		d.references = slices.DeleteFunc(d.references, func(ref metav1.OwnerReference) bool {
			return ref.UID == l.Owner && isPlain(ref)
		})
	}
}

// withdraw removes a link, and the reference that came with the link.
func (d *draft) withdraw(l Link) {
	d.dropReference(l)
	d.links = slices.DeleteFunc(d.links, func(other Link) bool { return other.Owner == l.Owner })
}

func (d *draft) warn(format string, args ...any) {
	d.verdict.Warnings = append(d.verdict.Warnings, fmt.Sprintf(format, args...))
}

// A referenceValue is an owner reference without pointers, so that it can be compared and put into a set.
type referenceValue struct {
	uid                    types.UID
	apiVersion, kind, name string
	controller, blocks     optionalBool
}

type optionalBool struct{ set, value bool }

func valueOf(ref metav1.OwnerReference) referenceValue {
	return referenceValue{
		uid:        ref.UID,
		apiVersion: ref.APIVersion,
		kind:       ref.Kind,
		name:       ref.Name,
		controller: optionalBool{ref.Controller != nil, ptr.Deref(ref.Controller, false)},
		blocks:     optionalBool{ref.BlockOwnerDeletion != nil, ptr.Deref(ref.BlockOwnerDeletion, false)},
	}
}

func sameReference(a, b metav1.OwnerReference) bool {
	return a.UID == b.UID && valueOf(a) == valueOf(b)
}

func containsReference(references []metav1.OwnerReference, ref metav1.OwnerReference) bool {
	return indexOfReference(references, ref) >= 0
}

func indexOfReference(references []metav1.OwnerReference, ref metav1.OwnerReference) int {
	return slices.IndexFunc(references, func(other metav1.OwnerReference) bool { return sameReference(ref, other) })
}

func isSubset(some, all []metav1.OwnerReference) bool {
	values := make(sets.Set[referenceValue], len(all))
	for _, ref := range all {
		values.Insert(valueOf(ref))
	}
	return !slices.ContainsFunc(some, func(ref metav1.OwnerReference) bool { return !values.Has(valueOf(ref)) })
}

func sameSet(a, b []metav1.OwnerReference) bool { return isSubset(a, b) && isSubset(b, a) }

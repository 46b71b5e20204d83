package plan

import (
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Living is all that is known of an owner that is not being deleted.
type Living struct {
	Owner     *object.Meta
	Policy    *policy.Policy
	Namespace policy.Namespace
	Mode      policy.Mode
	Witness   Witness
	// FinalizerUse is that of its kind.
	FinalizerUse link.FinalizerUse
	// LabelLinked is true if a dependent is linked to it by label only. It is not known while Unread.
	LabelLinked, Unread bool
}

// KeepFinalizer plans that a living owner has Sexton's finalizer exactly while Sexton enforces, and the settings want it there.
func KeepFinalizer(l Living, dead DeadWebhooks, now time.Time) Sequence {
	held := l.Owner.HasFinalizer(v1alpha1.Finalizer)
	wanted := l.Mode == policy.Enforce && link.WantsFinalizer(l.Owner, held, l.Policy, l.FinalizerUse)
	switch {
	case held == wanted || l.Mode == policy.Misconfigured || l.Mode == policy.Enforce && l.Namespace.Gone:
		return nil
	case wanted:
		return Sequence{Hold{On{l.Owner}}}
	}
	return dead.past(l.Policy, now, LetGo{On{l.Owner}})
}

// Relink plans the edit that gives a stored object the links that it should have.
func Relink(m *object.Meta, verdict link.Verdict, policies *policy.Set, dead DeadWebhooks, now time.Time) Sequence {
	switch {
	case verdict.Edit.Empty():
		return nil
	case link.NeedsAdmission(m, verdict.Edit):
		return Sequence{Prompt{On{m}}}
	case verdict.Linked:
		return Sequence{Link{On{m}, verdict.Edit}}
	}
	return TakeBack(m, verdict.Edit, policies, dead, now)
}

// TakeBack plans an edit that takes Sexton's own marks off an object. Outside
// a deletion, that is the only write that is worth a bypass.
func TakeBack(m *object.Meta, edit object.Edit, policies *policy.Set, dead DeadWebhooks, now time.Time) Sequence {
	if edit.Empty() {
		return nil
	}
	p := policies.Kind(m.Resource.GroupKind())
	if links := link.Of(m); len(links) > 0 && !m.HasFinalizer(v1alpha1.Finalizer) {
		p = policies.Digested(links[0].Kind)
	}
	return dead.past(p.In(policies.Namespace(m.Namespace)), now, Unlink{On{m}, edit})
}

// Abandoned is the edit that takes back the marks that no watch would find: those
// of a kind that is not opted in, or that no longer collects or needs the object's resource.
func Abandoned(m *object.Meta, policies *policy.Set) object.Edit {
	kind := m.Resource.GroupKind()
	own := policies.Kind(kind)
	// Bad settings of its own may hide its owned-by.
	hidden := own != nil && len(own.Errors) > 0
	edit := link.TakeBack(m, func(l link.Link) bool {
		p := policies.Digested(l.Kind)
		return p != nil && (p.Mode < policy.Misconfigured || p.Mode == policy.Enforce && !p.FollowsReferences(kind) && !hidden)
	})
	var finalizers []string
	if own != nil && own.Mode == policy.Off {
		finalizers = append(finalizers, v1alpha1.Finalizer)
	}
	if len(policies.Needing(kind)) == 0 {
		finalizers = append(finalizers, v1alpha1.NeededFinalizer)
	}
	edit.Finalizers = link.Without(m, finalizers...).Finalizers
	return edit
}

package act

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

func (a *Actor) edit(ctx context.Context, m *object.Meta, edit object.Edit) error {
	return a.editAs(ctx, link.ManagerFor(m, edit), m, edit)
}

// editAs changes an object's metadata, and makes sure that what it took off is off.
func (a *Actor) editAs(ctx context.Context, manager string, m *object.Meta, edit object.Edit) error {
	type guarded struct {
		UID             types.UID `json:"uid"`
		ResourceVersion string    `json:"resourceVersion"`
		object.Edit
	}
	patch, err := json.Marshal(map[string]guarded{"metadata": {m.UID, m.ResourceVersion, edit}})
	if err != nil {
		return err
	}
	stored, err := a.clients.Objects(m.Resource, m.Namespace).Patch(ctx, m.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: manager})
	if err != nil {
		return err
	}

	for _, name := range stored.Finalizers {
		if edit.Finalizers != nil && m.HasFinalizer(name) && !slices.Contains(*edit.Finalizers, name) {
			return undoneError("finalizer " + name)
		}
	}
	for _, ref := range stored.OwnerReferences {
		sameOwner := func(other metav1.OwnerReference) bool { return other.UID == ref.UID }
		if edit.References != nil && slices.ContainsFunc(m.References, sameOwner) && !slices.ContainsFunc(*edit.References, sameOwner) {
			return undoneError("the reference to " + ref.Kind + " " + ref.Name)
		}
	}
	return nil
}

// An undoneError names what a mutating webhook put back in the write that took it off.
type undoneError string

func (e undoneError) Error() string { return string(e) + " was put back in the same write" }

// insist edits an owner. An operator that rewrites its status without pause would
// win every race, so a conflict is tried again at once, if the metadata has not changed.
func (a *Actor) insist(ctx context.Context, m *object.Meta, change func(*object.Meta) object.Edit) error {
	return a.insistWhile(ctx, m, change, func(*object.Meta) bool { return true })
}

// insistWhile is insist for a write that holds only for the versions that stillHolds accepts.
func (a *Actor) insistWhile(
	ctx context.Context, m *object.Meta, change func(*object.Meta) object.Edit, stillHolds func(live *object.Meta) bool,
) error {
	const tries = 6
	for try := 1; ; try++ {
		err := a.edit(ctx, m, change(m))
		if !apierrors.IsConflict(err) || try == tries {
			return err
		}
		live, _ := a.reread(ctx, m)
		if live == nil || !stillHolds(live) || live.Labels != m.Labels ||
			!maps.Equal(live.Annotations, m.Annotations) || !slices.Equal(live.Finalizers, m.Finalizers) {
			return err
		}
		m = live
	}
}

// reread returns the present version of an object, or nil if it has gone.
func (a *Actor) reread(ctx context.Context, m *object.Meta) (*object.Meta, error) {
	live, err := a.clients.Objects(m.Resource, m.Namespace).Get(ctx, m.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && live.UID != m.UID {
		return nil, nil // Absence is an answer.
	} else if err != nil {
		return nil, err
	}
	return policy.Trim(m.Resource, live), nil
}

// editLinks edits an object's links. Sexton never holds escalate or bind, so on an RBAC
// object it may have to settle for the references. Labels count for nothing without them.
func (a *Actor) editLinks(ctx context.Context, m *object.Meta, edit object.Edit) (partial bool, err error) {
	version := string(m.UID) + "/" + m.ResourceVersion
	if _, refused := a.unwritable.Get(version); !refused {
		if err := a.edit(ctx, m, edit); m.Resource.Group != policy.RBACGroup || !cluster.IsEscalation(err) {
			return false, err
		}
		a.unwritable.Add(version, nil)
	}
	if bare, possible := link.Barely(m, edit); possible {
		return true, a.edit(ctx, m, bare)
	}
	return true, nil
}

// release removes one finalizer of somebody else's. stored is the record as it was just stored.
func (a *Actor) release(ctx context.Context, w plan.Release, stored *v1alpha1.Cleanup) error {
	change := func(m *object.Meta) object.Edit {
		return object.Edit{Finalizers: new(m.FinalizersWithout(w.Finalizer))}
	}
	switch m := w.Object; {
	case !m.Terminating():
		return fmt.Errorf("%w: it is not being deleted", errUnsound)
	case policy.KubernetesFinalizer(w.Finalizer) || !policy.Collectable(m.Resource.GroupKind()):
		return fmt.Errorf("%w: its finalizer %s is never released", errUnsound, w.Finalizer)
	case !announces(stored, m, w.Finalizer):
		return fmt.Errorf("%w: no record announces the release of %s", errUnsound, w.Finalizer)
	case w.Insist:
		// A new spec may be one that protect-if is true of.
		return a.insistWhile(ctx, m, change, func(live *object.Meta) bool { return live.Generation == m.Generation })
	default:
		return a.edit(ctx, m, change(m))
	}
}

func announces(record *v1alpha1.Cleanup, m *object.Meta, finalizer string) bool {
	if record == nil {
		return false
	}
	if record.Spec.Owner.UID == m.UID {
		entry := plan.EntryOf(record.Status, finalizer)
		return entry != nil && entry.State == v1alpha1.FinalizerReleasing
	}
	return slices.ContainsFunc(record.Status.Dependents, func(d v1alpha1.DependentStatus) bool {
		return d.UID == m.UID && slices.Contains(d.ReleasedFinalizers, finalizer)
	})
}

// delete deletes a dependent, and leaves its own dependents to the garbage collector.
func (a *Actor) delete(ctx context.Context, m *object.Meta) error {
	if !policy.Collectable(m.Resource.GroupKind()) {
		return fmt.Errorf("%w: its kind is never collected", errUnsound)
	}
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &m.UID, ResourceVersion: &m.ResourceVersion}}
	// A Job orphans its pods by default. But an object that carries a policy as a finalizer has asked for that one.
	if !m.HasFinalizer(metav1.FinalizerOrphanDependents) && !m.HasFinalizer(metav1.FinalizerDeleteDependents) {
		options.PropagationPolicy = new(metav1.DeletePropagationBackground)
	}
	return a.clients.Objects(m.Resource, m.Namespace).Delete(ctx, m.Name, options)
}

// deleteOwner deletes an owner that is terminating, or whose namespace is.
func (a *Actor) deleteOwner(ctx context.Context, owner *object.Meta) error {
	// The API server fails any version precondition on a DELETE that removes the last finalizer.
	preconditions := metav1.NewUIDPreconditions(string(owner.UID))
	if !owner.Terminating() {
		namespace, err := a.clients.Kube.CoreV1().Namespaces().Get(ctx, owner.Namespace, metav1.GetOptions{})
		if err != nil {
			return err
		} else if namespace.DeletionTimestamp == nil {
			return fmt.Errorf("%w: neither it nor its namespace is being deleted", errUnsound)
		}
		preconditions.ResourceVersion = &owner.ResourceVersion
	}
	return a.clients.Objects(owner.Resource, owner.Namespace).Delete(ctx, owner.Name,
		metav1.DeleteOptions{Preconditions: preconditions, PropagationPolicy: new(metav1.DeletePropagationBackground)})
}

// probe shows whether admission refuses a write. No exemption applies to a dry run.
func (a *Actor) probe(ctx context.Context, owner *object.Meta) error {
	objects, dryRun := a.clients.Objects(owner.Resource, owner.Namespace), []string{metav1.DryRunAll}
	if !owner.Terminating() {
		return objects.Delete(ctx, owner.Name, metav1.DeleteOptions{DryRun: dryRun})
	}
	_, err := objects.Patch(ctx, owner.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{FieldManager: v1alpha1.FieldManager, DryRun: dryRun})
	return err
}

// Package act makes every write to a user's object. Each carries the UID and
// the resource version that it was decided on, so it happens to the object
// that was looked at, as it was then, or not at all.
package act

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Actor writes to one cluster.
type Actor struct {
	clients *cluster.Clients
	*bypasses
}

// New makes an Actor. self is the user name that the clients speak for.
func New(clients *cluster.Clients, self string) *Actor {
	return &Actor{clients: clients, bypasses: newBypasses(clients, self)}
}

// Edit changes an object's metadata.
func (a *Actor) Edit(ctx context.Context, m *object.Meta, edit object.Edit) error {
	if addsBareReference(m, edit) {
		return a.editAs(ctx, object.BareManager, m, edit)
	}
	return a.editAs(ctx, v1alpha1.FieldManager, m, edit)
}

// Prompt makes a write that changes nothing, but that Sexton's own webhook gets to see.
func (a *Actor) Prompt(ctx context.Context, m *object.Meta) error {
	return a.editAs(ctx, object.PromptManager, m, object.Edit{})
}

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
	options := metav1.PatchOptions{FieldManager: manager}
	_, err = a.clients.Objects(m.Resource, m.Namespace).Patch(ctx, m.Name, types.MergePatchType, patch, options)
	return err
}

func addsBareReference(m *object.Meta, edit object.Edit) bool {
	return m.Resource.Group == policy.RBACGroup && edit.References != nil &&
		slices.ContainsFunc(*edit.References, func(ref metav1.OwnerReference) bool {
			_, had := m.ReferenceTo(ref.UID)
			return !had
		})
}

// Delete deletes a dependent, and leaves its own dependents to the garbage collector.
func (a *Actor) Delete(ctx context.Context, m *object.Meta) error {
	if !policy.Collectable(m.Resource.GroupKind()) {
		return fmt.Errorf("%s is of a kind that is never collected", m)
	}
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &m.UID, ResourceVersion: &m.ResourceVersion}}
	// A Job orphans its pods by default. But an object that carries a policy as a finalizer has asked for that one.
	if !m.HasFinalizer(metav1.FinalizerOrphanDependents) && !m.HasFinalizer(metav1.FinalizerDeleteDependents) {
		options.PropagationPolicy = new(metav1.DeletePropagationBackground)
	}
	return a.clients.Objects(m.Resource, m.Namespace).Delete(ctx, m.Name, options)
}

// LeaveForeground turns an owner's foreground deletion into a background one. The
// API server fails any version precondition on a DELETE that removes the last finalizer.
func (a *Actor) LeaveForeground(ctx context.Context, owner *object.Meta) error {
	if !owner.Terminating() {
		return fmt.Errorf("%s is not being deleted", owner)
	}
	return a.clients.Objects(owner.Resource, owner.Namespace).Delete(ctx, owner.Name, metav1.DeleteOptions{
		Preconditions:     metav1.NewUIDPreconditions(string(owner.UID)),
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
}

// Probe makes a write that changes nothing, as a dry run, to see whether admission refuses it.
func (a *Actor) Probe(ctx context.Context, m *object.Meta) error {
	// Under another field manager than Sexton's, no exemption applies to it.
	_, err := a.clients.Objects(m.Resource, m.Namespace).Patch(ctx, m.Name, types.MergePatchType, []byte("{}"),
		metav1.PatchOptions{FieldManager: v1alpha1.FieldManager + "-probe", DryRun: []string{metav1.DryRunAll}})
	return err
}

// Release removes one finalizer of somebody else's from a terminating object.
// stored is the record as it was stored, which must announce this release.
func (a *Actor) Release(ctx context.Context, m *object.Meta, finalizer string, stored *v1alpha1.Cleanup) error {
	switch {
	case !m.Terminating():
		return fmt.Errorf("%s is not being deleted", m)
	case policy.KubernetesFinalizer(finalizer) || !policy.Collectable(m.Resource.GroupKind()):
		return fmt.Errorf("finalizer %s of %s is never released", finalizer, m)
	case !announces(stored, m, finalizer):
		return fmt.Errorf("no record announces the release of %s from %s", finalizer, m)
	}
	return a.Edit(ctx, m, object.Edit{Finalizers: new(m.FinalizersWithout(finalizer))})
}

func announces(record *v1alpha1.Cleanup, m *object.Meta, finalizer string) bool {
	if record == nil {
		return false
	}
	if record.Spec.Owner.UID == m.UID {
		return slices.ContainsFunc(record.Status.Finalizers, func(f v1alpha1.FinalizerStatus) bool {
			return f.Name == finalizer && f.State == v1alpha1.FinalizerReleasing
		})
	}
	return slices.ContainsFunc(record.Status.Dependents, func(d v1alpha1.DependentStatus) bool {
		return d.UID == m.UID && slices.Contains(d.ReleasedFinalizers, finalizer)
	})
}

package act

import (
	"context"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// sealWitness makes a witness if there is none, and seals it once the owner is
// known not to have been deleted, or changed, while it was being made.
func (a *Actor) sealWitness(ctx context.Context, w plan.SealWitness) (err error) {
	owner, witness := w.Object, w.Witness
	if witness == nil {
		if witness, err = a.createWitness(ctx, w); apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return nil // The event that says so is on the way.
		} else if err != nil {
			return fmt.Errorf("creating the witness of %s: %w", owner, err)
		}
	}

	live, err := a.reread(ctx, owner)
	if _, attached := witness.ReferenceTo(owner.UID); live == nil || !attached || live.Terminating() && live.ResourceVersion != owner.ResourceVersion {
		return err
	}
	if err := a.edit(ctx, witness, w.Seal(witness, live)); err != nil {
		return fmt.Errorf("sealing the witness of %s: %w", owner, err)
	}
	return nil
}

// createWitness gives the Lease Sexton's finalizer, which keeps it there to be read after the owner has gone.
func (a *Actor) createWitness(ctx context.Context, w plan.SealWitness) (*object.Meta, error) {
	owner := w.Object
	lease, err := a.clients.Kube.CoordinationV1().Leases(w.At.Namespace).Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name:            w.At.Name,
		Labels:          map[string]string{v1alpha1.WitnessKey: string(owner.UID)},
		Annotations:     map[string]string{v1alpha1.WitnessOfKey: owner.Key().String()},
		OwnerReferences: []metav1.OwnerReference{owner.AsOwner()},
		Finalizers:      []string{v1alpha1.Finalizer},
	}}, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	if err != nil {
		return nil, err
	}
	return policy.Trim(cluster.Leases, lease), nil
}

func (a *Actor) dropWitness(ctx context.Context, witness *object.Meta) error {
	if edit := link.LetGo(witness); !edit.Empty() {
		if err := a.edit(ctx, witness, edit); err != nil || witness.Terminating() {
			return err
		}
	}
	return a.clients.Objects(cluster.Leases, witness.Namespace).Delete(ctx, witness.Name, *metav1.NewPreconditionDeleteOptions(string(witness.UID)))
}

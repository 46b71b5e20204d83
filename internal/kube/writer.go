package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/lru"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// ErrUnsound is wrapped by the refusal of a write that no decision may ask for.
var ErrUnsound = errors.New("refusing an unsound write")

// ErrLabelsUnchanged says that an edit of an RBAC object's links went through except for the labels.
var ErrLabelsUnchanged = errors.New("its labels had to stay as they were")

// An UndoneError names what a mutating webhook put back in the write that took it off.
type UndoneError string

func (e UndoneError) Error() string { return string(e) + " was put back in the same write" }

// Writer changes and deletes users' objects. Each write carries the UID and the resource version that
// it was decided on, so it happens to the object that was looked at, as it was then, or not at all.
// Only the delete of a witness, or of an owner that is already terminating, carries the UID alone.
type Writer struct {
	clients *Clients
	// unwritable has the versions of RBAC objects whose labels Sexton may not change.
	unwritable *lru.Cache
}

// NewWriter makes a Writer.
func NewWriter(clients *Clients) *Writer {
	return &Writer{clients: clients, unwritable: lru.New(4096)}
}

// Edit changes an object's metadata, and makes sure that what the edit took off is off.
func (w *Writer) Edit(ctx context.Context, m *object.Meta, edit object.Edit) error {
	return w.editAs(ctx, link.ManagerFor(m, edit), m, edit)
}

// TriggerWebhook changes nothing, but has Sexton's webhook make the links that an object lacks.
func (w *Writer) TriggerWebhook(ctx context.Context, m *object.Meta) error {
	return w.editAs(ctx, object.TriggerManager, m, object.Edit{})
}

func (w *Writer) editAs(ctx context.Context, manager string, m *object.Meta, edit object.Edit) error {
	type guarded struct {
		UID             types.UID `json:"uid"`
		ResourceVersion string    `json:"resourceVersion"`
		object.Edit
	}
	patch, err := json.Marshal(map[string]guarded{"metadata": {m.UID, m.ResourceVersion, edit}})
	if err != nil {
		return err
	}
	send := func(through *object.Resource) (*metav1.PartialObjectMetadata, error) {
		options := metav1.PatchOptions{FieldManager: manager}
		return w.clients.Objects(through, m.Namespace).Patch(ctx, m.Name, types.MergePatchType, patch, options)
	}
	stored, err := send(m.Resource)
	if isContentRefusal(err) {
		stored, err = w.patchThroughEarlierVersion(ctx, m, send, err)
	}
	if err != nil {
		return err
	}
	return checkRemovals(m, edit, stored)
}

// checkRemovals returns an UndoneError if the stored object still has something that an edit took off.
func checkRemovals(m *object.Meta, edit object.Edit, stored *metav1.PartialObjectMetadata) error {
	if edit.Finalizers != nil {
		removed := sets.New(m.Finalizers...).Delete(*edit.Finalizers...)
		if i := slices.IndexFunc(stored.Finalizers, removed.Has); i >= 0 {
			return UndoneError("finalizer " + stored.Finalizers[i])
		}
	}
	if edit.References == nil {
		return nil
	}
	removed := sets.New[types.UID]()
	for _, ref := range m.References {
		removed.Insert(ref.UID)
	}
	for _, ref := range *edit.References {
		removed.Delete(ref.UID)
	}
	for _, ref := range stored.OwnerReferences {
		if removed.Has(ref.UID) {
			return UndoneError("the reference to " + ref.Kind + " " + ref.Name)
		}
	}
	return nil
}

// EditLinks edits an object's links. Sexton never holds escalate or bind, so on
// an RBAC object it may have to settle for the references, and return ErrLabelsUnchanged.
func (w *Writer) EditLinks(ctx context.Context, m *object.Meta, edit object.Edit) error {
	version := string(m.UID) + "/" + m.ResourceVersion
	if _, refused := w.unwritable.Get(version); !refused {
		err := w.Edit(ctx, m, edit)
		if m.Resource.Group != config.RBACGroup || !IsEscalation(err) {
			return err
		}
		w.unwritable.Add(version, nil)
	}
	if bare, possible := link.ReferencesOnly(m, edit); possible {
		if err := w.Edit(ctx, m, bare); err != nil {
			return err
		}
	}
	return ErrLabelsUnchanged
}

// RemoveOwnFinalizer takes one of Sexton's finalizers off. An operator that rewrites its status without
// pause would win every race, so a conflict is tried again at once, if the metadata has not changed.
func (w *Writer) RemoveOwnFinalizer(ctx context.Context, m *object.Meta, name string) error {
	const tries = 6
	for try := 1; ; try++ {
		err := w.Edit(ctx, m, link.WithoutFinalizers(m, name))
		if !apierrors.IsConflict(err) || try == tries {
			return err
		}
		live, _ := w.reread(ctx, m) // Without a newer version, the conflict stands.
		if live == nil || !live.SameMetadata(m) {
			return err
		}
		m = live
	}
}

// Release removes somebody else's finalizer, if a stored record announces that.
func (w *Writer) Release(ctx context.Context, m *object.Meta, finalizer string, stored *v1alpha1.Cleanup) error {
	switch {
	case !m.Terminating():
		return fmt.Errorf("%w: it is not being deleted", ErrUnsound)
	case config.KubernetesFinalizer(finalizer) || !config.Collectable(m.Resource.GroupKind()):
		return fmt.Errorf("%w: its finalizer %s is never released", ErrUnsound, finalizer)
	case stored == nil || !announcesRelease(stored, m, finalizer):
		return fmt.Errorf("%w: no record announces the release of %s", ErrUnsound, finalizer)
	}
	return w.Edit(ctx, m, object.Edit{Finalizers: new(m.FinalizersWithout(finalizer))})
}

func announcesRelease(record *v1alpha1.Cleanup, m *object.Meta, finalizer string) bool {
	if record.Spec.Owner.UID == m.UID {
		return slices.ContainsFunc(record.Status.Finalizers, func(entry v1alpha1.FinalizerStatus) bool {
			return entry.Name == finalizer && entry.State == v1alpha1.FinalizerReleasing
		})
	}
	return slices.ContainsFunc(record.Status.Dependents, func(d v1alpha1.DependentStatus) bool {
		return d.UID == m.UID && slices.Contains(d.ReleasedFinalizers, finalizer)
	})
}

// DeleteDependent deletes a dependent, and leaves the dependent's own dependents to the garbage collector.
func (w *Writer) DeleteDependent(ctx context.Context, m *object.Meta) error {
	if !config.Collectable(m.Resource.GroupKind()) {
		return fmt.Errorf("%w: its kind is never collected", ErrUnsound)
	}
	options := metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &m.UID, ResourceVersion: &m.ResourceVersion},
	}
	// A Job orphans its pods by default. But an object that carries a policy as a finalizer has asked for that one.
	if !m.HasFinalizer(metav1.FinalizerOrphanDependents) && !m.HasFinalizer(metav1.FinalizerDeleteDependents) {
		options.PropagationPolicy = new(metav1.DeletePropagationBackground)
	}
	return w.clients.Objects(m.Resource, m.Namespace).Delete(ctx, m.Name, options)
}

// DeleteInBackground deletes an object that is terminating, or whose namespace is.
func (w *Writer) DeleteInBackground(ctx context.Context, m *object.Meta) error {
	// The API server fails any version precondition on a DELETE that removes the last finalizer.
	options := metav1.DeleteOptions{
		Preconditions:     metav1.NewUIDPreconditions(string(m.UID)),
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	}
	if !m.Terminating() {
		namespace, err := w.clients.Kube.CoreV1().Namespaces().Get(ctx, m.Namespace, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if namespace.DeletionTimestamp == nil {
			return fmt.Errorf("%w: neither it nor its namespace is being deleted", ErrUnsound)
		}
		options.Preconditions.ResourceVersion = &m.ResourceVersion
	}
	return w.clients.Objects(m.Resource, m.Namespace).Delete(ctx, m.Name, options)
}

// DryRun shows whether admission refuses what Kubernetes has to do next to an
// owner: delete it, or take a finalizer off. No bypass applies to a dry run.
func (w *Writer) DryRun(ctx context.Context, owner *object.Meta) error {
	objects := w.clients.Objects(owner.Resource, owner.Namespace)
	dryRun := []string{metav1.DryRunAll}
	if !owner.Terminating() {
		return objects.Delete(ctx, owner.Name, metav1.DeleteOptions{DryRun: dryRun})
	}
	options := metav1.PatchOptions{FieldManager: v1alpha1.FieldManager, DryRun: dryRun}
	_, err := objects.Patch(ctx, owner.Name, types.MergePatchType, []byte("{}"), options)
	return err
}

// SealWitness makes an owner's witness if there is none. It seals the witness once
// the owner is known not to have been deleted, or changed, while that was being made.
func (w *Writer) SealWitness(ctx context.Context, owner *object.Meta, seal link.Seal) error {
	witness := seal.Witness.Meta
	if witness == nil {
		created, err := w.CreateWitness(ctx, owner, seal.Witness.At)
		if apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return nil // The event that says so is on the way.
		}
		if err != nil {
			return fmt.Errorf("creating the witness of %s: %w", owner, err)
		}
		witness = created
	}

	live, err := w.reread(ctx, owner)
	if live == nil {
		return err
	}
	_, attached := witness.ReferenceTo(owner.UID)
	if !attached || live.Terminating() && live.ResourceVersion != owner.ResourceVersion {
		return nil
	}
	if err := w.Edit(ctx, witness, seal.Edit(witness, live)); err != nil {
		return fmt.Errorf("sealing the witness of %s: %w", owner, err)
	}
	return nil
}

// CreateWitness gives the Lease Sexton's finalizer, which keeps it there to be read after the owner has gone.
func (w *Writer) CreateWitness(ctx context.Context, owner *object.Meta, at types.NamespacedName) (*object.Meta, error) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name:            at.Name,
		Labels:          map[string]string{v1alpha1.WitnessKey: string(owner.UID)},
		Annotations:     map[string]string{v1alpha1.WitnessOfKey: owner.Key().String()},
		OwnerReferences: []metav1.OwnerReference{owner.AsOwner()},
		Finalizers:      []string{v1alpha1.Finalizer},
	}}
	options := metav1.CreateOptions{FieldManager: v1alpha1.FieldManager}
	created, err := w.clients.Kube.CoordinationV1().Leases(at.Namespace).Create(ctx, lease, options)
	if err != nil {
		return nil, err
	}
	return config.Trim(Leases, created), nil
}

// DeleteWitness takes Sexton's finalizer off a witness, and deletes it.
func (w *Writer) DeleteWitness(ctx context.Context, witness *object.Meta) error {
	if edit := link.RemoveFinalizer(witness); !edit.Empty() {
		if err := w.Edit(ctx, witness, edit); err != nil || witness.Terminating() {
			return err
		}
	}
	options := metav1.NewPreconditionDeleteOptions(string(witness.UID))
	return w.clients.Objects(Leases, witness.Namespace).Delete(ctx, witness.Name, *options)
}

// reread returns the present version of an object, or nil if the object has gone.
func (w *Writer) reread(ctx context.Context, m *object.Meta) (*object.Meta, error) {
	live, err := w.clients.Objects(m.Resource, m.Namespace).Get(ctx, m.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && live.UID != m.UID {
		return nil, nil // Absence is an answer.
	}
	if err != nil {
		return nil, err
	}
	return config.Trim(m.Resource, live), nil
}

// Patch is a JSON patch.
type Patch []jsonpatch.Operation

// PatchAt begins a patch that fails with a conflict unless the object is still at a resource version.
func PatchAt(resourceVersion string) Patch {
	return Patch{{Operation: "replace", Path: "/metadata/resourceVersion", Value: resourceVersion}}
}

// Set adds or replaces the value at a path. The value is anything that marshals as JSON.
func (p Patch) Set(value any, path ...string) Patch {
	return append(p, jsonpatch.Operation{Operation: "add", Path: pointer(path), Value: value})
}

// Remove removes the value at a path.
func (p Patch) Remove(path ...string) Patch {
	return append(p, jsonpatch.Operation{Operation: "remove", Path: pointer(path)})
}

// JSON encodes the patch.
func (p Patch) JSON() ([]byte, error) { return json.Marshal(p) }

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func pointer(path []string) string {
	var text strings.Builder
	for _, segment := range path {
		text.WriteString("/" + pointerEscapes.Replace(segment))
	}
	return text.String()
}

// PatchOf begins a patch that applies to any version of an object, but not to a namesake.
func PatchOf(m *object.Meta) Patch {
	return Patch{{Operation: "test", Path: "/metadata/uid", Value: m.UID}}
}

// Patch sends a patch to an object.
func (c *Clients) Patch(ctx context.Context, m *object.Meta, patch Patch) error {
	body, err := patch.JSON()
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldManager: v1alpha1.FieldManager}
	_, err = c.Objects(m.Resource, m.Namespace).Patch(ctx, m.Name, types.JSONPatchType, body, options)
	return err
}

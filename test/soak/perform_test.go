package soak

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
	"sexton.dev/sexton/test/soak/model"
)

// The fields of an owner that keep-if, protect-if and the operator read.
const (
	keepField     = "spec.keep"
	protectField  = "spec.deletionProtection"
	databaseField = "spec.database"
)

// A history is a model world and its objects in the cluster. Its methods
// return errors, where the harness would end the whole batch.
type history struct {
	*batchEnv
	*model.World
	namespace string
	cloud     *cloud
	// owners, dependents and credentials are the objects as they were created.
	owners      map[*model.Owner]*harness.Object
	dependents  map[*model.Dependent]*harness.Object
	credentials map[*model.Credentials]*harness.Object
	// backups are those and their owners just before the deletion, which began no earlier than deletedAt.
	backups   map[types.UID]*harness.Object
	deletedAt map[*model.Owner]time.Time
	// namespaceDeletedAt is no later than the namespace's deletion.
	namespaceDeletedAt time.Time
	failed             bool
}

func (e *batchEnv) newHistory(seed uint64) *history {
	namespace := e.Namespace(fmt.Sprint("seed-", seed))
	return &history{
		batchEnv:    e,
		World:       model.New(seed),
		namespace:   namespace,
		cloud:       newCloud(e.Env, namespace),
		owners:      map[*model.Owner]*harness.Object{},
		dependents:  map[*model.Dependent]*harness.Object{},
		credentials: map[*model.Credentials]*harness.Object{},
		backups:     map[types.UID]*harness.Object{},
		deletedAt:   map[*model.Owner]time.Time{},
	}
}

func (h *history) perform(move model.Move) error {
	ctx := h.t.Context()
	if m, restores := move.(model.RestoreFromRecord); restores {
		return h.restoreFromRecord(ctx, m.Owner)
	}
	h.stopping.RLock()
	defer h.stopping.RUnlock()
	return h.performBesideOthers(ctx, move)
}

// performBesideOthers makes a move that leaves the operators running.
func (h *history) performBesideOthers(ctx context.Context, move model.Move) error {
	switch m := move.(type) {
	case model.CreateOwner:
		return h.createOwner(ctx, m)
	case model.CreateDependent:
		return h.createDependent(ctx, m)
	case model.CopyDependent:
		return h.copyDependent(ctx, m)
	case model.RestoreOwner:
		h.owners[m.Owner] = exported(h.backups[h.owners[m.Original].GetUID()], h.namespace, m.Owner.Name)
		h.cloud.provision(h.owners[m.Owner])
		return h.API.Create(ctx, h.owners[m.Owner])
	case model.RestoreDependent:
		return h.restoreDependent(ctx, m)
	case model.SetKeep:
		return h.edit(ctx, h.Client, h.dependents[m.Dependent], mark(v1alpha1.KeepKey, m.On))
	case model.SetPause:
		return h.edit(ctx, h.Client, h.owners[m.Owner], mark(v1alpha1.PausedKey, m.On))
	case model.SetKeeping:
		return h.edit(ctx, h.Client, h.owners[m.Owner], harness.Field(keepField, m.On))
	case model.SetProtected:
		return h.edit(ctx, h.Client, h.owners[m.Owner], harness.Field(protectField, m.On))
	case model.FreePart:
		return h.edit(ctx, h.Client, h.dependents[m.Dependent], without(operatorFinalizer))
	case model.DeleteCredentials:
		return h.deleteCredentials(ctx, m)
	case model.DeleteAfterCredentials:
		return h.deleteAfterCredentials(ctx, m.Owner)
	case model.DeleteNamespace:
		h.namespaceDeletedAt = time.Now()
		return h.API.Delete(ctx, harness.Namespace(h.namespace))
	case model.SetMode:
		return h.edit(ctx, h.Client, harness.Namespace(h.namespace), harness.Label(v1alpha1.ModeKey, string(m.Mode)))
	case model.Delete:
		return h.deleteOwner(ctx, m)
	case model.AwaitDeletion:
		return h.awaitGone(ctx, h.owners[m.Owner])
	case model.Finalize:
		return h.finalize(ctx, m)
	case model.Abandon:
		return h.edit(ctx, h.Client, h.owners[m.Owner], without(operatorFinalizer))
	case model.Unguard:
		return h.edit(ctx, h.Client, h.owners[m.Owner], without(protectedFinalizer))
	}
	return fmt.Errorf("%T is not a move", move)
}

func (h *history) createOwner(ctx context.Context, m model.CreateOwner) error {
	owner := h.kinds[m.Owner.Kind.Name].New(h.namespace, m.Owner.Name,
		harness.Field(keepField, m.Keeping), harness.Field(protectField, m.Protected))
	if db := m.Owner.Database; db != nil {
		harness.Field(databaseField, db.ID)(owner)
	}
	if c := m.Owner.Credentials; c != nil {
		naming(c)(owner)
		h.credentials[c] = buildCredentials(h.namespace, c)
		if err := h.API.Create(ctx, h.credentials[c]); err != nil {
			return err
		}
	}
	if m.Guarded {
		harness.Finalizer(protectedFinalizer)(owner)
	}
	if m.Owner.Maker != model.Ordinary {
		harness.Finalizer(operatorFinalizer)(owner)
	}
	creator := h.Client
	if m.Owner.Maker == model.SelfMade {
		creator = h.operatorOf(m.Owner)
	}
	h.owners[m.Owner] = owner
	h.cloud.provision(owner)
	if err := creator.API.Create(ctx, owner); err != nil {
		return err
	}
	if harness.Held(owner) != m.HeldAtOnce {
		return fmt.Errorf("it was stored with the finalizers %v", owner.GetFinalizers())
	}
	if !m.Finalized || m.Owner.Maker != model.Ordinary {
		return nil
	}
	stored, err := h.update(ctx, h.operatorOf(m.Owner), owner, harness.Finalizer(operatorFinalizer))
	if err == nil && harness.Held(stored) != m.Held {
		return fmt.Errorf("the operator's write left it with the finalizers %v", stored.GetFinalizers())
	}
	return err
}

func (h *history) finalize(ctx context.Context, m model.Finalize) error {
	owner, operator := h.owners[m.Owner], h.operatorOf(m.Owner)
	if err := h.cloud.cleanUp(ctx, operator.API, owner); err != nil {
		return err
	}
	if err := h.edit(ctx, operator, owner, without(operatorFinalizer)); err != nil || !m.Last {
		return err
	}
	current, err := h.read(ctx, owner)
	if err == nil {
		return fmt.Errorf("it outlived its operator's finalizer, with %v", current.GetFinalizers())
	}
	return client.IgnoreNotFound(err)
}

// restoreFromRecord does not wait for the operator, which acts only when the history says so.
func (h *history) restoreFromRecord(ctx context.Context, o *model.Owner) (err error) {
	h.stopping.Lock()
	defer h.stopping.Unlock()
	operator := h.operators[o.Kind.Operator]
	health := h.now.Operators[o.Kind.Operator]
	if health != model.Uninstalled {
		operator.FollowReplicas()
		defer h.restartPod(operator, health)
	}

	released := h.owners[o.RestoredFrom]
	record := h.seen.records[released.GetUID()].Name
	result := h.Exec(h.plugin, "restore", record, "--yes", "--wait=false", "--timeout=30s")
	if result.Status != 0 {
		return errors.New(result.Stdout + result.Stderr)
	}
	h.deletedAt[o] = time.Now()
	h.owners[o], err = h.read(ctx, released)
	return err
}

// restartPod gives an operator a new pod that does as well as the last.
func (h *history) restartPod(operator *harness.Operator, health model.Health) {
	operator.StopPod() // A restore that was refused has left it.
	operator.StartPod()
	if health == model.CrashLooping {
		operator.CrashLoop()
	}
	operator.ReportPods()
	h.awaitPodNoted(operator)
}

func (h *history) build(d *model.Dependent, edits []harness.Edit) *harness.Object {
	builders := map[model.Resource]func(namespace, name string, edits ...harness.Edit) *harness.Object{
		model.ConfigMap: harness.ConfigMap,
		model.Secret:    harness.Secret,
		model.PVC:       harness.Claim,
		model.Part:      h.parts.New,
		model.PriorityClass: func(_, name string, edits ...harness.Edit) *harness.Object {
			return harness.Build(&schedulingv1.PriorityClass{}, "", name, edits...)
		},
	}
	return builders[d.Resource](h.namespaceOf(d), d.Name, edits...)
}

func (h *history) createDependent(ctx context.Context, m model.CreateDependent) error {
	d := m.Dependent
	o := m.Owners[0]
	owner := h.owners[o]
	creator := h.operatorOf(o)
	edits := []harness.Edit{mark(v1alpha1.KeepKey, m.Kept)}
	if m.Finalized {
		edits = append(edits, harness.Finalizer(operatorFinalizer))
	}
	switch d.Evidence {
	case model.Reference:
		for _, each := range m.Owners {
			edits = append(edits, harness.OwnedBy(h.owners[each]))
		}
	case model.Malformed:
		edits = append(edits, harness.MisownedBy(owner))
	case model.SDK:
		edits = append(edits, harness.SDKOwner(owner))
	case model.Annotation:
		creator = h.Client
		edits = append(edits, harness.NamesOwner(owner))
	case model.Lookalike:
		creator = h.Client
		edits = append(edits, harness.Label(ownerLabel(o.Kind), o.Name))
	case model.Rule:
		edits = append(edits, harness.Label(ownerLabel(o.Kind), o.Name))
		// Without the webhook, the status is how Sexton tells the operator's objects.
		status := client.RawPatch(types.MergePatchType, []byte(`{"status":{"ready":true}}`))
		if err := creator.API.Status().Patch(ctx, owner.DeepCopy(), status); err != nil {
			return err
		}
	case model.Copy:
	}
	h.dependents[d] = h.build(d, edits)
	return creator.API.Create(ctx, h.dependents[d])
}

func (h *history) copyDependent(ctx context.Context, m model.CopyDependent) error {
	original, err := h.read(ctx, h.dependents[m.Original])
	if err != nil {
		return err
	}
	h.dependents[m.Copy] = exported(original, h.namespaceOf(m.Copy), m.Copy.Name)
	return h.API.Create(ctx, h.dependents[m.Copy])
}

func (h *history) restoreDependent(ctx context.Context, m model.RestoreDependent) error {
	original := h.dependents[m.Original]
	if err := h.awaitGone(ctx, original); err != nil {
		return err
	}
	restored := exported(h.backups[original.GetUID()], original.GetNamespace(), original.GetName())
	if m.Stripped {
		restored.SetOwnerReferences(nil)
	}
	h.dependents[m.Dependent] = restored
	return h.API.Create(ctx, restored)
}

func (h *history) deleteOwner(ctx context.Context, m model.Delete) error {
	if err := h.backUp(ctx, m.Owner); err != nil {
		return err
	}
	return h.API.Delete(ctx, h.owners[m.Owner].DeepCopy(), client.PropagationPolicy(m.Policy))
}

// backUp comes just before an owner's first deletion, and does nothing after that.
func (h *history) backUp(ctx context.Context, o *model.Owner) (err error) {
	if _, done := h.deletedAt[o]; done {
		return nil
	}
	objects := []*harness.Object{h.owners[o]}
	for _, d := range o.Backup() {
		objects = append(objects, h.dependents[d])
	}
	for _, object := range objects {
		h.backups[object.GetUID()], err = h.read(ctx, object)
		if err != nil {
			return err
		}
	}
	h.deletedAt[o] = time.Now()
	return nil
}

func (h *history) deleteCredentials(ctx context.Context, m model.DeleteCredentials) error {
	credentials := h.credentials[m.Owner.Credentials]
	deleter := h.Client
	switch m.By {
	case model.InsistingUser:
		if err := h.edit(ctx, deleter, credentials, mark(v1alpha1.AllowDeleteKey, true)); err != nil {
			return err
		}
	case model.TheOperator:
		deleter = h.operatorOf(m.Owner)
	case model.User:
	}
	return deleter.API.Delete(ctx, credentials.DeepCopy())
}

// deleteAfterCredentials makes the backup first, since credentials wait only briefly for a live owner.
func (h *history) deleteAfterCredentials(ctx context.Context, o *model.Owner) error {
	if err := h.backUp(ctx, o); err != nil {
		return err
	}
	if err := h.deleteCredentials(ctx, model.DeleteCredentials{Owner: o, By: model.User}); err != nil {
		return err
	}
	return h.deleteOwner(ctx, model.Delete{Owner: o, Policy: model.Background})
}

func (h *history) awaitGone(ctx context.Context, object *harness.Object) error {
	gone := func(ctx context.Context) (bool, error) {
		_, err := h.read(ctx, object)
		return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, harness.Patience, true, gone)
}

func (h *history) read(ctx context.Context, object *harness.Object) (*harness.Object, error) {
	current := &harness.Object{}
	current.SetGroupVersionKind(object.GroupVersionKind())
	return current, h.API.Get(ctx, client.ObjectKeyFromObject(object), current)
}

func (h *history) edit(ctx context.Context, as *harness.Client, object *harness.Object, edit harness.Edit) error {
	_, err := h.update(ctx, as, object, edit)
	return err
}

// update returns the object as that write stored it.
func (h *history) update(
	ctx context.Context, as *harness.Client, object *harness.Object, edit harness.Edit,
) (*harness.Object, error) {
	var current *harness.Object
	err := retry.RetryOnConflict(wait.Backoff{Steps: 20, Duration: 10 * time.Millisecond}, func() (err error) {
		current, err = h.read(ctx, object)
		if err != nil {
			return err
		}
		edit(current)
		return as.API.Update(ctx, current)
	})
	return current, err
}

func (h *history) operatorOf(o *model.Owner) *harness.Client {
	return h.operators[o.Kind.Operator].Client
}

func (h *history) namespaceOf(d *model.Dependent) string {
	if d.InAnnex {
		return h.annex
	}
	return h.namespace
}

// exported is an object as a person or a backup tool would create it again.
func exported(object *harness.Object, namespace, name string) *harness.Object {
	object = object.DeepCopy()
	object.SetNamespace(namespace)
	object.SetName(name)
	object.SetUID("")
	object.SetResourceVersion("")
	object.SetCreationTimestamp(metav1.Time{})
	object.SetManagedFields(nil)
	return object
}

func mark(key string, on bool) harness.Edit {
	if !on {
		return harness.Annotation(key, "")
	}
	return harness.Annotation(key, strconv.FormatBool(on))
}

func without(finalizer string) harness.Edit {
	return func(o *harness.Object) { controllerutil.RemoveFinalizer(o, finalizer) }
}

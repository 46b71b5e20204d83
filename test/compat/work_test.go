package compat

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"sexton.dev/sexton/test/harness"
)

// A family builds the objects that go with one owner.
type family struct {
	namespace, name string
	childKind       *harness.Kind
}

func (f family) statefulSet() *harness.Object { return harness.StatefulSet(f.namespace, f.name) }
func (f family) service() *harness.Object     { return harness.Service(f.namespace, f.name) }
func (f family) claim() *harness.Object       { return harness.Claim(f.namespace, f.name+"-data") }
func (f family) configMap() *harness.Object   { return harness.ConfigMap(f.namespace, f.name+"-config") }
func (f family) secret() *harness.Object      { return harness.Secret(f.namespace, f.name+"-password") }
func (f family) credentials() *harness.Object {
	return harness.Secret(f.namespace, f.name+"-credentials")
}
func (f family) child() *harness.Object { return f.childKind.New(f.namespace, f.name) }

// strangersFinalizer belongs to no controller, so it stays.
const strangersFinalizer = "stranger.example.com/hold"

const finalizerSuffix = "/cleanup"

// finalizerOf is the operator's finalizer for an object of its API group.
func finalizerOf(o *harness.Object) string { return o.GroupVersionKind().Group + finalizerSuffix }

func hasFinalizer(o *harness.Object) bool { return slices.Contains(o.GetFinalizers(), finalizerOf(o)) }

func withFinalizer(o *harness.Object) { controllerutil.AddFinalizer(o, finalizerOf(o)) }

func without(finalizer string) harness.Edit {
	return func(o *harness.Object) { controllerutil.RemoveFinalizer(o, finalizer) }
}

func controlledBy(owner *harness.Object) harness.Edit {
	return harness.Reference(*metav1.NewControllerRef(owner, owner.GroupVersionKind()))
}

// errWaiting ends a reconcile that can go on only once something else has changed.
var errWaiting = errors.New("waiting")

// work is one reconcile. After the first error its methods do nothing, so that a habit reads
// as a list of steps. The operator then tries the whole reconcile again.
type work struct {
	family
	// object is the version that the event brought. before is the last one that was reconciled, or nil.
	object, before *harness.Object

	ctx   context.Context
	api   client.Client
	cloud *cloud
	err   error
}

func (w *work) do(step func() error) {
	if w.err == nil {
		w.err = step()
	}
}

func (w *work) terminating() bool { return harness.Terminating(w.object) }

func (w *work) isChild() bool { return w.childKind != nil && w.object.GetKind() == w.childKind.Kind }

func (w *work) spec(field string) string {
	value, _, _ := unstructured.NestedString(w.object.Object, "spec", field)
	return value
}

func (w *work) waitUntil(condition bool) {
	if w.err == nil && !condition {
		w.err = errWaiting
	}
}

// find returns nil if the object does not exist.
func (w *work) find(object *harness.Object) *harness.Object {
	var found *harness.Object
	w.do(func() error {
		current := &harness.Object{}
		current.SetGroupVersionKind(object.GroupVersionKind())
		err := w.api.Get(w.ctx, client.ObjectKeyFromObject(object), current)
		if err == nil {
			found = current
		}
		return client.IgnoreNotFound(err)
	})
	return found
}

// labelled lists the objects of example's kind that have a label.
func (w *work) labelled(example *harness.Object, key, value string) []*harness.Object {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(example.GroupVersionKind())
	w.do(func() error {
		return w.api.List(w.ctx, list, client.InNamespace(w.namespace), client.MatchingLabels{key: value})
	})
	var objects []*harness.Object
	for i := range list.Items {
		objects = append(objects, &list.Items[i])
	}
	return objects
}

// ensure creates an object unless it exists, or its namespace is being deleted.
func (w *work) ensure(object *harness.Object, edits ...harness.Edit) {
	if w.find(object) != nil {
		return
	}
	for _, edit := range edits {
		edit(object)
	}
	w.do(func() error {
		err := w.api.Create(w.ctx, object)
		if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return nil
		}
		return client.IgnoreNotFound(err)
	})
}

// update writes the whole object back if the edit changes it.
func (w *work) update(object *harness.Object, edit harness.Edit) {
	original := object.DeepCopy()
	edit(object)
	if !equality.Semantic.DeepEqual(original, object) {
		w.do(func() error { return w.api.Update(w.ctx, object) })
	}
}

// edit is update for an object that has to be read first, and may have gone.
func (w *work) edit(object *harness.Object, edit harness.Edit) {
	if current := w.find(object); current != nil {
		w.update(current, edit)
	}
}

func (w *work) remove(objects ...*harness.Object) {
	for _, object := range objects {
		w.do(func() error { return client.IgnoreNotFound(w.api.Delete(w.ctx, object)) })
	}
}

func (w *work) addFinalizer() { w.update(w.object, withFinalizer) }

func (w *work) removeFinalizer() { w.update(w.object, without(finalizerOf(w.object))) }

func (w *work) reportReady() {
	if _, reported := w.object.Object["status"]; reported {
		return
	}
	patch := client.RawPatch(types.MergePatchType, []byte(`{"status": {"ready": true}}`))
	w.do(func() error { return client.IgnoreNotFound(w.api.Status().Patch(w.ctx, w.object, patch)) })
}

// provision makes something for the owner outside the cluster.
func (w *work) provision(thing string) {
	if w.err == nil {
		w.cloud.set(w.external(thing), true)
	}
}

func (w *work) deprovision(thing string) {
	if w.err == nil {
		w.cloud.set(w.external(thing), false)
	}
}

// An external is something that an operator made outside the cluster, such as a database login.
type external struct{ namespace, name string }

func (f family) external(thing string) external {
	return external{namespace: f.namespace, name: "external " + thing + " of " + f.name}
}

// A cloud is all that lies outside the cluster. It outlasts an operator's restart.
type cloud struct {
	mu        sync.Mutex
	externals map[external]bool
	// hoursPassed has the namespaces in which even the slowest clean-up has had its time.
	hoursPassed map[string]bool
}

func newCloud() *cloud {
	return &cloud{externals: map[external]bool{}, hoursPassed: map[string]bool{}}
}

func (c *cloud) set(e external, exists bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if exists {
		c.externals[e] = true
	} else {
		delete(c.externals, e)
	}
}

func (c *cloud) all() map[external]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.externals)
}

func (c *cloud) letHoursPass(namespace string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hoursPassed[namespace] = true
}

func (c *cloud) hoursHavePassed(namespace string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hoursPassed[namespace]
}

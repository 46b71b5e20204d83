package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"sexton.dev/sexton/api/v1alpha1"
)

// Client acts as one user, with one field manager. Its methods never change
// their arguments; they return the object as the API server stored it.
type Client struct {
	// API is for typed objects, lists, and calls that may fail.
	API client.Client
	// Config has the same identity.
	Config *rest.Config

	t        T
	warnings *warningLog
}

func newClient(t T, config *rest.Config, mapper meta.RESTMapper, manager string) *Client {
	t.Helper()
	c := &Client{Config: rest.CopyConfig(config), t: t, warnings: &warningLog{}}
	c.Config.UserAgent = manager
	c.Config.WarningHandlerWithContext = c.warnings
	api, err := client.New(c.Config, client.Options{Scheme: scheme, Mapper: mapper})
	must(t, err, "making a client")
	c.API = client.WithFieldOwner(api, manager)
	return c
}

// Create takes options such as client.DryRunAll.
func (c *Client) Create(object *Object, options ...client.CreateOption) *Object {
	c.t.Helper()
	object = object.DeepCopy()
	var err error
	// Admission refuses blockOwnerDeletion until it has heard of the owner's kind, which takes up to 30 s.
	c.poll(Patience, func() bool {
		err = c.API.Create(c.t.Context(), object, options...)
		return !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "cannot find RESTMapping")
	})
	must(c.t, err, "creating "+Describe(object))
	return object
}

// Find returns the object as it is now. It returns nil if the object has gone,
// also if a namesake with another UID has taken its place.
func (c *Client) Find(object *Object) *Object {
	c.t.Helper()
	current := &Object{}
	current.SetGroupVersionKind(object.GroupVersionKind())
	err := c.API.Get(c.t.Context(), client.ObjectKeyFromObject(object), current)
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(c.t, err, "reading "+Describe(object))
	if object.GetUID() != "" && object.GetUID() != current.GetUID() {
		return nil
	}
	return current
}

// Get is Find for an object that must exist.
func (c *Client) Get(object *Object) *Object {
	c.t.Helper()
	current := c.Find(object)
	if current == nil {
		c.t.Fatalf("%s has gone", Describe(object))
	}
	return current
}

// Update reads the object, edits it and writes it back, again after a conflict.
func (c *Client) Update(object *Object, edits ...Edit) *Object {
	c.t.Helper()
	var current *Object
	patience := wait.Backoff{Steps: 20, Duration: 10 * time.Millisecond, Factor: 1.2, Jitter: 1}
	err := retry.RetryOnConflict(patience, func() error {
		current = edited(c.Get(object), edits)
		return c.API.Update(c.t.Context(), current)
	})
	must(c.t, err, "updating "+Describe(object))
	return current
}

// Replace is a blind PUT: it writes the object as given, whatever is stored.
func (c *Client) Replace(object *Object) *Object {
	c.t.Helper()
	return c.Update(object, func(current *Object) {
		version := current.GetResourceVersion()
		object.DeepCopyInto(current)
		current.SetResourceVersion(version)
	})
}

// Apply is a forced server-side apply.
func (c *Client) Apply(object *Object) *Object {
	c.t.Helper()
	object = object.DeepCopy()
	err := c.API.Apply(c.t.Context(), client.ApplyConfigurationFromUnstructured(object), client.ForceOwnership)
	must(c.t, err, "applying "+Describe(object))
	return object
}

// Patch sends a JSON merge patch.
func (c *Client) Patch(object *Object, patch string) *Object {
	c.t.Helper()
	object = object.DeepCopy()
	err := c.API.Patch(c.t.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch)))
	must(c.t, err, "patching "+Describe(object))
	return object
}

// SetStatus merges fields into the status subresource.
func (c *Client) SetStatus(object *Object, fields map[string]any) *Object {
	c.t.Helper()
	object = object.DeepCopy()
	patch, err := json.Marshal(map[string]any{"status": fields})
	must(c.t, err, "encoding a status")
	err = c.API.Status().Patch(c.t.Context(), object, client.RawPatch(types.MergePatchType, patch))
	must(c.t, err, "setting the status of "+Describe(object))
	return object
}

// AddFinalizer does so in an update, as an operator would.
func (c *Client) AddFinalizer(object *Object, name string) *Object {
	c.t.Helper()
	return c.Update(object, Finalizer(name))
}

// RemoveFinalizer leaves the other finalizers alone.
func (c *Client) RemoveFinalizer(object *Object, name string) *Object {
	c.t.Helper()
	return c.Update(object, func(o *Object) { controllerutil.RemoveFinalizer(o, name) })
}

// Delete begins a deletion, in the background unless an option such as [Orphan] says otherwise.
func (c *Client) Delete(object *Object, options ...client.DeleteOption) {
	c.t.Helper()
	options = append([]client.DeleteOption{client.PropagationPolicy("Background")}, options...)
	must(c.t, c.API.Delete(c.t.Context(), object.DeepCopy(), options...), "deleting "+Describe(object))
}

// DeleteAnyway is Delete by a person who, if Sexton refuses, takes the way out that the refusal names.
func (c *Client) DeleteAnyway(object *Object, options ...client.DeleteOption) {
	c.t.Helper()
	must(c.t, c.TryDeleteAnyway(c.t.Context(), object, options...), "deleting "+Describe(object))
}

// TryDeleteAnyway is DeleteAnyway for an object that may have gone, or for a clean-up after the test's end.
func (c *Client) TryDeleteAnyway(ctx context.Context, object *Object, options ...client.DeleteOption) error {
	options = append([]client.DeleteOption{client.PropagationPolicy("Background")}, options...)
	err := c.API.Delete(ctx, object.DeepCopy(), options...)
	if err == nil || !strings.Contains(err.Error(), v1alpha1.AllowDeleteKey) {
		return err
	}
	allow := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "true"}}}`, v1alpha1.AllowDeleteKey)
	if err := c.API.Patch(ctx, object.DeepCopy(), client.RawPatch(types.MergePatchType, allow)); err != nil {
		return err
	}
	return c.API.Delete(ctx, object.DeepCopy(), options...)
}

// Options for Delete.
const (
	Orphan     = client.PropagationPolicy("Orphan")
	Foreground = client.PropagationPolicy("Foreground")
)

// List returns the objects of example's kind, in its namespace if it has one.
func (c *Client) List(example *Object, options ...client.ListOption) []Object {
	c.t.Helper()
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(example.GroupVersionKind())
	options = append([]client.ListOption{client.InNamespace(example.GetNamespace())}, options...)
	must(c.t, c.API.List(c.t.Context(), list, options...), "listing "+example.GetKind())
	return list.Items
}

// Warnings returns the API server's warnings to this client since the last call.
func (c *Client) Warnings() []string {
	c.warnings.mu.Lock()
	defer c.warnings.mu.Unlock()
	texts := slices.Clone(c.warnings.texts)
	c.warnings.texts = nil
	return texts
}

type warningLog struct {
	mu    sync.Mutex
	texts []string
}

func (w *warningLog) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.texts = append(w.texts, text)
}

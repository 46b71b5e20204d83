package protect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// The CRDs of Flux's and Argo CD's apps.
const (
	kustomizations = "kustomizations.kustomize.toolkit.fluxcd.io"
	applications   = "applications.argoproj.io"
)

// argoDeletesResources begins the finalizer without which Argo CD leaves an Application's objects in place.
const argoDeletesResources = "resources-finalizer.argocd.argoproj.io"

// beingRemoved returns those of some apps that are being removed, with their objects. An app whose state cannot be
// read is left out, so that the guard only warns of its operator's deletion.
func (r Reader) beingRemoved(ctx context.Context, apps sets.Set[object.App]) (sets.Set[object.App], error) {
	namespaces := map[object.Tool]sets.Set[string]{object.Helm: {}, object.Flux: {}, object.ArgoCD: {}}
	for app := range apps {
		namespaces[app.Tool].Insert(app.Namespace)
	}
	removing := sets.New[object.App]()
	var errs []error
	for tool, names := range namespaces {
		for _, namespace := range fewLists(names) {
			if err := r.findRemoved(ctx, tool, namespace, removing); err != nil {
				errs = append(errs, fmt.Errorf("reading the state of each %s: %w", tool, err))
			}
		}
	}
	return removing, errors.Join(errs...)
}

// findRemoved adds the apps of one tool and namespace that are being removed.
func (r Reader) findRemoved(ctx context.Context, tool object.Tool, namespace string, found sets.Set[object.App]) error {
	add := func(namespace, name string) {
		found.Insert(object.App{Tool: tool, Namespace: namespace, Name: name}, object.App{Tool: tool, Name: name})
	}
	if tool == object.Helm {
		uninstalling := metav1.ListOptions{LabelSelector: "owner=helm,status=uninstalling"}
		return r.Live.Each(ctx, kube.Secrets, namespace, uninstalling, func(m *object.Meta) error {
			name, _ := m.Labels.Get("name")
			add(m.Namespace, name)
			return nil
		})
	}

	crd := applications
	if tool == object.Flux {
		crd = kustomizations
	}
	p := r.Live.Policies().Named(crd)
	if p == nil || p.Gone {
		return nil
	}
	return r.Live.Each(ctx, p.Resource, namespace, metav1.ListOptions{}, func(m *object.Meta) error {
		if !m.Terminating() {
			return nil
		}
		deletes, err := r.deletesItsObjects(ctx, tool, m)
		if deletes {
			add(m.Namespace, m.Name)
		}
		return err
	})
}

func (r Reader) deletesItsObjects(ctx context.Context, tool object.Tool, app *object.Meta) (bool, error) {
	if tool == object.ArgoCD {
		deletes := func(finalizer string) bool { return strings.HasPrefix(finalizer, argoDeletesResources) }
		return slices.ContainsFunc(app.Finalizers, deletes), nil
	}
	whole, err := r.Live.Clients.Whole(ctx, app)
	if err != nil {
		return false, err
	}
	// A field that is missing has its default, which is the zero value.
	policy, _, _ := unstructured.NestedString(whole.Object, "spec", "deletionPolicy")
	prunes, _, _ := unstructured.NestedBool(whole.Object, "spec", "prune")
	suspended, _, _ := unstructured.NestedBool(whole.Object, "spec", "suspend")
	if policy == "" || policy == "MirrorPrune" {
		return prunes && !suspended, nil
	}
	return policy != "Orphan" && !suspended, nil
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
)

// ErrNotFound is wrapped by the error for an object that does not exist.
var ErrNotFound = errors.New("does not exist")

// Resource resolves a type as kubectl does.
func (s *Session) Resource(name string) (*object.Resource, error) {
	resource, found := s.Policies.Catalog().Find(strings.ToLower(name))
	if !found {
		return nil, fmt.Errorf("the cluster has no resource type %q that can be deleted", name)
	}
	return resource, nil
}

// ServedResource returns the resource by which the garbage collector would look up an owner of this apiVersion and
// kind. It returns nil if there is none.
func (s *Session) ServedResource(apiVersion, kind string) (*object.Resource, error) {
	gv, err := schema.ParseGroupVersion(apiVersion)
	wellFormed := err == nil && object.ValidName(gv.Version) && (gv.Group == "" || object.ValidName(gv.Group))
	if !wellFormed {
		return nil, nil
	}
	list, err := s.Clients.Kube.Discovery().ServerResourcesForGroupVersion(apiVersion)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("discovering %s: %w", apiVersion, err)
	}
	for _, r := range list.APIResources {
		// A subresource has the same kind, and a slash in its name.
		if r.Kind == kind && object.ValidName(r.Name) {
			return &object.Resource{
				Group:      gv.Group,
				Version:    gv.Version,
				Plural:     r.Name,
				Kind:       kind,
				Namespaced: r.Namespaced,
			}, nil
		}
	}
	return nil, nil
}

// Find reads a target. Unless the type is unknown, it returns at least the object's name, whatever the error.
func (s *Session) Find(ctx context.Context, target Target) (*object.Meta, error) {
	resource, err := s.Resource(target.Type)
	if err != nil {
		return nil, err
	}
	named := &object.Meta{Resource: resource, Name: target.Name}
	if resource.Namespaced {
		named.Namespace = s.Namespace
	}
	found, err := s.Get(ctx, resource, named.Namespace, named.Name)
	switch {
	case err != nil:
		return named, err
	case found == nil:
		return named, fmt.Errorf("%s %w", named, ErrNotFound)
	}
	return found, nil
}

// Get reads an object, or returns nil. The name comes from a user or a reference, and so may be anything.
func (s *Session) Get(ctx context.Context, resource *object.Resource, namespace, name string) (*object.Meta, error) {
	if len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, nil // No object has such a name.
	}
	return s.Reader.Live.Get(ctx, resource, namespace, name)
}

// Namesake returns the object that has a recorded one's name now, and whether that could be found out.
func (s *Session) Namesake(ctx context.Context, ref v1alpha1.ObjectReference) (m *object.Meta, known bool) {
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
	for _, listed := range s.Policies.Catalog() {
		if listed.Resource.GroupKind() == kind {
			m, err := s.Get(ctx, listed.Resource, ref.Namespace, ref.Name)
			s.NoteUnread(listed.Resource.String(), err)
			return m, err == nil
		}
	}
	return nil, true
}

// EachWhole visits the objects of a resource with all their content, in a namespace or else in all.
func (s *Session) EachWhole(
	ctx context.Context, resource *object.Resource, namespace string, visit func(*unstructured.Unstructured) error,
) error {
	source := kube.SourceOf(s.Clients.Dynamic.Resource(resource.GVR()).Namespace(namespace), metav1.ListOptions{})
	_, err := source.Each(ctx, func(obj runtime.Object) error {
		if whole, ok := obj.(*unstructured.Unstructured); ok {
			return visit(whole)
		}
		return nil
	})
	return err
}

// EachRecord visits every record once, and reports whether it could. It uses no selector, since earlier versions
// wrote no labels.
func (s *Session) EachRecord(ctx context.Context, visit func(*v1alpha1.Cleanup)) bool {
	if !s.hasRecordCRD() {
		return true
	}
	seen := map[string]bool{}
	err := s.EachWhole(ctx, kube.Records, "", func(whole *unstructured.Unstructured) error {
		cleanup, _ := kube.DecodeRecord(whole) // What can be read of a damaged record is still true.
		if !seen[cleanup.Name] {
			seen[cleanup.Name] = true
			visit(cleanup)
		}
		return nil
	})
	s.NoteUnread("the Cleanup records", err)
	return err == nil
}

var apiServices = &object.Resource{
	Group:   "apiregistration.k8s.io",
	Version: "v1",
	Plural:  "apiservices",
	Kind:    "APIService",
}

// UnavailableAPIs lists the APIServices that do not answer.
func (s *Session) UnavailableAPIs(ctx context.Context) (apis []UnavailableAPI) {
	err := s.EachWhole(ctx, apiServices, "", func(whole *unstructured.Unstructured) error {
		for _, condition := range ConditionsOf(whole) {
			if condition.Type == "Available" && condition.Status != metav1.ConditionTrue {
				apis = append(apis, UnavailableAPI{Meta: config.Trim(apiServices, whole), Message: condition.Message})
			}
		}
		return nil
	})
	s.NoteUnread("apiservices", err)
	slices.SortFunc(apis, func(a, b UnavailableAPI) int { return Compare(a.Meta, b.Meta) })
	return apis
}

// ConditionsOf reads status.conditions. A custom resource's status may have any shape: the conditions may be a list
// or a map by type, and a condition's status may be a boolean. What is neither that nor text is passed over.
func ConditionsOf(whole *unstructured.Unstructured) (conditions []metav1.Condition) {
	value, _, _ := unstructured.NestedFieldNoCopy(whole.Object, "status", "conditions")
	switch entries := value.(type) {
	case []any:
		for _, entry := range entries {
			conditions = append(conditions, conditionIn(entry, ""))
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			conditions = append(conditions, conditionIn(entries[name], name))
		}
	}
	return conditions
}

func conditionIn(entry any, name string) metav1.Condition {
	values, _ := entry.(map[string]any)
	text := func(key string) string {
		value, _ := values[key].(string)
		return value
	}
	condition := metav1.Condition{
		Type:    cmp.Or(text("type"), name),
		Status:  metav1.ConditionStatus(text("status")),
		Reason:  text("reason"),
		Message: text("message"),
	}
	switch strings.ToLower(fmt.Sprint(values["status"])) {
	case "true":
		condition.Status = metav1.ConditionTrue
	case "false":
		condition.Status = metav1.ConditionFalse
	}
	return condition
}

// LookupMaxAge is how long one command trusts what it has looked up of an operator.
const LookupMaxAge = time.Minute

// Updaters inspects every ServiceAccount whose own role names an owner's kind, and that may update the owner.
func (s *Session) Updaters(ctx context.Context, owner *object.Meta) ([]operator.Candidate, error) {
	accounts, err := s.Reader.Operators.Granted(ctx, owner, LookupMaxAge)
	var candidates []operator.Candidate
	for _, account := range accounts {
		c := s.Reader.Operators.Inspect(ctx, operator.Candidate{Account: account}, owner, kube.Cached, LookupMaxAge)
		if c.MayUpdate || c.Failure != "" {
			candidates = append(candidates, c)
		}
	}
	return candidates, err
}

package config

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/object"
)

// RBACGroup is the API group of roles and bindings. Only a user who holds the rights that one grants may change
// its labels.
const RBACGroup = "rbac.authorization.k8s.io"

// watchedByDefault are the dependents that need no naming in extra-dependents.
var watchedByDefault = []*object.Resource{
	namespaced("apps", "v1", "deployments", "Deployment"),
	namespaced("apps", "v1", "statefulsets", "StatefulSet"),
	namespaced("apps", "v1", "daemonsets", "DaemonSet"),
	namespaced("batch", "v1", "jobs", "Job"),
	namespaced("batch", "v1", "cronjobs", "CronJob"),
	namespaced("", "v1", "services", "Service"),
	namespaced("", "v1", "configmaps", "ConfigMap"),
	namespaced("", "v1", "secrets", "Secret"),
	namespaced("", "v1", "serviceaccounts", "ServiceAccount"),
	namespaced(RBACGroup, "v1", "roles", "Role"),
	namespaced(RBACGroup, "v1", "rolebindings", "RoleBinding"),
	namespaced("networking.k8s.io", "v1", "ingresses", "Ingress"),
	namespaced("networking.k8s.io", "v1", "networkpolicies", "NetworkPolicy"),
	namespaced("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget"),
	namespaced("autoscaling", "v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler"),
}

func namespaced(group, version, plural, kind string) *object.Resource {
	return &object.Resource{Group: group, Version: version, Plural: plural, Kind: kind, Namespaced: true}
}

var (
	secretKind         = schema.GroupKind{Kind: "Secret"}
	configMapKind      = schema.GroupKind{Kind: "ConfigMap"}
	serviceAccountKind = schema.GroupKind{Kind: "ServiceAccount"}
	pvcKind            = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	crdKind            = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}

	neverCollected = []schema.GroupKind{
		{Kind: "Namespace"},
		{Kind: "PersistentVolume"},
		crdKind,
		{Group: "sexton.dev", Kind: "Cleanup"},
	}
)

// Collectable reports whether Sexton may ever delete objects of a kind.
func Collectable(kind schema.GroupKind) bool { return !slices.Contains(neverCollected, kind) }

// HoldsContent reports whether a record must keep nothing of an object but its name, labels and finalizers.
// Deployment tools copy the content into annotations.
func HoldsContent(resource *object.Resource) bool {
	return resource.Group == "" && (resource.Kind == "Secret" || resource.Kind == "ConfigMap")
}

func hasKind(resources []*object.Resource, kind schema.GroupKind) bool {
	return slices.ContainsFunc(resources, func(r *object.Resource) bool {
		return r.Kind == kind.Kind && r.Group == kind.Group
	})
}

// CatalogEntry is a resource with its other names.
type CatalogEntry struct {
	Resource *object.Resource
	// Aliases are its singular and short names.
	Aliases []string
	// custom is true if a CRD defines it.
	custom bool
}

// Definition is what Sexton keeps of a CRD. Its Resource is in the storage
// version if that is served, which works even without a conversion webhook.
type Definition struct {
	CatalogEntry
	UID     types.UID
	Created time.Time
	Served  []string
	// HasStatus is true if the status is a subresource, so that writing it takes a right of its own.
	HasStatus bool
	// Texts is where the CRD's schema allows a string.
	Texts TextFields
	// Annotations are those of the CRD's annotations that have Sexton's prefix.
	Annotations map[string]string
	// SettingLabels are the keys of those of the CRD's labels that are settings, which count only as annotations.
	SettingLabels []string
	// App is the one whose removal would delete the CRD, or nil.
	App *object.App
	// Deleted is when the CRD's deletion began, and Gone is true once it has finished.
	Deleted time.Time
	Gone    bool
}

// Name is the CRD's name.
func (d *Definition) Name() string { return d.Resource.String() }

func (d *Definition) catalogEntry() CatalogEntry {
	return CatalogEntry{Resource: d.Resource, Aliases: d.Aliases, custom: true}
}

// Catalog lists the cluster's resources in kubectl's order of preference.
type Catalog []CatalogEntry

func (c Catalog) isCustom(resource *object.Resource) bool {
	return slices.ContainsFunc(c, func(entry CatalogEntry) bool { return entry.custom && entry.Resource == resource })
}

// OfKind returns the resource of a kind.
func (c Catalog) OfKind(kind schema.GroupKind) (*object.Resource, bool) {
	for _, entry := range c {
		if entry.Resource.GroupKind() == kind {
			return entry.Resource, true
		}
	}
	return nil, false
}

// Find resolves a lower-case name as kubectl does: a plural, singular, kind or
// short name, perhaps followed by a group, or by a version and a group.
func (c Catalog) Find(name string) (*object.Resource, bool) {
	name, qualifier, qualified := strings.Cut(name, ".")
	for _, entry := range c {
		r := entry.Resource
		versionAndGroup := strings.TrimSuffix(r.Version+"."+r.Group, ".")
		inGroup := !qualified || qualifier == r.Group || qualifier == versionAndGroup
		named := name == r.Plural || strings.EqualFold(name, r.Kind) || slices.Contains(entry.Aliases, name)
		if inGroup && named {
			return r, true
		}
	}
	return nil, false
}

// TextFields is where a CRD's schema allows a string. It has only digests of the paths,
// since a schema can take megabytes. Its zero value allows every path.
type TextFields struct{ exact, below []object.Digest }

// Add allows a string at a path.
func (t *TextFields) Add(path string) { t.exact = append(t.exact, object.DigestOf(path)) }

// AddBelow allows a string anywhere below a path.
func (t *TextFields) AddBelow(path string) { t.below = append(t.below, object.DigestOf(path)) }

// Allow reports whether an object can have a string at a path.
func (t *TextFields) Allow(path string) bool {
	for i := range len(path) {
		if (path[i] == '.' || path[i] == '[') && slices.Contains(t.below, object.DigestOf(path[:i])) {
			return true
		}
	}
	return len(t.exact)+len(t.below) == 0 || slices.Contains(t.exact, object.DigestOf(path))
}

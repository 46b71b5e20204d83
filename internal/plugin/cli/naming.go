package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// The kinds that the commands treat apart from all others.
var (
	podKind       = schema.GroupKind{Kind: "Pod"}
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
	crdKind       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	secretKind    = schema.GroupKind{Kind: "Secret"}
	pvcKind       = schema.GroupKind{Kind: "PersistentVolumeClaim"}
)

// Is reports whether an object is of a resource, in whichever version.
func Is(m *object.Meta, resource *object.Resource) bool {
	return m.Resource.GroupKind() == resource.GroupKind()
}

// IsPod reports whether an object is a Pod.
func IsPod(m *object.Meta) bool { return m.Resource.GroupKind() == podKind }

// IsNamespace reports whether an object is a Namespace.
func IsNamespace(m *object.Meta) bool { return m.Resource.GroupKind() == namespaceKind }

// IsContainer reports whether an object is a Namespace or a CRD, whose deletion deletes its contents.
func IsContainer(m *object.Meta) bool { return IsNamespace(m) || m.Resource.GroupKind() == crdKind }

// IsDataKind reports whether a rule covers a kind only by name, which a user should hear of before a deletion.
func IsDataKind(kind schema.GroupKind) bool { return kind == secretKind || kind == pvcKind }

// BlocksOwner reports whether a foreground deletion waits for the object that has a reference.
func BlocksOwner(ref metav1.OwnerReference) bool { return ptr.Deref(ref.BlockOwnerDeletion, false) }

// Sorted sorts objects in place, by Compare.
func Sorted(objects []*object.Meta) []*object.Meta {
	slices.SortFunc(objects, Compare)
	return objects
}

// Compare is the order in which reports list objects.
func Compare(a, b *object.Meta) int {
	return cmp.Or(
		cmp.Compare(a.Resource.Kind, b.Resource.Kind),
		cmp.Compare(a.Resource.Group, b.Resource.Group),
		cmp.Compare(a.Namespace, b.Namespace),
		cmp.Compare(a.Name, b.Name),
	)
}

// Describe is Meta.String for an object that a record names.
func Describe(ref v1alpha1.ObjectReference) string {
	return ref.Kind + " " + object.Key{Namespace: ref.Namespace, Name: ref.Name}.Path()
}

var shortNames = map[schema.GroupKind]string{namespaceKind: "namespace", crdKind: "crd"}

// Command is Meta.Command with the names that people use for a Namespace and a CRD.
func Command(m *object.Meta, verb string, args ...string) string {
	if short, found := shortNames[m.Resource.GroupKind()]; found {
		m = &object.Meta{Resource: &object.Resource{Plural: short}, Name: m.Name}
	}
	return m.Command(verb, args...)
}

// RemoveFinalizerCommand takes one finalizer off an object, and fails if the list has changed.
func RemoveFinalizerCommand(m *object.Meta, name string) string {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value,omitempty"`
	}
	at := fmt.Sprintf("/metadata/finalizers/%d", slices.Index(m.Finalizers, name))
	patch, _ := json.Marshal([]operation{{"test", at, name}, {"remove", at, ""}}) // Strings always marshal.
	return Command(m, "patch", "--type=json", "-p", string(patch))
}

// ShowRecordCommand prints a whole record.
func ShowRecordCommand(name string) string {
	return object.Kubectl("get", "cleanups.sexton.dev", name, "-o", "yaml")
}

// RestoreCommand restores the owner of a record, or takes up an earlier restore.
func RestoreCommand(name string) string { return object.Kubectl("sexton", "restore", name) }

// ListLeaksCommand lists the unresolved releases of the whole cluster.
func ListLeaksCommand() string { return object.Kubectl("sexton", "leaks", "-A") }

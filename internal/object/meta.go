package object

import (
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
)

// Meta is all that Sexton keeps of an object. It is shared between
// goroutines, so nothing changes it once it is made.
type Meta struct {
	Resource                      *Resource
	Namespace, Name, GenerateName string
	UID                           types.UID
	ResourceVersion               string
	Created, Deleted              time.Time
	Labels                        Labels
	// Annotations has only those that mean something to Sexton.
	Annotations map[string]string
	Finalizers  []string
	References  []metav1.OwnerReference
	Managers    []Manager
	// Fields has the values of the kind's owned-by fields, by path.
	Fields map[string]string
	// Mentions are the names of other objects in a custom resource that was read with its content.
	Mentions []Mention
	// App is nil unless Helm, Flux or Argo CD has deployed the object.
	App *App
	// FalseKeepIf is the keep-if expression that was found false of this version
	// of the object. Any other counts as true.
	FalseKeepIf string
	// Protected is true if protect-if was true of this version, or could not be evaluated.
	Protected bool
	// FinalizersInGit is true if Argo CD applies the object's list of finalizers client-side.
	FinalizersInGit bool
}

// Trim makes a Meta, with the annotations that relevant accepts.
func Trim(resource *Resource, from metav1.Object, relevant func(annotation string) bool) *Meta {
	m := &Meta{
		Resource:        resource,
		Namespace:       intern(from.GetNamespace()),
		Name:            from.GetName(),
		GenerateName:    from.GetGenerateName(),
		UID:             from.GetUID(),
		ResourceVersion: from.GetResourceVersion(),
		Created:         from.GetCreationTimestamp().Time,
		Labels:          PackLabels(from.GetLabels()),
		Finalizers:      from.GetFinalizers(),
		References:      from.GetOwnerReferences(),
		Managers:        managers(from.GetManagedFields()),
	}
	if deleted := from.GetDeletionTimestamp(); deleted != nil {
		m.Deleted = deleted.Time
	}
	for key, value := range from.GetAnnotations() {
		if relevant(key) {
			if m.Annotations == nil {
				m.Annotations = map[string]string{}
			}
			m.Annotations[intern(key)] = value
		}
	}
	return m
}

func intern(s string) string { return unique.Make(s).Value() }

// Key names the object.
func (m *Meta) Key() Key {
	return Key{Kind: m.Resource.GroupKind(), Namespace: m.Namespace, Name: m.Name}
}

// String is the object as messages name it.
func (m *Meta) String() string { return m.Resource.Kind + " " + m.Key().Path() }

// Identity is the object as records name it.
func (m *Meta) Identity() v1alpha1.ObjectReference {
	return v1alpha1.ObjectReference{
		APIVersion: m.Resource.APIVersion(), Kind: m.Resource.Kind,
		Namespace: m.Namespace, Name: m.Name, UID: m.UID,
	}
}

// AsOwner is a reference to the object that neither claims control nor blocks deletion.
func (m *Meta) AsOwner() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: m.Resource.APIVersion(), Kind: m.Resource.Kind, Name: m.Name, UID: m.UID}
}

// Terminating reports whether the object's deletion has begun.
func (m *Meta) Terminating() bool { return !m.Deleted.IsZero() }

// HasFinalizer reports whether the object carries a finalizer.
func (m *Meta) HasFinalizer(name string) bool { return slices.Contains(m.Finalizers, name) }

// FinalizersWithout is a new list of the object's other finalizers.
func (m *Meta) FinalizersWithout(name string) []string {
	return slices.DeleteFunc(slices.Clone(m.Finalizers), func(f string) bool { return f == name })
}

// ReferenceTo returns the object's reference to an owner.
func (m *Meta) ReferenceTo(owner types.UID) (metav1.OwnerReference, bool) {
	for _, ref := range m.References {
		if ref.UID == owner {
			return ref, true
		}
	}
	return metav1.OwnerReference{}, false
}

// Controlled reports whether one of the references claims control.
func (m *Meta) Controlled() bool {
	return slices.ContainsFunc(m.References, func(ref metav1.OwnerReference) bool {
		return ref.Controller != nil && *ref.Controller
	})
}

// SameMetadata reports whether two versions of an object have the same labels, annotations and finalizers.
func (m *Meta) SameMetadata(other *Meta) bool {
	return m.Labels == other.Labels &&
		maps.Equal(m.Annotations, other.Annotations) &&
		slices.Equal(m.Finalizers, other.Finalizers)
}

// RecordStem begins the name of the record of any owner with this kind and name.
func (m *Meta) RecordStem() string {
	const most = 48
	name := strings.ReplaceAll(strings.ToLower(m.Resource.Kind)+"-"+m.Name, ".", "-")
	return strings.TrimRight(name[:min(len(name), most)], "-") + "-"
}

// RestoredFrom names the record from which the object was made again, or is empty.
// Another owner's record does not count, because operators copy annotations to their children.
func (m *Meta) RestoredFrom() string {
	record := m.Annotations[v1alpha1.RestoredFromKey]
	if record == "" || record[:strings.LastIndex(record, "-")+1] != m.RecordStem() {
		return ""
	}
	return record
}

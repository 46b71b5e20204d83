// Package object is the small, immutable view of a Kubernetes object on which
// every decision is made. It does no I/O.
package object

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Resource is one API resource, in the version that Sexton reads and writes.
type Resource struct {
	Group, Version, Plural, Kind string
	Namespaced                   bool
}

// GVR is what API clients address.
func (r Resource) GVR() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Plural}
}

// GroupKind identifies the resource across versions.
func (r Resource) GroupKind() schema.GroupKind {
	return schema.GroupKind{Group: r.Group, Kind: r.Kind}
}

// APIVersion is the apiVersion field of its objects.
func (r Resource) APIVersion() string { return r.GVR().GroupVersion().String() }

// String is the name that kubectl takes. For a custom resource it is also the CRD's name.
func (r Resource) String() string { return r.GVR().GroupResource().String() }

// Key names an object, and equally any later one of the same name.
type Key struct {
	Kind            schema.GroupKind
	Namespace, Name string
}

// String has the form of the sexton.dev/owner annotation.
func (k Key) String() string { return k.Kind.String() + "/" + k.Path() }

// Path is NAMESPACE/NAME, or NAME if cluster-scoped.
func (k Key) Path() string {
	if k.Namespace == "" {
		return k.Name
	}
	return k.Namespace + "/" + k.Name
}

// A Mention is a name in a custom resource that may be another object's.
type Mention struct {
	Kind string
	// Guessed is true if Kind is only a word from the field's name.
	Guessed bool
	// Group and Namespace are empty unless the custom resource gives them.
	Group, Namespace string
	Name             string
}

// An App is a set of objects that a tool deploys, and removes, together.
type App struct {
	Tool Tool
	// Namespace is empty if the tool's marks do not give it.
	Namespace, Name string
}

// A Tool is named by what it calls an App.
type Tool string

// The tools whose apps Sexton knows.
const (
	Helm   Tool = "Helm release"
	Flux   Tool = "Flux Kustomization"
	ArgoCD Tool = "Argo CD Application"
)

func (a App) String() string {
	return string(a.Tool) + " " + Key{Namespace: a.Namespace, Name: a.Name}.Path()
}

// Is reports whether two apps are the same one. Neither is if it is nil.
func (a *App) Is(other *App) bool { return a != nil && other != nil && *a == *other }

// Digest is the key, short enough for a label.
func (k Key) Digest() Digest { return DigestOf(k.Kind.Group, k.Kind.Kind, k.Namespace, k.Name) }

// Digest is a hash that is stored in labels, so its algorithm can never change.
type Digest uint64

// DigestOf hashes a sequence of strings.
func DigestOf(parts ...string) Digest {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return Digest(binary.BigEndian.Uint64(sum[:]))
}

// KindDigest is the shorter Digest of a kind.
func KindDigest(kind schema.GroupKind) Digest { return DigestOf(kind.Group, kind.Kind) >> 32 }

// FieldsOf reads the fields at paths such as .spec.serviceName. One that is
// missing, or cannot be an object's name, is left out.
func FieldsOf(from *unstructured.Unstructured, paths []string) map[string]string {
	var fields map[string]string
	for _, path := range paths {
		value, _, err := unstructured.NestedString(from.Object, strings.Split(path, ".")[1:]...)
		if err != nil || !ValidName(value) {
			continue
		}
		if fields == nil {
			fields = map[string]string{}
		}
		fields[path] = value
	}
	return fields
}

// ValidName reports whether a custom resource could have this name.
func ValidName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// ValidNamespace reports whether a namespace could have this name.
func ValidNamespace(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

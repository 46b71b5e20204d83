package link

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

var leaseKind = schema.GroupKind{Group: "coordination.k8s.io", Kind: "Lease"}

// IsWitness reports whether an object is a witness.
func IsWitness(m *object.Meta) bool { return m.Resource.GroupKind() == leaseKind && Witnessed(m) != "" }

// Witnessed is the UID of the owner that a witness is labelled with.
func Witnessed(witness *object.Meta) types.UID {
	uid, _ := witness.Labels.Get(v1alpha1.WitnessKey)
	return types.UID(uid)
}

// WitnessAt is where an owner's witness belongs: beside it, since no reference
// may cross namespaces, or in Sexton's own namespace if it has none.
func WitnessAt(owner *object.Meta, policies *policy.Set) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(owner.Namespace, policies.Home()), Name: "sexton-" + strings.ToLower(string(owner.UID))}
}

// InPlace reports whether a Lease is where an owner's witness belongs.
func InPlace(witness, owner *object.Meta, policies *policy.Set) bool {
	return WitnessAt(owner, policies) == types.NamespacedName{Namespace: witness.Namespace, Name: witness.Name}
}

// WitnessedOwner is the owner that a witness names, if the witness is where that owner's belongs.
func WitnessedOwner(witness *object.Meta, policies *policy.Set) (*object.Meta, bool) {
	key, err := ParseOwner(witness.Annotations[v1alpha1.WitnessOfKey])
	p := policies.Kind(key.Kind)
	if err != nil || p == nil || p.Resource.Namespaced != (key.Namespace != "") {
		return nil, false
	}
	owner := &object.Meta{Resource: p.Resource, Namespace: key.Namespace, Name: key.Name, UID: Witnessed(witness), Deleted: witness.Deleted}
	return owner, InPlace(witness, owner, policies)
}

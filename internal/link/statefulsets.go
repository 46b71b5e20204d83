package link

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// StatefulSets is the resource of Lookups.Sets.
var StatefulSets = &object.Resource{Group: "apps", Version: "v1", Plural: "statefulsets", Kind: "StatefulSet", Namespaced: true}

var volumeClaimKind = schema.GroupKind{Kind: "PersistentVolumeClaim"}

// SetsOf lists the StatefulSets that may have made a PersistentVolumeClaim that
// matches a rule. Its name is TEMPLATE-SET-ORDINAL, and both names may hold dashes.
func SetsOf(m *object.Meta, claims []OwnerHint) []object.Key {
	if !slices.ContainsFunc(claims, func(c OwnerHint) bool { return c.Evidence == v1alpha1.EvidenceRule }) {
		return nil
	}
	return fittingSets(m)
}

func fittingSets(m *object.Meta) (sets []object.Key) {
	if m.Resource.GroupKind() != volumeClaimKind {
		return nil
	}
	rest, numbered := strings.CutSuffix(strings.TrimRight(m.Name, "0123456789"), "-")
	for numbered {
		if _, rest, numbered = strings.Cut(rest, "-"); object.ValidName(rest) {
			sets = append(sets, object.Key{Kind: StatefulSets.GroupKind(), Namespace: m.Namespace, Name: rest})
		}
	}
	return sets
}

// fitsForeignSet reports whether a PersistentVolumeClaim may be that of a StatefulSet
// that is not the owner's. Kubernetes creates everybody's claims under one account.
func fitsForeignSet(m *object.Meta, owner Owner, found Owners, policies *config.Set) bool {
	return slices.ContainsFunc(fittingSets(m), func(key object.Key) bool {
		set, exists := found.present(key.Digest())
		if !exists {
			return false
		}
		ownership, belongs := OwnershipOf(set.Meta, owner, found, policies)
		return !belongs || ownership.Against != ""
	})
}

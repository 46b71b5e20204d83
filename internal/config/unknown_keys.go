package config

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// writtenKeys are the labels and annotations that Sexton writes. Operators copy
// metadata to whatever they make, so these count as known on any object.
var writtenKeys = []string{
	v1alpha1.OwnerUIDKey, v1alpha1.LinkKey, v1alpha1.DeferredLinksKey, v1alpha1.UnlinkedKey, v1alpha1.AddedByKey,
	v1alpha1.WitnessKey, v1alpha1.WitnessOfKey, v1alpha1.WitnessSealKey,
	v1alpha1.RestoredFromKey, v1alpha1.RecordKindKey, v1alpha1.RecordNamespaceKey,
	v1alpha1.TeardownKey, v1alpha1.RepairedKey, v1alpha1.StoppedKey, v1alpha1.RememberedKey,
}

// KnownKeys are the labels and annotations that have a meaning on some objects.
type KnownKeys struct{ Labels, Annotations []string }

// The keys that are known on an owner or a dependent, and on a Namespace.
var (
	ObjectKeys = KnownKeys{
		Labels: slices.Concat(writtenKeys, []string{v1alpha1.KeepKey, v1alpha1.PausedKey}),
		Annotations: slices.Concat(writtenKeys, []string{
			v1alpha1.KeepKey, v1alpha1.PausedKey, v1alpha1.OwnerKey, v1alpha1.AllowDeleteKey,
		}),
	}
	NamespaceKeys = KnownKeys{
		Labels: slices.Concat(writtenKeys, []string{v1alpha1.ModeKey}),
		Annotations: slices.Concat(writtenKeys, namespaceSettings, []string{
			v1alpha1.AllowDeleteKey, v1alpha1.PausedKey,
		}),
	}
)

// Without is the same keys, less some.
func (k KnownKeys) Without(keys ...string) KnownKeys {
	without := func(known []string) []string {
		return slices.DeleteFunc(slices.Clone(known), func(key string) bool { return slices.Contains(keys, key) })
	}
	return KnownKeys{Labels: without(k.Labels), Annotations: without(k.Annotations)}
}

// An UnknownKey is a key under Sexton's prefix that does nothing where it is. Whoever wrote the key
// may have meant to protect something, so Sexton leaves the object alone until the key is fixed.
type UnknownKey struct {
	Key   string
	Label bool
}

func isUnknownKey(key string, known []string) bool {
	if len(key) < len(v1alpha1.Prefix) || !strings.EqualFold(key[:len(v1alpha1.Prefix)], v1alpha1.Prefix) {
		return false
	}
	// The labels of further links are numbered.
	stem := strings.TrimRight(key, "0123456789")
	if stem == v1alpha1.OwnerUIDKey+"." || stem == v1alpha1.LinkKey+"." {
		return false
	}
	return !slices.Contains(known, key)
}

// firstUnknown returns the unknown key that comes first in the alphabet. Any label comes before any annotation.
func (k KnownKeys) firstUnknown(labels object.Labels, annotations map[string]string) (first UnknownKey, found bool) {
	for key := range labels.All() {
		if isUnknownKey(key, k.Labels) {
			return UnknownKey{Key: key, Label: true}, true
		}
	}
	for key := range annotations {
		if isUnknownKey(key, k.Annotations) && (!found || key < first.Key) {
			first = UnknownKey{Key: key}
			found = true
		}
	}
	return first, found
}

func unknownKeyOnNamespace(namespace metav1.Object) (UnknownKey, bool) {
	return NamespaceKeys.firstUnknown(object.PackLabels(namespace.GetLabels()), namespace.GetAnnotations())
}

// UnknownKeyOn finds a key that does nothing on any owner or dependent.
func UnknownKeyOn(m *object.Meta) (UnknownKey, bool) {
	return ObjectKeys.firstUnknown(m.Labels, m.Annotations)
}

// UnknownKeyOn finds a key that does nothing on an owner of the kind. That includes sexton.dev/keep, unless the
// owner may be a dependent too.
func (p *Policy) UnknownKeyOn(owner *object.Meta) (UnknownKey, bool) {
	if unknown, found := UnknownKeyOn(owner); found || p.mayBeDependent(owner) {
		return unknown, found
	}
	for _, label := range []bool{false, true} {
		if unknown := (UnknownKey{Key: v1alpha1.KeepKey, Label: label}); unknown.on(owner, label) {
			return unknown, true
		}
	}
	return UnknownKey{}, false
}

func (p *Policy) mayBeDependent(m *object.Meta) bool {
	if p.BuiltIn || p.linkedByRule || len(p.OwnedBy) > 0 || len(m.References) > 0 {
		return true
	}
	return m.Annotations[v1alpha1.OwnerKey] != "" || m.Annotations[SDKType] != "" || m.Annotations[JavaSDKType] != ""
}

// On reports whether an object has the same key, as a label or as an annotation.
func (u UnknownKey) On(other *object.Meta) bool { return u.on(other, true) || u.on(other, false) }

func (u UnknownKey) on(other *object.Meta, label bool) bool {
	_, set := mark{key: u.Key, label: label}.value(other)
	return set
}

// String names the key, and what was probably meant.
func (u UnknownKey) String() string {
	field := "annotation"
	if u.Label {
		field = "label"
	}
	candidates := append(Keys(), v1alpha1.PausedKey, v1alpha1.KeepKey, v1alpha1.OwnerKey, v1alpha1.AllowDeleteKey)
	meant := closest(u.Key, candidates)
	// On a single object, a key such as keep-me more likely means keep than keep-if.
	if key := normalize(u.Key); strings.HasPrefix(key, v1alpha1.KeepKey) && key != meant {
		meant = v1alpha1.KeepKey
	}
	if meant == u.Key {
		return fmt.Sprintf("the %s %s is misplaced: it %s", field, u.Key, placeOf(meant))
	}
	return fmt.Sprintf("the %s %s is unknown: the closest is %s, which %s", field, quote(u.Key), meant, placeOf(meant))
}

// placeOf completes a sentence about a key with where it belongs.
func placeOf(key string) string {
	switch {
	case key == v1alpha1.ModeKey:
		return "is a label on a Namespace, and an annotation on a CRD"
	case key == v1alpha1.PausedKey:
		return "is an annotation on an owner, a Namespace or a CRD"
	case key == v1alpha1.KeepKey:
		return "goes on a dependent (to spare all of an owner's, use " + v1alpha1.PausedKey + " or --cascade=orphan)"
	case key == v1alpha1.OwnerKey:
		return "is an annotation on a dependent"
	case key == v1alpha1.AllowDeleteKey:
		return "is an annotation on what is to be deleted"
	case slices.Contains(namespaceSettings, key):
		return "is an annotation on a CRD or a Namespace"
	}
	return "is an annotation on a CRD"
}

// closest picks the candidate that shares the most letter pairs with a mistyped key.
func closest(key string, candidates []string) string {
	key = normalize(key) + "$"
	likeness := func(known string) int {
		score := -max(len(known)-len(key), 0)
		for i := len(v1alpha1.Prefix) - 1; i < len(known); i++ {
			if strings.Contains(key, (known + "$")[i:i+2]) {
				score += 3
			}
		}
		return score
	}
	return slices.MaxFunc(candidates, func(a, b string) int { return likeness(a) - likeness(b) })
}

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
// metadata to whatever they make, so these are no mistake anywhere.
var writtenKeys = []string{
	v1alpha1.OwnerUIDKey, v1alpha1.LinkKey, v1alpha1.DeferredLinksKey, v1alpha1.UnlinkedKey, v1alpha1.AddedByKey,
	v1alpha1.WitnessKey, v1alpha1.WitnessOfKey, v1alpha1.WitnessSealKey,
	v1alpha1.RestoredFromKey, v1alpha1.RecordKindKey, v1alpha1.RecordNamespaceKey,
	v1alpha1.TeardownKey, v1alpha1.RepairedKey, v1alpha1.StoppedKey,
}

// KnownKeys are the labels and annotations that have a meaning on some objects.
type KnownKeys struct{ Labels, Annotations []string }

// The keys that are no mistake on an owner or a dependent, and on a Namespace.
var (
	ObjectKeys = KnownKeys{
		Labels:      slices.Concat(writtenKeys, []string{v1alpha1.KeepKey, v1alpha1.PausedKey}),
		Annotations: slices.Concat(writtenKeys, []string{v1alpha1.KeepKey, v1alpha1.PausedKey, v1alpha1.OwnerKey, v1alpha1.AllowDeleteKey}),
	}
	NamespaceKeys = KnownKeys{
		Labels:      slices.Concat(writtenKeys, []string{v1alpha1.ModeKey}),
		Annotations: slices.Concat(writtenKeys, namespaceSettings, []string{v1alpha1.AllowDeleteKey}),
	}
)

// Without is the same keys, less some.
func (k KnownKeys) Without(keys ...string) KnownKeys {
	without := func(known []string) []string {
		return slices.DeleteFunc(slices.Clone(known), func(key string) bool { return slices.Contains(keys, key) })
	}
	return KnownKeys{without(k.Labels), without(k.Annotations)}
}

// NamespaceSettings lists the settings that a Namespace's annotations can give.
func NamespaceSettings() []string { return slices.Clone(namespaceSettings) }

// A UnknownKey is a key under Sexton's prefix that does nothing where it is. Whoever
// wrote it may have meant to protect something, so Sexton holds until it is fixed.
type UnknownKey struct {
	Key   string
	Label bool
}

func mistaken(key string, known []string) bool {
	if len(key) < len(v1alpha1.Prefix) || !strings.EqualFold(key[:len(v1alpha1.Prefix)], v1alpha1.Prefix) {
		return false
	}
	// The labels of further links are numbered.
	if stem := strings.TrimRight(key, "0123456789"); stem == v1alpha1.OwnerUIDKey+"." || stem == v1alpha1.LinkKey+"." {
		return false
	}
	return !slices.Contains(known, key)
}

// mistake returns the first in the order of the alphabet, labels first.
func (k KnownKeys) mistake(labels object.Labels, annotations map[string]string) (first UnknownKey, found bool) {
	for key := range labels.All() {
		if mistaken(key, k.Labels) {
			return UnknownKey{Key: key, Label: true}, true
		}
	}
	for key := range annotations {
		if mistaken(key, k.Annotations) && (!found || key < first.Key) {
			first, found = UnknownKey{Key: key}, true
		}
	}
	return first, found
}

func namespaceMistake(namespace metav1.Object) (UnknownKey, bool) {
	return NamespaceKeys.mistake(object.PackLabels(namespace.GetLabels()), namespace.GetAnnotations())
}

// UnknownKeyOn finds a key that does nothing on any owner or dependent.
func UnknownKeyOn(m *object.Meta) (UnknownKey, bool) {
	return ObjectKeys.mistake(m.Labels, m.Annotations)
}

// UnknownKeyOn is the same for an owner of the kind, on which keep does nothing either, unless it may be a dependent too.
func (p *Policy) UnknownKeyOn(owner *object.Meta) (UnknownKey, bool) {
	if mistake, found := UnknownKeyOn(owner); found || p.mayBeDependent(owner) {
		return mistake, found
	}
	for _, label := range []bool{false, true} {
		if mistake := (UnknownKey{Key: v1alpha1.KeepKey, Label: label}); mistake.on(owner, label) {
			return mistake, true
		}
	}
	return UnknownKey{}, false
}

func (p *Policy) mayBeDependent(m *object.Meta) bool {
	return p.BuiltIn || p.ruled || len(p.OwnedBy) > 0 || len(m.References) > 0 ||
		slices.ContainsFunc([]string{v1alpha1.OwnerKey, SDKType, JavaSDKType}, func(key string) bool { return m.Annotations[key] != "" })
}

// On reports whether an object has the same key, as a label or as an annotation.
func (m UnknownKey) On(other *object.Meta) bool { return m.on(other, true) || m.on(other, false) }

func (m UnknownKey) on(other *object.Meta, label bool) bool {
	_, set := mark{key: m.Key, label: label}.value(other)
	return set
}

// String names the mistake, and what was probably meant.
func (m UnknownKey) String() string {
	field := "annotation"
	if m.Label {
		field = "label"
	}
	meant := closest(m.Key, append(Keys(), v1alpha1.PausedKey, v1alpha1.KeepKey, v1alpha1.OwnerKey, v1alpha1.AllowDeleteKey))
	// On a single object, keep-me is less likely to mean keep-if.
	if key := fold(m.Key); strings.HasPrefix(key, v1alpha1.KeepKey) && key != meant {
		meant = v1alpha1.KeepKey
	}
	if meant == m.Key {
		return fmt.Sprintf("the %s %s is misplaced: it %s", field, m.Key, placeOf(meant))
	}
	return fmt.Sprintf("the %s %s is unknown: the closest is %s, which %s", field, quote(m.Key), meant, placeOf(meant))
}

// placeOf completes a sentence about a key with where it belongs.
func placeOf(key string) string {
	switch {
	case key == v1alpha1.ModeKey:
		return "is a label on a Namespace, and an annotation on a CRD"
	case key == v1alpha1.PausedKey:
		return "goes on an owner (for a whole namespace, set the label " + v1alpha1.ModeKey + "=audit)"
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

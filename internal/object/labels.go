package object

import (
	"iter"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Labels is a sorted label set packed into one string, which takes a fraction
// of a map's memory and compares with ==.
type Labels string

// Neither separator is valid in a label.
const (
	afterKey   = "\x00"
	afterValue = "\x01"
)

// PackLabels packs a label map.
func PackLabels(labels map[string]string) Labels {
	parts := make([]string, 0, 4*len(labels))
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		parts = append(parts, key, afterKey, labels[key], afterValue)
	}
	return Labels(strings.Join(parts, ""))
}

// All yields each key and value.
func (l Labels) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for rest := string(l); rest != ""; {
			var pair string
			pair, rest, _ = strings.Cut(rest, afterValue)
			key, value, _ := strings.Cut(pair, afterKey)
			if !yield(key, value) {
				return
			}
		}
	}
}

// Get returns one label's value, and whether it is set.
func (l Labels) Get(key string) (string, bool) {
	for k, value := range l.All() {
		if k == key {
			return value, true
		}
	}
	return "", false
}

// Edit is a change to an object's metadata, which is all that Sexton ever
// changes. It marshals as the metadata of a JSON merge patch: a nil list is
// left alone, and a nil map value removes its key.
type Edit struct {
	Finalizers  *[]string                `json:"finalizers,omitempty"`
	References  *[]metav1.OwnerReference `json:"ownerReferences,omitempty"`
	Labels      map[string]*string       `json:"labels,omitempty"`
	Annotations map[string]*string       `json:"annotations,omitempty"`
}

// Empty reports whether the edit changes nothing.
func (e Edit) Empty() bool {
	return e.Finalizers == nil && e.References == nil && len(e.Labels) == 0 && len(e.Annotations) == 0
}

// Annotate makes the edit give m's annotation a value, or remove it if the value is empty.
func (e *Edit) Annotate(m *Meta, key, value string) {
	if current, set := m.Annotations[key]; current == value && set == (value != "") {
		return
	}
	if e.Annotations == nil {
		e.Annotations = map[string]*string{}
	}
	e.Annotations[key] = nil
	if value != "" {
		e.Annotations[key] = &value
	}
}

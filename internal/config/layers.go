package config

import (
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
)

// A layer is the settings from one source, as text, by key with its prefix.
type layer map[string]string

// layersOf lists a kind's settings, the later winning key by key. An empty value is a value too.
func layersOf(definition *Definition, config File) []layer {
	layers := []layer{config.defaults}
	for _, profile := range profiles.matching(definition.Name()) {
		layers = append(layers, profile.values)
	}
	layers = append(layers, definition.Annotations)
	return append(layers, config.kinds.matching(definition.Name())...)
}

// namespaceSettings are the settings that a Namespace's annotations give, as the last layer.
var namespaceSettings = []string{
	v1alpha1.ReleaseAfterKey, v1alpha1.ReleaseAfterDownKey, v1alpha1.ReleaseAfterGoneKey,
	v1alpha1.ReleaseFinalizersKey, v1alpha1.TeardownTimeoutKey,
}

// KindIn returns the policy of a custom kind as it holds in a namespace, or nil.
func (s *Set) KindIn(kind schema.GroupKind, namespace string) *Policy {
	return s.Kind(kind).In(s.Namespace(namespace))
}

// In lays a namespace's settings over a kind's. Whoever may annotate a
// namespace may not be trusted with the kind, so its never and its false stay.
func (p *Policy) In(namespace Namespace) *Policy {
	if p == nil || len(namespace.settings) == 0 {
		return p
	}
	here := *p
	here.local = maps.Clone(namespace.settings)
	for key, final := range map[string]bool{
		v1alpha1.ReleaseAfterKey:      p.ReleaseAfter == Never,
		v1alpha1.ReleaseAfterDownKey:  p.ReleaseAfterDown == Never,
		v1alpha1.ReleaseAfterGoneKey:  p.ReleaseAfterGone == Never,
		v1alpha1.ReleaseFinalizersKey: !p.ReleaseFinalizers,
	} {
		if final {
			delete(here.local, key)
		}
	}
	here.apply(here.local) // A Namespace holds only good values.
	return &here
}

// Says puts a setting into words, and tells if it is the namespace's.
func (p *Policy) Says(key, value string) string {
	if _, local := p.local[key]; local {
		return "the namespace's " + key + " is " + value
	}
	return key + " is " + value
}

func flatten(layers []layer) layer {
	values := layer{}
	for _, l := range layers {
		maps.Copy(values, l)
	}
	return values
}

// byKinds holds entries under a CRD's name, or under a wildcard: *.example.com
// stands for every kind whose group is in or under example.com.
type byKinds[T any] map[string]T

const wildcardPrefix = "*."

func validKinds(name string) bool { return validCRDName(strings.TrimPrefix(name, wildcardPrefix)) }

// matching lists the entries that hold for a CRD, the most exact last.
func (b byKinds[T]) matching(crd string) []T {
	var entries []T
	add := func(name string) {
		if entry, found := b[name]; found {
			entries = append(entries, entry)
		}
	}
	for dot := strings.LastIndex(crd, "."); dot >= 0; dot = strings.LastIndex(crd[:dot], ".") {
		add(wildcardPrefix + crd[dot+1:])
	}
	add(crd)
	return entries
}

package policy

import (
	"maps"
	"strings"
)

// A layer is the settings from one source, as text, by key with its prefix.
type layer map[string]string

// layersOf lists a kind's settings, the later winning key by key. An empty value is a value too.
func layersOf(definition *Definition, config Config) []layer {
	layers := []layer{config.defaults}
	for _, profile := range profiles.matching(definition.Name()) {
		layers = append(layers, profile.values)
	}
	layers = append(layers, definition.Annotations)
	return append(layers, config.kinds.matching(definition.Name())...)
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

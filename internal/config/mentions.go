package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/object"
)

// This file finds the objects that a spec names, by the field names that operators commonly use.

// Limits on the search of one spec.
const (
	maxMentions    = 100
	maxSearchDepth = 32
)

// builtInWords are the last words of a key that names a built-in object.
var builtInWords = []struct{ word, kind string }{
	{"secret", secretKind.Kind},
	{"credential", secretKind.Kind},
	{"configmap", configMapKind.Kind},
	{"serviceaccount", serviceAccountKind.Kind},
}

// referenceEndings are what follows the kind in a key such as secretKeyRef. The longest comes first.
var referenceEndings = []string{"keyselector", "keyref", "reference", "ref"}

// A search gathers the mentions in one spec.
type search struct{ found []object.Mention }

func (s *search) add(mention object.Mention) {
	valid := object.ValidName(mention.Name) && (mention.Namespace == "" || object.ValidNamespace(mention.Namespace))
	if valid && len(s.found) < maxMentions && !slices.Contains(s.found, mention) {
		s.found = append(s.found, mention)
	}
}

// walk searches a decoded JSON value. The items of a list count as being under the list's key.
func (s *search) walk(key string, value any, depth int) {
	if depth > maxSearchDepth || len(s.found) >= maxMentions {
		return
	}
	switch value := value.(type) {
	case string:
		s.readString(key, value)
	case []any:
		for _, item := range value {
			s.walk(key, item, depth+1)
		}
	case map[string]any:
		s.readReference(key, value)
		for _, field := range slices.Sorted(maps.Keys(value)) {
			s.walk(field, value[field], depth+1)
		}
	}
}

// readString reads a field such as credentialsSecret, serviceAccountName or clusterRef.
func (s *search) readString(key, name string) {
	stem, isReference := stemOf(key)
	if kind, found := builtInKindIn(strings.TrimSuffix(stem, "name")); found {
		s.add(object.Mention{Kind: kind, Name: name})
	} else if isReference {
		s.add(object.Mention{Kind: stem, Guessed: true, Name: name})
	}
}

// readReference reads an object with a name, such as the value of secretRef or an item of secretStoreRefs.
func (s *search) readReference(key string, fields map[string]any) {
	text := func(field string) string {
		value, _ := fields[field].(string)
		return value
	}
	mention := object.Mention{Namespace: text("namespace"), Name: text("name")}
	if mention.Name == "" {
		return
	}
	stem, isReference := stemOf(key)
	builtIn, isBuiltIn := builtInKindIn(stem)
	switch {
	case text("kind") != "":
		// Without a group, any kind of that name may be meant.
		version, _ := schema.ParseGroupVersion(text("apiVersion"))
		mention.Kind = text("kind")
		mention.Group = cmp.Or(text("apiGroup"), text("group"), version.Group)
	case isBuiltIn:
		mention.Kind = builtIn
	case text("key") != "":
		mention.Kind = secretKind.Kind // As in passwordRef: {name: …, key: …}.
	case isReference:
		mention.Kind = stem
		mention.Guessed = true
	default:
		return
	}
	s.add(mention)
}

// stemOf is a key in lower case and in the singular, without an ending such as Ref.
func stemOf(key string) (stem string, isReference bool) {
	stem = strings.TrimSuffix(strings.ToLower(key), "s")
	for _, ending := range referenceEndings {
		if rest, found := strings.CutSuffix(stem, ending); found {
			return rest, rest != ""
		}
	}
	return stem, false
}

func builtInKindIn(stem string) (string, bool) {
	stem = strings.TrimSuffix(stem, "s")
	for _, entry := range builtInWords {
		if strings.HasSuffix(stem, entry.word) {
			return entry.kind, true
		}
	}
	return "", false
}

// resourcesMeantBy lists the resources that a mention in an object of a kind may stand for.
func (s *Set) resourcesMeantBy(mention object.Mention, from *Policy) []*object.Resource {
	for _, resource := range nameable {
		if mention.Group == "" && strings.EqualFold(mention.Kind, resource.Kind) {
			return []*object.Resource{resource}
		}
	}

	// A guess has to be of the same vendor, as Crossplane's aws.upbound.io is for ec2.aws.upbound.io.
	closest := 0
	if mention.Guessed {
		closest = 2
	}
	var meant []*object.Resource
	for _, resource := range s.byKindName[strings.ToLower(mention.Kind)] {
		shared := sharedLabels(resource.Group, from.Resource.Group)
		switch {
		case mention.Group != "" && mention.Group != resource.Group:
		case shared > closest:
			closest = shared
			meant = []*object.Resource{resource}
		case shared == closest:
			meant = append(meant, resource)
		}
	}
	if len(meant) > 0 || !mention.Guessed {
		return meant
	}
	// Within an API group, clusterRef is short for a kind such as KafkaCluster.
	return slices.DeleteFunc(slices.Clone(from.group), func(resource *object.Resource) bool {
		return !strings.HasSuffix(strings.ToLower(resource.Kind), mention.Kind)
	})
}

// sharedLabels counts the labels that two domain names have in common, from the right.
func sharedLabels(a, b string) int {
	left := strings.Split(a, ".")
	right := strings.Split(b, ".")
	shared := 0
	for shared < min(len(left), len(right)) && left[len(left)-1-shared] == right[len(right)-1-shared] {
		shared++
	}
	return shared
}

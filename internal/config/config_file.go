package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// File is the configuration file that --config names. The keys of its layers carry the annotation prefix.
type File struct {
	defaults layer
	kinds    byKinds[layer]
	// operators are the settings of operators that have no CRD, under names of the user's choice.
	operators map[string]layer
}

// ParseFile reads and checks a configuration file. Every scalar is taken as
// the text that was typed, so off, true and 8 need no quotes.
func ParseFile(data []byte) (File, error) {
	root, err := singleDocument(data)
	if err != nil || root == nil {
		return File{}, err
	}
	var file File
	err = eachEntry(root, func(key *yaml.Node, section string, value *yaml.Node) (err error) {
		switch section {
		case "defaults":
			file.defaults, err = parseSection(value, "defaults", v1alpha1.ModeKey, v1alpha1.OwnedByKey)
		case "operators":
			file.operators, err = parseOperators(value)
		case "kinds":
			file.kinds, err = parseKinds(value)
		default:
			err = errorAt(key, "%s is not a section: the file holds defaults, kinds and operators", quote(key.Value))
		}
		return err
	})
	return file, err
}

func parseKinds(node *yaml.Node) (byKinds[layer], error) {
	kinds := byKinds[layer]{}
	err := eachEntry(node, func(key *yaml.Node, crd string, value *yaml.Node) (err error) {
		if !validKinds(crd) {
			return errorAt(key, "%s is not a CRD's name: write PLURAL.GROUP, or *.GROUP for all its kinds",
				quote(key.Value))
		}
		kinds[crd], err = parseSection(value, crd)
		return err
	})
	return kinds, err
}

// operatorKeys are the settings that an entry under operators may have. The other settings apply only to a kind.
var operatorKeys = []string{
	v1alpha1.ModeKey,
	v1alpha1.OperatorKey,
	v1alpha1.OperatorFinalizersKey,
	v1alpha1.ReleaseAfterGoneKey,
	v1alpha1.ReleaseFinalizersKey,
	v1alpha1.ProtectFinalizersKey,
	v1alpha1.AllowFinalizersKey,
}

// parseOperators reads the section of the configuration file for operators that have no CRD.
func parseOperators(node *yaml.Node) (map[string]layer, error) {
	operators := map[string]layer{}
	return operators, eachEntry(node, func(key *yaml.Node, name string, value *yaml.Node) error {
		if !object.ValidName(name) {
			return errorAt(key, "%s is not a name for an operator: use letters, digits, dashes and dots",
				quote(key.Value))
		}
		values, err := parseSection(value, name)
		if err != nil {
			return err
		}
		for _, setting := range slices.Sorted(maps.Keys(values)) {
			if !slices.Contains(operatorKeys, setting) {
				return errorAt(key, "%s: %s is a setting of kinds, and an operator takes only %s",
					name, setting, strings.Join(operatorKeys, ", "))
			}
		}
		var settings Settings
		settings.apply(values) // parseSection has checked the values.
		if len(settings.Operators) == 0 || len(settings.OperatorFinalizers) == 0 {
			return errorAt(key, "%s: an operator needs both %s and %s",
				name, v1alpha1.OperatorKey, v1alpha1.OperatorFinalizersKey)
		}
		operators[name] = values
		return nil
	})
}

func singleDocument(data []byte) (*yaml.Node, error) {
	var root *yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return root, nil
		}
		if err != nil {
			return nil, fmt.Errorf("%w; indent with plain spaces, and put quotes around an expression, "+
				"and around text that begins with { or *", err)
		}
		if len(document.Content) == 0 || isNull(document.Content[0]) {
			continue
		}
		if root != nil {
			return nil, errorAt(&document, "the file holds more than one YAML document")
		}
		root = document.Content[0]
	}
}

func parseSection(node *yaml.Node, section string, forbidden ...string) (layer, error) {
	values := layer{}
	err := eachEntry(node, func(key *yaml.Node, name string, value *yaml.Node) error {
		name = v1alpha1.Prefix + name
		if slices.Contains(forbidden, name) {
			return errorAt(key, "%s: %s must be set for each kind", section, name)
		}
		text, err := valueText(value)
		if err != nil {
			return err
		}
		values[name] = text
		if errs := new(Settings).apply(layer{name: text}); len(errs) > 0 {
			return errorAt(key, "%s: %v", section, errs[0])
		}
		return nil
	})
	return values, err
}

// eachEntry visits a mapping. name is each key in lower case, without the annotation prefix.
func eachEntry(node *yaml.Node, visit func(key *yaml.Node, name string, value *yaml.Node) error) error {
	node = unalias(node)
	if isNull(node) {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		return errorAt(node, "expected keys with values, such as kinds: {PLURAL.GROUP: {mode: enforce}}")
	}
	seen := map[string]bool{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key := node.Content[i]
		name := strings.TrimPrefix(normalize(key.Value), v1alpha1.Prefix)
		if seen[name] {
			return errorAt(key, "%s is given twice", quote(key.Value))
		}
		seen[name] = true
		if err := visit(key, name, node.Content[i+1]); err != nil {
			return err
		}
	}
	return nil
}

// valueText is a scalar, or a list of scalars, as an annotation would hold it.
func valueText(node *yaml.Node) (string, error) {
	items := []*yaml.Node{unalias(node)}
	if items[0].Kind == yaml.SequenceNode {
		items = items[0].Content
	}
	if len(items) > maxListLength {
		return "", errorAt(node, "%d entries are more than the limit of %d", len(items), maxListLength)
	}
	var texts []string
	for _, item := range items {
		item = unalias(item)
		if item.Kind != yaml.ScalarNode {
			return "", errorAt(item, "expected text or a list: put quotes around a value that begins with {")
		}
		// YAML would take !has(self.x) for a tag on an empty value.
		if !strings.HasPrefix(item.Tag, "!!") {
			return "", errorAt(item, "put quotes around a value that begins with !")
		}
		if !isNull(item) {
			texts = append(texts, item.Value)
		}
	}
	return strings.Join(texts, ","), nil
}

func unalias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func errorAt(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, args...))
}

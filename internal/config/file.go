package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"sexton.dev/sexton/api/v1alpha1"
)

// File is the file that --config names. Its keys carry the annotation prefix.
type File struct {
	defaults layer
	kinds    byKinds[layer]
	// operators are those that have no CRD, by any name.
	operators map[string]layer
}

// ParseFile reads and checks a configuration file. Every scalar is taken as
// the text that was typed, so off, true and 8 need no quotes.
func ParseFile(data []byte) (File, error) {
	root, err := singleDocument(data)
	if err != nil || root == nil {
		return File{}, err
	}
	config := File{kinds: byKinds[layer]{}}
	err = eachEntry(root, func(key *yaml.Node, section string, value *yaml.Node) (err error) {
		switch section {
		case "defaults":
			config.defaults, err = parseSection(value, "defaults", v1alpha1.ModeKey, v1alpha1.OwnedByKey)
			return err
		case "operators":
			config.operators, err = parseOperators(value)
			return err
		case "kinds":
			return eachEntry(value, func(key *yaml.Node, crd string, value *yaml.Node) (err error) {
				if !validKinds(crd) {
					return errorAt(key, "%s is not a CRD's name: write PLURAL.GROUP, or *.GROUP for all its kinds", quote(key.Value))
				}
				config.kinds[crd], err = parseSection(value, crd)
				return err
			})
		}
		return errorAt(key, "%s is not a section: the file holds defaults, kinds and operators", quote(key.Value))
	})
	return config, err
}

func singleDocument(data []byte) (*yaml.Node, error) {
	var root *yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w; indent with plain spaces, and put quotes around an expression, and around text that begins with { or *", err)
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

// eachEntry visits a mapping, with each key folded and stripped of the annotation prefix.
func eachEntry(node *yaml.Node, visit func(key *yaml.Node, name string, value *yaml.Node) error) error {
	if node = unalias(node); isNull(node) {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		return errorAt(node, "expected keys with values, such as kinds: {PLURAL.GROUP: {mode: enforce}}")
	}
	seen := map[string]bool{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key := node.Content[i]
		name := strings.TrimPrefix(fold(key.Value), v1alpha1.Prefix)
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
		if item = unalias(item); item.Kind != yaml.ScalarNode {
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

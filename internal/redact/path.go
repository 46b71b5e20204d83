package redact

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Path leads to a field of a manifest. Each element is a map's key, or a list's index in brackets.
type Path []string

var (
	plainKey = regexp.MustCompile(`^([\w-]+|\*)$`)
	// pathElement matches .key, ["key"], ['key'], [0], [*] or [] at the start of a path.
	pathElement = regexp.MustCompile(`^(?:\.([\w-]+|\*)|\.?\["([^"]+)"\]|\.?\['([^']+)'\]|(\[\d{1,6}\])|\[\*?\])`)
)

// ParsePath reads a path such as .spec.users[0].pin or .metadata.annotations["example.com/pin"].
func ParsePath(text string) (Path, error) {
	var path Path
	for rest := "." + strings.TrimPrefix(text, "."); rest != ""; {
		match := pathElement.FindStringSubmatch(rest)
		if match == nil {
			return nil, fmt.Errorf(
				`%.100q is not a path such as .spec.users[0].pin or .metadata.annotations["example.com/pin"]`, text)
		}
		if element := strings.Join(match[1:], ""); element != "" {
			path = append(path, element)
		}
		rest = rest[len(match[0]):]
	}
	if len(path) == 0 || path.identifies() {
		return nil, fmt.Errorf("%.100q is not a part of the object's content, labels or annotations", text)
	}
	return path, nil
}

// String is the form that ParsePath reads.
func (p Path) String() string {
	var text strings.Builder
	for _, element := range p {
		switch {
		case isIndex(element):
			text.WriteString(element)
		case plainKey.MatchString(element):
			text.WriteString("." + element)
		default:
			text.WriteString(`["` + element + `"]`)
		}
	}
	return text.String()
}

// identifies reports whether the field says which object this is, and so must stay as it is.
func (p Path) identifies() bool {
	if p[0] == "metadata" {
		return len(p) == 1 || p[1] != "annotations" && p[1] != "labels"
	}
	return p[0] == "apiVersion" || p[0] == "kind"
}

// covers reports whether a field is at or under p, which may have * for any key and may leave out indexes.
func (p Path) covers(field Path) bool {
	for _, element := range field {
		switch {
		case len(p) == 0:
			return true
		case p[0] == element || p[0] == "*" && !isIndex(element):
			p = p[1:]
		case !isIndex(element):
			return false
		}
	}
	return len(p) == 0
}

// Set puts a value at the path in decoded JSON, making maps on the way. A nil value removes a map's key.
func (p Path) Set(content map[string]any, value any) error {
	var at any = content
	for i, element := range p {
		last := i == len(p)-1
		switch parent := at.(type) {
		case map[string]any:
			switch {
			case element == "*" || isIndex(element):
				return fmt.Errorf("%s has no %s", p[:i], element)
			case last && value == nil:
				delete(parent, element)
			case last:
				parent[element] = value
			case parent[element] == nil:
				parent[element] = map[string]any{}
			}
			at = parent[element]
		case []any:
			index, err := strconv.Atoi(strings.Trim(element, "[]"))
			if err != nil || index < 0 || index >= len(parent) {
				return fmt.Errorf("%s is a list of %d, and has no %s", p[:i], len(parent), element)
			}
			if last {
				parent[index] = value
			}
			at = parent[index]
		default:
			return fmt.Errorf("%s has no fields", p[:i])
		}
	}
	return nil
}

func isIndex(element string) bool {
	return strings.HasPrefix(element, "[") && strings.HasSuffix(element, "]")
}

// Package redact decides what of a manifest may be shown: a few identifiers, and none of its
// other values, not even in somebody else's message. It does not try to tell which are secret.
package redact

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Placeholder stands where something was left out.
const Placeholder = "REDACTED"

// Manifest is the content of an object. The zero value has none.
type Manifest struct {
	// Content is decoded JSON.
	Content map[string]any
	// Hidden are the paths that the setting redact names.
	Hidden []Path
}

// A Leaf is a string or a number in a manifest.
type Leaf struct {
	// Path is valid only during the visit, since a copy for each leaf would cost the square of the depth.
	Path Path
	// Key is the last element of Path that is no index.
	Key  string
	Text string
	// Hidden is true if the leaf is at or under one of the manifest's hidden paths.
	Hidden bool
}

// Walk visits the leaves in the order of their paths.
func (m Manifest) Walk(visit func(Leaf)) {
	// No path that a person writes is longer, and the limit keeps the cost of a leaf constant.
	const deepestHidden = 64
	var path Path
	var walk func(element string, value any, leaf Leaf)
	walk = func(element string, value any, leaf Leaf) {
		path = append(path, element)
		defer func() { path = path[:len(path)-1] }()
		if !isIndex(element) {
			leaf.Key = element
		}
		leaf.Path = path
		leaf.Hidden = leaf.Hidden || len(path) <= deepestHidden && m.Hides(path)

		switch value := value.(type) {
		case map[string]any:
			for _, key := range sortedKeys(value) {
				walk(key, value[key], leaf)
			}
			return
		case []any:
			for i, item := range value {
				walk("["+strconv.Itoa(i)+"]", item, leaf)
			}
			return
		case string:
			leaf.Text = value
		case int64:
			leaf.Text = strconv.FormatInt(value, 10)
		case float64:
			leaf.Text = strconv.FormatFloat(value, 'f', -1, 64)
		}
		visit(leaf)
	}
	for _, key := range sortedKeys(m.Content) {
		walk(key, m.Content[key], Leaf{})
	}
}

// sortedKeys allocates once, where slices.Sorted would allocate several times for each map of a deep manifest.
func sortedKeys(fields map[string]any) []string {
	keys := make([]string, 0, len(fields))
	for key := range fields {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

// Hides reports whether a field is at or under one of the hidden paths.
func (m Manifest) Hides(field Path) bool {
	return slices.ContainsFunc(m.Hidden, func(hidden Path) bool { return hidden.covers(field) })
}

// words writes a key in lower case, with an underscore between its words: dbInstanceID becomes db_instance_id.
// A key that is too long to be a field's name has none.
func words(key string) string {
	const longest = 128
	if len(key) > longest {
		return ""
	}
	var text strings.Builder
	letters := []rune(key)
	for i, r := range letters {
		if beginsWord(letters, i) {
			text.WriteByte('_')
		}
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			r = '_'
		}
		text.WriteRune(unicode.ToLower(r))
	}
	return strings.Trim(text.String(), "_")
}

// beginsWord reports whether the letter at i is a capital that begins a later word, as in dbName, s3Bucket and DBName.
func beginsWord(letters []rune, i int) bool {
	if i == 0 || !unicode.IsUpper(letters[i]) {
		return false
	}
	previous := letters[i-1]
	// One last small letter is a plural, as in IDs.
	followsAcronym := unicode.IsUpper(previous) && i+2 < len(letters) && unicode.IsLower(letters[i+1])
	return unicode.IsLower(previous) || unicode.IsDigit(previous) || followsAcronym
}

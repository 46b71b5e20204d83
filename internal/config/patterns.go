package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Glob is text in which only * is special.
type Glob string

// Match reports whether the whole of text matches.
func (g Glob) Match(text string) bool {
	literal, rest, wild := strings.Cut(string(g), "*")
	text, ok := strings.CutPrefix(text, literal)
	if !ok || !wild {
		return ok && text == ""
	}
	for {
		literal, rest, wild = strings.Cut(rest, "*")
		if !wild {
			return strings.HasSuffix(text, literal)
		}
		_, text, ok = strings.Cut(text, literal)
		if !ok {
			return false
		}
	}
}

func matchAny(globs []Glob, text string) bool {
	return slices.ContainsFunc(globs, func(g Glob) bool { return g.Match(text) })
}

// parseFinalizerGlob refuses an entry that no valid finalizer can match, such as one in
// stray quotes, because it would do nothing in silence.
func parseFinalizerGlob(text string) (Glob, error) {
	switch {
	case canMatchFinalizer(text):
		return Glob(text), nil
	case canMatchFinalizer(strings.ToLower(text)):
		return "", fmt.Errorf("%s cannot match a finalizer: the domain before the slash is always in lower case",
			quote(text))
	}
	return "", fmt.Errorf("%s cannot match a finalizer: write NAME or DOMAIN/NAME, separated by commas, "+
		"with * as the only wildcard", quote(text))
}

// parseProtectedFinalizer also takes capitals in the domain, since protection ignores case.
func parseProtectedFinalizer(text string) (Glob, error) {
	if canMatchFinalizer(strings.ToLower(text)) {
		return Glob(text), nil
	}
	return parseFinalizerGlob(text)
}

// canMatchFinalizer tries one name that the entry matches. The API server takes only qualified
// names as finalizers. A domain alone may be too long for one, and still be the start of one.
func canMatchFinalizer(entry string) bool {
	example := strings.ReplaceAll(entry, "*", "x")
	return len(validation.IsQualifiedName(example)) == 0 || len(validation.IsDNS1123Subdomain(example)) == 0
}

// parseOperatorFinalizer refuses a pattern that would take every other controller's finalizer for this operator's.
func parseOperatorFinalizer(text string) (Glob, error) {
	if strings.Trim(text, "*./-_") == "" {
		return "", fmt.Errorf("%s names no operator's finalizer: give at least its domain, as in example.com/*",
			quote(text))
	}
	return parseFinalizerGlob(text)
}

// Pattern is an entry of dependent-names: a name with {name} in it.
type Pattern struct{ before, after Glob }

const namePlaceholder = "{name}"

// maxMatches bounds the ways in which one name may match one pattern.
const maxMatches = 256

var patternPart = regexp.MustCompile(`^[A-Za-z0-9*._:-]*$`)

// ParsePattern reads a pattern such as postgres-{name}-*.
func ParsePattern(text string) (Pattern, error) {
	before, after, found := strings.Cut(text, namePlaceholder)
	if !found || !patternPart.MatchString(before) || !patternPart.MatchString(after) {
		return Pattern{}, fmt.Errorf("%s is not a name pattern: it needs {name} once, "+
			"and otherwise only letters, digits, the wildcard * and any of . _ : -", quote(text))
	}
	return Pattern{Glob(before), Glob(after)}, nil
}

func (p Pattern) String() string { return string(p.before) + namePlaceholder + string(p.after) }

// Owners returns every owner name for which the pattern yields name. A * never splits
// a word, so under {name}* an owner named db may have db-config, but not db2-config.
func (p Pattern) Owners(name string) []string {
	var starts, ends []int
	for i := range len(name) + 1 {
		boundary := WordBoundary(name, i)
		mayStart := boundary || !strings.HasSuffix(string(p.before), "*")
		if mayStart && p.before.Match(name[:i]) {
			starts = append(starts, i)
		}
		mayEnd := boundary || !strings.HasPrefix(string(p.after), "*")
		if mayEnd && p.after.Match(name[i:]) {
			ends = append(ends, i)
		}
	}
	if len(starts)*len(ends) > maxMatches {
		return nil
	}
	var owners []string
	for _, start := range starts {
		for _, end := range ends {
			valid := start < end && alphanumeric(name[start]) && alphanumeric(name[end-1])
			if valid && !slices.Contains(owners, name[start:end]) {
				owners = append(owners, name[start:end])
			}
		}
	}
	return owners
}

// WordBoundary reports whether cutting name at i leaves its words whole.
func WordBoundary(name string, i int) bool {
	return i == 0 || i == len(name) || !alphanumeric(name[i-1]) || !alphanumeric(name[i])
}

func alphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || 'A' <= c && c <= 'Z'
}

// Package redact takes secrets out of manifests, and out of messages that may
// quote one. It goes by what keys and values look like, and does no I/O.
package redact

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Placeholder stands where a secret was.
const Placeholder = "REDACTED"

// manifestCopy matches the annotations in which deployment tools keep a whole manifest, some of them compressed.
var manifestCopy = regexp.MustCompile(`last-applied|/applied$|^kapp\.k14s\.io/original`)

// Secrets are what was taken out of a manifest. The zero value knows of none.
type Secrets struct {
	// Fields are those that have changed.
	Fields []Path
	echoes *strings.Replacer
}

// Manifest redacts an object in place. extra are further paths under which everything is secret.
func Manifest(whole *unstructured.Unstructured, extra []Path) Secrets {
	whole.SetManagedFields(nil)
	for key := range whole.GetAnnotations() {
		if manifestCopy.MatchString(key) {
			unstructured.RemoveNestedField(whole.Object, "metadata", "annotations", key)
		}
	}

	leaves := slices.DeleteFunc(Leaves(whole.Object), func(l Leaf) bool { return l.Text == "" || l.Path.identifies() })
	clean := make([]string, len(leaves))
	var values []string
	for i, leaf := range leaves {
		var found []string
		if leaf.secret() || slices.ContainsFunc(extra, func(p Path) bool { return p.covers(leaf.Path) }) {
			clean[i], found = Placeholder, []string{leaf.Text}
		} else {
			clean[i], found = inText(leaf.Text)
		}
		values = append(values, found...)
	}

	// An operator may repeat a secret where no key gives it away, as in a condition's message.
	// One that is short, or is a part of the object's name, would take too much with it.
	public := whole.GetAPIVersion() + " " + whole.GetKind() + " " + whole.GetNamespace() + " " + whole.GetName()
	elsewhere := replacer(values, func(value string) bool { return len(value) >= 6 && !strings.Contains(public, value) })
	secrets := Secrets{echoes: replacer(values, func(value string) bool { return len(value) >= 3 && !strings.Contains(public, value) })}
	for i, leaf := range leaves {
		if text := elsewhere.Replace(clean[i]); text != leaf.Text {
			leaf.replace(text)
			secrets.Fields = append(secrets.Fields, leaf.Path)
		}
	}
	return secrets
}

// Text redacts a message, such as a webhook's refusal, that may quote the manifest.
func (s Secrets) Text(message string) string {
	if s.echoes != nil {
		message = s.echoes.Replace(message)
	}
	message, _ = inText(message)
	return message
}

// replacer hides the values that count, as they are and as a message would quote them.
func replacer(values []string, counts func(string) bool) *strings.Replacer {
	// The longest goes first, so that one which begins with another goes whole.
	slices.SortFunc(values, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	pairs := []string{Placeholder, Placeholder}
	for _, value := range slices.Compact(slices.Clone(values)) {
		if quoted := strconv.Quote(value); counts(value) {
			pairs = append(pairs, value, Placeholder, quoted[1:len(quoted)-1], Placeholder)
		}
	}
	return strings.NewReplacer(pairs...)
}

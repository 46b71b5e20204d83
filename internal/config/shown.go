package config

import (
	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/redact"
)

// InForce is what a kind's layers set, as text, and its deadlines whether they are set or not.
func (s *Set) InForce(p *Policy) map[string]string {
	values := flatten(layersOf(p.Definition, s.options.File))
	values[v1alpha1.ReleaseAfterKey] = p.ReleaseAfter.String()
	if !p.ReleaseAfterSet {
		values[v1alpha1.ReleaseAfterKey] += ", only in a deleted namespace"
	}
	values[v1alpha1.ReleaseAfterDownKey] = p.ReleaseAfterDown.String()
	values[v1alpha1.ReleaseAfterGoneKey] = p.ReleaseAfterGone.String()
	return values
}

// RedactedBy reads the redact setting among the annotations that a record has kept of a CRD.
func RedactedBy(annotations map[string]string) []redact.Path {
	paths, _ := listOf(redact.ParsePath)(annotations[v1alpha1.RedactKey]) // A record keeps no bad settings.
	return paths
}

package explain

import (
	"regexp"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/redact"
)

var (
	identifierKey = regexp.MustCompile(`(^|_)(id|identifier|arn|crn|urn|ocid|uuid|guid|handle|self_link|external_name)s?$`)
	// locatorKey counts in the status only, where it is the operator that says what it has made.
	locatorKey = regexp.MustCompile(`(^|_)(name|bucket|endpoint|url|uri|host|hostname|fqdn|address)$`)
	// identifierValue has the forms of the large clouds, and a UUID.
	identifierValue = regexp.MustCompile(`^(arn:|crn:|urn:|ocid1\.|/subscriptions/|projects/[^/]+/)|^[a-z]+-[0-9a-f]{8,17}$|^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)

// identifiers picks from a redacted manifest what may name something outside the cluster, the likeliest first.
func identifiers(manifest map[string]any) []report.Finding {
	const longest = 512
	var found [4][]report.Finding
	for _, leaf := range redact.Leaves(manifest) {
		key, place := leaf.Path.Key(), slices.Index([]string{"status", "metadata", "spec"}, leaf.Path[0])
		annotation := len(leaf.Path) == 3 && leaf.Path[1] == "annotations" && !strings.HasPrefix(key, v1alpha1.Prefix) && !strings.HasPrefix(key, "argocd.")
		if place < 0 || leaf.Path[0] == "metadata" && !annotation || leaf.Text == "" || leaf.Text == redact.Placeholder || len(leaf.Text) > longest {
			continue
		}
		if words := redact.Words(key); !identifierKey.MatchString(words) && !identifierValue.MatchString(leaf.Text) {
			if place != 0 || !locatorKey.MatchString(words) {
				continue
			}
			place = len(found) - 1
		}
		f := fact(report.Identifier, "%s: %s", leaf.Path, leaf.Text)
		f.Field, f.Value = leaf.Path.String(), leaf.Text
		found[place] = append(found[place], f)
	}
	return slices.Concat(found[:]...)
}

package redact

import (
	"regexp"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
)

// MostIdentifiers is how many identifiers a record keeps.
const MostIdentifiers = 20

// An identifier is short: these bound its value, and the length and depth of its path.
const (
	longestValue = 256
	longestField = 256
	deepestField = 12
)

// These match a key as words writes it.
var (
	identifierKey = regexp.MustCompile(
		`(^|_)(id|identifier|arn|crn|urn|ocid|uuid|guid|handle|self_link|external_name)s?$`)
	// locatorKey counts in the status only, where it is the operator that says what it has made.
	locatorKey = regexp.MustCompile(`(^|_)(name|bucket|endpoint|url|uri|host|hostname|fqdn|address)$`)
	// credentialKey rules a field out, because an ID such as Vault's secretID is itself the credential.
	credentialKey = regexp.MustCompile(`secret|token|passw|credential|session|webhook|(access|api|private)_?key`)
)

var (
	// cloudName has the forms in which the large clouds name a resource. Such a value counts under any key.
	cloudName = regexp.MustCompile(`^(arn:|crn:|ocid1\.|/subscriptions/|projects/[^/]+/)` +
		`|^(i|vol|snap|vpc|subnet|sg|eni)-[0-9a-f]{8,17}$`)
	// oneName is a value that is no prose, no document and no list of settings.
	oneName = regexp.MustCompile(`^[\pL\pN_.:/@+~%*\[\]-]+$`)
)

// The ranks of identifiers, from the likeliest to name something outside the cluster.
const (
	inStatus = iota
	inAnnotation
	inSpec
	locator
	unranked
)

// Identifiers picks the few short values that may name something outside the cluster, the likeliest first.
func (m Manifest) Identifiers() []v1alpha1.Identifier {
	var ranked [unranked][]v1alpha1.Identifier
	m.Walk(func(leaf Leaf) {
		rank := rankOf(leaf)
		if rank == unranked || len(ranked[rank]) == MostIdentifiers {
			return
		}
		value := leaf.Text
		if !cloudName.MatchString(value) {
			value = bareURL(value)
		}
		if oneName.MatchString(value) && !strings.Contains(value, Placeholder) {
			ranked[rank] = append(ranked[rank], v1alpha1.Identifier{Field: leaf.Path.String(), Value: value})
		}
	})
	all := slices.Concat(ranked[:]...)
	return all[:min(len(all), MostIdentifiers)]
}

func rankOf(leaf Leaf) int {
	if leaf.Hidden || len(leaf.Text) > longestValue || !leaf.Path.short() {
		return unranked
	}
	rank := placeOf(leaf)
	if rank == unranked || cloudName.MatchString(leaf.Text) {
		return rank
	}
	if slices.ContainsFunc(leaf.Path, namesCredential) {
		return unranked
	}
	switch key := words(leaf.Key); {
	case identifierKey.MatchString(key):
		return rank
	case rank == inStatus && locatorKey.MatchString(key):
		return locator
	}
	return unranked
}

func namesCredential(key string) bool { return credentialKey.MatchString(words(key)) }

func placeOf(leaf Leaf) int {
	switch path := leaf.Path; {
	case path[0] == "status":
		return inStatus
	case path[0] == "spec":
		return inSpec
	case strings.HasPrefix(leaf.Key, v1alpha1.Prefix), strings.HasPrefix(leaf.Key, "argocd."):
		return unranked
	case len(path) == 3 && path[0] == "metadata" && path[1] == "annotations":
		return inAnnotation
	}
	return unranked
}

func (p Path) short() bool {
	if len(p) > deepestField {
		return false
	}
	length := 0
	for _, element := range p {
		length += len(element)
	}
	return length <= longestField
}

// bareURL takes the user, the password and the query out of a URL or a data source name.
// It does not parse, because a password is often not escaped as a parser would need.
func bareURL(text string) string {
	scheme := ""
	if before, after, found := strings.Cut(text, "://"); found && !strings.Contains(before, "@") {
		scheme = before + "://"
		text = after
	}
	if query := strings.IndexAny(text, "?#;"); query >= 0 {
		if strings.Contains(text[query:], "@") {
			return scheme + Placeholder // Nothing tells a password with a ? from a query with an @.
		}
		text = text[:query]
	}
	at := strings.LastIndex(text, "@")
	if mailAddress := scheme == "" && !strings.ContainsAny(text, ":/"); mailAddress {
		return text
	}
	return scheme + text[at+1:]
}

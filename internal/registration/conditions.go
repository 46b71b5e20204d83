package registration

import (
	"fmt"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// This file has the match conditions of the mutating webhooks. Its functions return expressions in CEL.

const (
	isCreate = `request.operation == "CREATE"`
	never    = "false"

	// maxExpressionLength is below the length that CEL refuses. A wider scope is slower, but is judged the same.
	maxExpressionLength = 90_000
)

// Every value from a user reaches an expression as a literal, through quote or quoteAll.
func quote(value string) string { return kube.CELString(value) }

func quoteAll(values []string) string { return kube.CELList(sortedSet(values)) }

func allOf(terms ...string) string { return "(" + strings.Join(terms, " && ") + ")" }

func anyOf(terms ...string) string { return "(" + strings.Join(terms, " || ") + ")" }

func isIn(term string, values []string) string { return term + " in " + quoteAll(values) }

func requestedBy(users []string) string {
	if len(users) == 0 {
		return never
	}
	return isIn("request.userInfo.username", users)
}

// hasLabel and hasAnnotation ask for a key in one step, which matters because every unrelated create pays for it.
func hasLabel(variable, key string) string {
	return variable + ".metadata.?labels[?" + quote(key) + "].hasValue()"
}

func hasAnnotation(variable, key string) string {
	return variable + ".metadata.?annotations[?" + quote(key) + "].hasValue()"
}

func changed(field string) string {
	return fmt.Sprintf("object.metadata.?%s != oldObject.metadata.?%[1]s", field)
}

// writesUnknownKey is true of a write to the labels or annotations, if they then have a key under Sexton's
// prefix that is not known. Only an annotation's prefix can have capitals.
func writesUnknownKey(known config.KnownKeys) string {
	unknownAmong := func(field, key string, known []string) string {
		unknown := key + ".startsWith(" + quote(v1alpha1.Prefix) + ") && !(" + isIn("key", known) + ")"
		return allOf(
			"has(object.metadata."+field+")",
			anyOf(isCreate, changed(field)),
			"object.metadata."+field+".exists(key, "+unknown+")",
		)
	}
	return anyOf(
		unknownAmong("labels", "key", known.Labels),
		unknownAmong("annotations", "key.lowerAscii()", known.Annotations),
	)
}

func ownersCondition(self string) string {
	touchesFinalizers := anyOf(isCreate, changed("finalizers"), changed("annotations[?"+quote(v1alpha1.AddedByKey)+"]"))
	return allOf(
		anyOf(touchesFinalizers, writesUnknownKey(config.ObjectKeys.Without(v1alpha1.KeepKey))),
		"!"+kube.CELOwnWrite(self),
	)
}

func settingsCondition() string {
	resourceIs := func(resource *object.Resource) string {
		return "request.resource.resource == " + quote(resource.Plural)
	}
	hasOwnKeyIn := func(field string) string {
		keys := "object.metadata." + field
		return allOf("has("+keys+")", keys+".exists(key, key.lowerAscii().startsWith("+quote(v1alpha1.Prefix)+"))")
	}
	mode := "object.metadata.?labels[?" + quote(v1alpha1.ModeKey) + "].orValue(" + quote(string(v1alpha1.ModeOff)) + ")"
	modes := []string{string(v1alpha1.ModeOff), string(v1alpha1.ModeAudit), string(v1alpha1.ModeEnforce)}
	return anyOf(
		allOf(resourceIs(kube.Records), "has(request.dryRun)", "request.dryRun"),
		allOf(resourceIs(kube.Namespaces), anyOf(
			"!("+isIn(mode, modes)+")",
			writesUnknownKey(config.NamespaceKeys.Without(config.NamespaceSettings()...)),
		)),
		allOf(resourceIs(kube.CRDs), anyOf(hasOwnKeyIn("annotations"), hasOwnKeyIn("labels"))),
	)
}

func dependentsCondition(kinds []*config.Policy, policies *config.Set, self string) string {
	byOthers := "!" + kube.CELOwnWrite(self)
	relevant := touchesEvidence(kinds)
	if children := childKinds(policies); len(children) > 0 {
		relevant = anyOf(relevant, isIn(`request.resource.resource + "." + request.resource.group`, children))
	}
	expression := allOf(anyOf(relevant, writesUnknownKey(config.ObjectKeys)), byOthers)
	if len(expression) > maxExpressionLength {
		return byOthers
	}
	return expression
}

// childKinds are the kinds that name their owner in a field, so that any write may change the owner.
func childKinds(policies *config.Set) []string {
	var names []string
	for _, p := range policies.All() {
		if len(p.OwnedBy) > 0 {
			names = append(names, p.Name())
		}
	}
	return names
}

// touchesEvidence is true of a write that brings, changes or drops evidence or a link.
func touchesEvidence(kinds []*config.Policy) string {
	owners := ownerNamesOf(kinds)
	annotationOf := func(key string) string { return "object.metadata.annotations[" + quote(key) + "].lowerAscii()" }
	annotated := func(key, condition string) string { return allOf(hasAnnotation("object", key), condition) }
	hasEvidence := anyOf(
		hasLink("object"),
		hasReference("object", owners),
		hasAnnotation("object", v1alpha1.OwnerKey),
		annotated(config.SDKType, isIn(annotationOf(config.SDKType), owners.groupKinds)),
		annotated(config.JavaSDKType, isIn(annotationOf(config.JavaSDKType)+`.split("/")[0]`, owners.groups)),
	)
	create := anyOf(hasEvidence, matchesRule(kinds))
	update := allOf(
		anyOf(changed("labels"), changed("annotations"), changed("ownerReferences")),
		anyOf(
			hasEvidence,
			hasLink("oldObject"),
			hasReference("oldObject", owners),
			hasAnnotation("oldObject", v1alpha1.UnlinkedKey),
		),
	)
	trigger := allOf(
		"has(request.options.fieldManager)",
		"request.options.fieldManager == "+quote(object.TriggerManager),
	)
	return "(" + isCreate + " ? " + create + " : " + anyOf(update, trigger) + ")"
}

// ownerNames are the names by which evidence can point to the opted-in kinds.
type ownerNames struct {
	// kinds and groupKinds are in lower case.
	kinds, groupKinds []string
	groups            []string
	// operators are user names.
	operators []string
}

func ownerNamesOf(kinds []*config.Policy) ownerNames {
	// A reference may have no kind, or the plural in its place.
	names := ownerNames{kinds: []string{""}}
	for _, p := range kinds {
		names.kinds = append(names.kinds, strings.ToLower(p.Resource.Kind), p.Resource.Plural)
		names.groupKinds = append(names.groupKinds, strings.ToLower(p.Resource.GroupKind().String()))
		names.groups = append(names.groups, p.Resource.Group)
		for _, operator := range p.Operators {
			names.operators = append(names.operators, operator.Username())
		}
	}
	return names
}

func hasLink(variable string) string {
	return anyOf(
		hasLabel(variable, v1alpha1.LinkKey),
		hasLabel(variable, v1alpha1.OwnerUIDKey),
		hasAnnotation(variable, v1alpha1.DeferredLinksKey),
	)
}

// hasReference is true of a reference that may mean an owner, although its group or its kind may be wrong.
func hasReference(variable string, owners ownerNames) string {
	namesKind := isIn(`ref.?kind.orValue("").lowerAscii()`, owners.kinds)
	namesGroup := isIn(`ref.?apiVersion.orValue("").split("/")[0]`, owners.groups)
	return allOf("has("+variable+".metadata.ownerReferences)", anyOf(
		requestedBy(owners.operators),
		variable+".metadata.ownerReferences.exists(ref, "+namesKind+" || "+namesGroup+")",
	))
}

// matchesRule is true of a create that a kind's rule may link, by its name or by its owner label.
func matchesRule(kinds []*config.Policy) string {
	var creatorsByName, creatorsByLabel, ownerLabels []string
	for _, p := range kinds {
		for _, dependent := range p.Dependents() {
			kind := dependent.GroupKind()
			if !p.RuleCovers(kind) {
				continue
			}
			if p.OwnerLabel == "" {
				creatorsByName = append(creatorsByName, p.Creators(kind)...)
			} else {
				creatorsByLabel = append(creatorsByLabel, p.Creators(kind)...)
				ownerLabels = append(ownerLabels, p.OwnerLabel)
			}
		}
	}
	return anyOf(requestedBy(creatorsByName), allOf(
		requestedBy(creatorsByLabel),
		"has(object.metadata.labels)",
		"object.metadata.labels.exists(key, "+isIn("key", ownerLabels)+")",
	))
}

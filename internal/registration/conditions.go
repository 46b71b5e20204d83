package registration

import (
	"fmt"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// Every value from a user reaches an expression as a literal, through these two.
var (
	text = kube.CELString
	list = func(values []string) string { return kube.CELList(set(values)) }
)

const (
	isCreate = `request.operation == "CREATE"`
	never    = "false"
)

// holds asks for a key in one step, which matters because every unrelated create pays for it.
func holds(object, field, key string) string {
	return object + ".metadata.?" + field + "[?" + text(key) + "].hasValue()"
}

func changed(field string) string {
	return fmt.Sprintf("object.metadata.?%s != oldObject.metadata.?%[1]s", field)
}

func touchesFinalizers() string {
	return anyOf(isCreate, changed("finalizers"), changed("annotations[?"+text(v1alpha1.AddedByKey)+"]"))
}

// bringsKeyBeyond is true of a write to the labels or annotations, if they then have a key under Sexton's
// prefix that is not known. Only an annotation's prefix can have capitals.
func bringsKeyBeyond(known config.KnownKeys) string {
	among := func(field, key string, known []string) string {
		return allOf("has(object.metadata."+field+")", anyOf(isCreate, changed(field)),
			"object.metadata."+field+".exists(key, "+key+".startsWith("+text(v1alpha1.Prefix)+") && !(key in "+list(known)+"))")
	}
	return anyOf(among("labels", "key", known.Labels), among("annotations", "key.lowerAscii()", known.Annotations))
}

func holdsSettings() string {
	mode := "object.metadata.?labels[?" + text(v1alpha1.ModeKey) + "].orValue(" + text(string(v1alpha1.ModeOff)) + ")"
	modes := list([]string{string(v1alpha1.ModeOff), string(v1alpha1.ModeAudit), string(v1alpha1.ModeEnforce)})
	resourceIs := func(plural string) string { return "request.resource.resource == " + text(plural) }
	return anyOf(
		allOf(resourceIs(kube.Records.Plural), "has(request.dryRun)", "request.dryRun"),
		allOf(resourceIs(kube.Namespaces.Plural), anyOf("!("+mode+" in "+modes+")", bringsKeyBeyond(config.NamespaceKeys.Without(config.NamespaceSettings()...)))),
		allOf(resourceIs(kube.CRDs.Plural), "has(object.metadata.annotations)",
			"object.metadata.annotations.exists(key, key.lowerAscii().startsWith("+text(v1alpha1.Prefix)+"))"),
	)
}

// showsEvidence is true of a write that brings, changes or drops evidence or a link.
func showsEvidence(kinds []*config.Policy, policies *config.Set) string {
	// A reference may be wrong in its group or in its kind, or be empty.
	names, groups, types := []string{""}, []string{}, []string{}
	var operators, anyName, byLabel, labels []string
	for _, p := range kinds {
		r := p.Resource
		names, groups = append(names, strings.ToLower(r.Kind), r.Plural), append(groups, r.Group)
		types = append(types, strings.ToLower(r.GroupKind().String()))
		for _, operator := range p.Operators {
			operators = append(operators, operator.Username())
		}
		for _, dependent := range p.Dependents() {
			if kind := dependent.GroupKind(); p.RuleCovers(kind) && p.OwnerLabel == "" {
				anyName = append(anyName, p.Creators(kind)...)
			} else if p.RuleCovers(kind) {
				byLabel, labels = append(byLabel, p.Creators(kind)...), append(labels, p.OwnerLabel)
			}
		}
	}
	by := func(users []string) string {
		if len(users) == 0 {
			return never
		}
		return "request.userInfo.username in " + list(users)
	}
	annotated := func(key string) string { return holds("object", "annotations", key) }
	annotation := func(key string) string { return "object.metadata.annotations[" + text(key) + "].lowerAscii()" }
	linked := func(object string) string {
		return anyOf(holds(object, "labels", v1alpha1.LinkKey), holds(object, "labels", v1alpha1.OwnerUIDKey),
			holds(object, "annotations", v1alpha1.DeferredLinksKey))
	}
	referenced := func(object string) string {
		return allOf("has("+object+".metadata.ownerReferences)", anyOf(by(operators), object+".metadata.ownerReferences.exists(ref, "+
			`ref.?kind.orValue("").lowerAscii() in `+list(names)+` || ref.?apiVersion.orValue("").split("/")[0] in `+list(groups)+")"))
	}
	evidence := anyOf(
		linked("object"),
		referenced("object"),
		annotated(v1alpha1.OwnerKey),
		allOf(annotated(config.SDKType), annotation(config.SDKType)+" in "+list(types)),
		allOf(annotated(config.JavaSDKType), annotation(config.JavaSDKType)+`.split("/")[0] in `+list(groups)),
	)
	rule := anyOf(by(anyName), allOf(by(byLabel), "has(object.metadata.labels)", "object.metadata.labels.exists(key, key in "+list(labels)+")"))
	update := allOf(anyOf(changed("labels"), changed("annotations"), changed("ownerReferences")),
		anyOf(evidence, linked("oldObject"), referenced("oldObject"), holds("oldObject", "annotations", v1alpha1.UnlinkedKey)))
	prompted := allOf("has(request.options.fieldManager)", "request.options.fieldManager == "+text(object.PromptManager))

	expression := "(" + isCreate + " ? " + anyOf(evidence, rule) + " : " + anyOf(update, prompted) + ")"
	var children []string
	for _, p := range policies.All() {
		if len(p.OwnedBy) > 0 {
			children = append(children, p.Name())
		}
	}
	if len(children) == 0 {
		return expression
	}
	return anyOf(expression, `request.resource.resource + "." + request.resource.group in `+list(children))
}

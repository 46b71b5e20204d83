package link

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// OwnerHint is evidence that names an owner, which may or may not exist.
type OwnerHint struct {
	Evidence v1alpha1.Evidence
	Policy   *config.Policy
	Owner    object.Key
}

// A hintReader reads one kind of evidence from an object.
type hintReader func(*object.Meta, *config.Set) []OwnerHint

// hintReaders are in order of strength, the strongest first. A new kind of evidence goes here.
var hintReaders = []hintReader{annotationHints, sdkHints, fieldHints, ruleHints}

// OwnerHints returns the owners that an object's strongest evidence names, among
// the kinds that are opted in and cover it. An owner that is named but missing
// does not bring weaker evidence into play.
func OwnerHints(m *object.Meta, policies *config.Set) []OwnerHint {
	for _, readHints := range hintReaders {
		hints := slices.DeleteFunc(readHints(m, policies), func(hint OwnerHint) bool {
			covered := hint.Policy.Mode != config.Off && hint.Policy.Covers(m.Resource.GroupKind())
			return !covered || hint.Owner == m.Key()
		})
		if len(hints) > 0 {
			return hints
		}
	}
	return nil
}

// hintFor returns one hint, or none if no owner could have this namespace and name.
func hintFor(evidence v1alpha1.Evidence, p *config.Policy, namespace, name string) []OwnerHint {
	if !p.Resource.Namespaced {
		namespace = ""
	} else if !object.ValidNamespace(namespace) {
		return nil
	}
	if !object.ValidName(name) {
		return nil
	}
	owner := object.Key{Kind: p.Resource.GroupKind(), Namespace: namespace, Name: name}
	return []OwnerHint{{Evidence: evidence, Policy: p, Owner: owner}}
}

// ParseOwner reads KIND.GROUP/NAME or KIND.GROUP/NAMESPACE/NAME.
func ParseOwner(text string) (object.Key, error) {
	parts := strings.SplitN(strings.TrimSpace(text), "/", 4)
	key := object.Key{Kind: schema.ParseGroupKind(parts[0]), Name: parts[len(parts)-1]}
	valid := len(parts) == 2
	if len(parts) == 3 {
		key.Namespace = parts[1]
		valid = object.ValidNamespace(key.Namespace)
	}
	if !valid || key.Kind.Kind == "" || key.Kind.Group == "" || !object.ValidName(key.Name) {
		return object.Key{}, fmt.Errorf("%.100q is not of the form KIND.GROUP/NAME or KIND.GROUP/NAMESPACE/NAME", text)
	}
	return key, nil
}

// kindNamed finds an opted-in kind in any letter case, or by its plural.
func kindNamed(policies *config.Set, kind schema.GroupKind) *config.Policy {
	for _, p := range policies.Active() {
		if strings.EqualFold(p.Resource.Group, kind.Group) && namesKind(p.Resource, kind.Kind) {
			return p
		}
	}
	return nil
}

func annotationHints(m *object.Meta, policies *config.Set) []OwnerHint {
	text, set := m.Annotations[v1alpha1.OwnerKey]
	if !set {
		return nil
	}
	key, err := ParseOwner(text)
	p := kindNamed(policies, key.Kind)
	if err != nil || p == nil {
		return nil
	}
	if key.Namespace == "" {
		key.Namespace = m.Namespace
	}
	return hintFor(v1alpha1.EvidenceAnnotation, p, key.Namespace, key.Name)
}

// sdkHints reads the operator SDKs' annotations. Where a reference would have
// been legal, both SDKs write them to say that the object must outlive its owner.
func sdkHints(m *object.Meta, policies *config.Set) []OwnerHint {
	var kind schema.GroupKind
	var namespace, name string
	if text, set := m.Annotations[config.SDKType]; set {
		kind = schema.ParseGroupKind(text)
		namespace, name, _ = strings.Cut(m.Annotations[config.SDKResource], "/")
	} else if parts := strings.Split(m.Annotations[config.JavaSDKType], "/"); len(parts) == 3 {
		kind = schema.GroupKind{Group: parts[0], Kind: parts[2]}
		namespace = m.Annotations[config.JavaSDKNamespace]
		name = m.Annotations[config.JavaSDKName]
	} else {
		return nil
	}
	p := kindNamed(policies, kind)
	if p == nil || m.Controlled() || !p.Resource.Namespaced || namespace == m.Namespace {
		return nil
	}
	return hintFor(v1alpha1.EvidenceSDK, p, namespace, name)
}

// fieldHints reads the fields that the owned-by setting of the object's own kind names.
func fieldHints(m *object.Meta, policies *config.Set) []OwnerHint {
	child := policies.Kind(m.Resource.GroupKind())
	if child == nil {
		return nil
	}
	var hints []OwnerHint
	for _, entry := range child.OwnedBy {
		if p := policies.Named(entry.CRD); p != nil {
			hints = append(hints, hintFor(v1alpha1.EvidenceField, p, m.Namespace, m.Fields[entry.Path])...)
		}
	}
	return hints
}

// ruleHints matches the object against the rule of each opted-in kind: its owner-label and dependent-names.
func ruleHints(m *object.Meta, policies *config.Set) []OwnerHint {
	if m.Controlled() {
		return nil
	}
	var hints []OwnerHint
	for _, p := range policies.Active() {
		if p.RuleCovers(m.Resource.GroupKind()) {
			hints = append(hints, matchRule(m, p)...)
		}
	}
	return hints
}

func matchRule(m *object.Meta, p *config.Policy) []OwnerHint {
	var hints []OwnerHint
	for _, name := range RuleNames(&p.Settings, m) {
		hints = append(hints, hintFor(v1alpha1.EvidenceRule, p, m.Namespace, name)...)
	}
	return hints
}

// RuleNames lists the owner names for which an object matches a kind's rule.
func RuleNames(settings *config.Settings, m *object.Meta) []string {
	labelled, hasLabel := m.Labels.Get(settings.OwnerLabel)
	if settings.OwnerLabel != "" && !hasLabel {
		return nil
	}
	if len(settings.DependentNames) == 0 {
		return []string{labelled}
	}
	name := m.Name
	if name == "" {
		name = m.GenerateName + "00000" // The API server's suffix is as long, and never has a zero.
	}
	var names []string
	for _, pattern := range settings.DependentNames {
		for _, owner := range pattern.Owners(name) {
			if (!hasLabel || owner == labelled) && !slices.Contains(names, owner) {
				names = append(names, owner)
			}
		}
	}
	return names
}

// The values of the sexton.dev/unlinked annotation.
const (
	markCopy     = "copy"
	markDetached = "detached"
)

// blockedByMark says why an object's unlinked mark rules some evidence out. The reason is empty if the evidence counts.
func blockedByMark(mark string, evidence v1alpha1.Evidence) v1alpha1.Reason {
	switch {
	case mark == "" || evidence == v1alpha1.EvidenceReference:
		return ""
	case mark != markCopy:
		return v1alpha1.ReasonDetached
	case evidence == v1alpha1.EvidenceAnnotation || evidence == v1alpha1.EvidenceSDK:
		return v1alpha1.ReasonCopy
	}
	return ""
}

// supports reports whether the evidence on which a link was made is still there.
func supports(hints []OwnerHint, l Link) bool {
	if l.Evidence == v1alpha1.EvidenceReference {
		return true // The link replaced an illegal reference, and is all that remains of it.
	}
	return slices.ContainsFunc(hints, func(hint OwnerHint) bool {
		if l.Form == ByReferenceOnly && hint.Owner.Namespace == "" {
			// The link's key is a guess, which took the dependent's namespace for the owner's.
			return object.KindDigest(hint.Owner.Kind) == l.Kind
		}
		return hint.Owner.Digest() == l.Key && (hint.Evidence == l.Evidence || l.Form == ByReferenceOnly)
	})
}

func namesKind(r *object.Resource, name string) bool {
	return strings.EqualFold(r.Kind, name) || strings.EqualFold(r.Plural, name)
}

// StatefulSets is the resource of Lookups.StatefulSets.
var StatefulSets = &object.Resource{
	Group:      "apps",
	Version:    "v1",
	Plural:     "statefulsets",
	Kind:       "StatefulSet",
	Namespaced: true,
}

var pvcKind = schema.GroupKind{Kind: "PersistentVolumeClaim"}

// StatefulSetsOf is StatefulSetsThatFit for an object that matches a rule, and empty for any other.
func StatefulSetsOf(m *object.Meta, hints []OwnerHint) []object.Key {
	if !slices.ContainsFunc(hints, func(hint OwnerHint) bool { return hint.Evidence == v1alpha1.EvidenceRule }) {
		return nil
	}
	return StatefulSetsThatFit(m)
}

// StatefulSetsThatFit lists the StatefulSets that may have made a PersistentVolumeClaim, going by its name.
// That name is TEMPLATE-SET-ORDINAL, and both TEMPLATE and SET may hold dashes.
func StatefulSetsThatFit(m *object.Meta) (sets []object.Key) {
	if m.Resource.GroupKind() != pvcKind {
		return nil
	}
	name, hasDash := strings.CutSuffix(strings.TrimRight(m.Name, "0123456789"), "-")
	for hasDash {
		_, name, hasDash = strings.Cut(name, "-")
		if object.ValidName(name) {
			sets = append(sets, object.Key{Kind: StatefulSets.GroupKind(), Namespace: m.Namespace, Name: name})
		}
	}
	return sets
}

// fitsForeignStatefulSet reports whether a PersistentVolumeClaim may be that of a StatefulSet
// that is not the owner's. Kubernetes creates everybody's PVCs under one account.
func fitsForeignStatefulSet(m *object.Meta, owner Owner, found Owners, policies *config.Set) bool {
	return slices.ContainsFunc(StatefulSetsThatFit(m), func(key object.Key) bool {
		set, exists := found.present(key.Digest())
		if !exists {
			return false
		}
		ownership, belongs := OwnershipOf(set.Meta, owner, found, policies)
		return !belongs || ownership.Against != ""
	})
}

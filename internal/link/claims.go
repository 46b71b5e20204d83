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

// A source reads one kind of evidence from an object.
type source func(*object.Meta, *config.Set) []OwnerHint

// sources are in order of strength. A new kind of evidence goes here.
var sources = []source{annotationClaims, sdkClaims, fieldClaims, ruleClaims}

// OwnerHints returns the owners that an object's strongest evidence names, among
// the kinds that are opted in and cover it. An owner that is named but missing
// does not bring weaker evidence into play.
func OwnerHints(m *object.Meta, policies *config.Set) []OwnerHint {
	for _, read := range sources {
		claims := slices.DeleteFunc(read(m, policies), func(c OwnerHint) bool {
			return c.Policy.Mode == config.Off || !c.Policy.Covers(m.Resource.GroupKind()) || c.Owner == m.Key()
		})
		if len(claims) > 0 {
			return claims
		}
	}
	return nil
}

func claim(evidence v1alpha1.Evidence, p *config.Policy, namespace, name string) []OwnerHint {
	if !p.Resource.Namespaced {
		namespace = ""
	} else if !object.ValidNamespace(namespace) {
		return nil
	}
	if !object.ValidName(name) {
		return nil
	}
	return []OwnerHint{{evidence, p, object.Key{Kind: p.Resource.GroupKind(), Namespace: namespace, Name: name}}}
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

func annotationClaims(m *object.Meta, policies *config.Set) []OwnerHint {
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
	return claim(v1alpha1.EvidenceAnnotation, p, key.Namespace, key.Name)
}

// annotationProblem says why an owner annotation will have no effect, if it will not.
func annotationProblem(m *object.Meta, policies *config.Set) string {
	key, err := ParseOwner(m.Annotations[v1alpha1.OwnerKey])
	p := kindNamed(policies, key.Kind)
	switch {
	case err != nil:
		return err.Error()
	case p == nil:
		return fmt.Sprintf("%q is not an opted-in kind", key.Kind)
	case !p.Covers(m.Resource.GroupKind()):
		return fmt.Sprintf("%s does not collect %s; see its %s", p.Name(), m.Resource, v1alpha1.ExtraDependentsKey)
	case p.Resource.Namespaced && m.Namespace == "" && key.Namespace == "":
		return "a cluster-scoped object must name its owner's namespace too"
	}
	return ""
}

// sdkClaims reads the operator SDKs' annotations. Where a reference would have
// been legal, both SDKs write them to say that the object must outlive its owner.
func sdkClaims(m *object.Meta, policies *config.Set) []OwnerHint {
	var kind schema.GroupKind
	var namespace, name string
	if text, set := m.Annotations[config.SDKType]; set {
		kind = schema.ParseGroupKind(text)
		namespace, name, _ = strings.Cut(m.Annotations[config.SDKResource], "/")
	} else if parts := strings.Split(m.Annotations[config.JavaSDKType], "/"); len(parts) == 3 {
		kind = schema.GroupKind{Group: parts[0], Kind: parts[2]}
		namespace, name = m.Annotations[config.JavaSDKNamespace], m.Annotations[config.JavaSDKName]
	} else {
		return nil
	}
	p := kindNamed(policies, kind)
	if p == nil || m.Controlled() || !p.Resource.Namespaced || namespace == m.Namespace {
		return nil
	}
	return claim(v1alpha1.EvidenceSDK, p, namespace, name)
}

func fieldClaims(m *object.Meta, policies *config.Set) []OwnerHint {
	child := policies.Kind(m.Resource.GroupKind())
	if child == nil {
		return nil
	}
	var claims []OwnerHint
	for _, entry := range child.OwnedBy {
		if p := policies.Named(entry.CRD); p != nil {
			claims = append(claims, claim(v1alpha1.EvidenceField, p, m.Namespace, m.Fields[entry.Path])...)
		}
	}
	return claims
}

func ruleClaims(m *object.Meta, policies *config.Set) []OwnerHint {
	if m.Controlled() {
		return nil
	}
	var claims []OwnerHint
	for _, p := range policies.Active() {
		if p.RuleCovers(m.Resource.GroupKind()) {
			for _, name := range RuleNames(&p.Settings, m) {
				claims = append(claims, claim(v1alpha1.EvidenceRule, p, m.Namespace, name)...)
			}
		}
	}
	return claims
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

// barred says why an object's unlinked mark sets some evidence aside, if it does.
func barred(mark string, evidence v1alpha1.Evidence) v1alpha1.Reason {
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
func supports(claims []OwnerHint, l Link) bool {
	if l.Evidence == v1alpha1.EvidenceReference {
		return true // The link replaced an illegal reference, and is all that remains of it.
	}
	return slices.ContainsFunc(claims, func(c OwnerHint) bool {
		if l.Form == Bare && c.Owner.Namespace == "" {
			return object.KindDigest(c.Owner.Kind) == l.Kind // Its key was guessed with the dependent's namespace.
		}
		return c.Owner.Digest() == l.Key && (c.Evidence == l.Evidence || l.Form == Bare)
	})
}

func namesKind(r *object.Resource, name string) bool {
	return strings.EqualFold(r.Kind, name) || strings.EqualFold(r.Plural, name)
}

package link

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Form is how a link is written. It is stored in labels.
type Form string

const (
	// ByReference has labels and an owner reference.
	ByReference Form = "reference"
	// ByLabel has labels only. The garbage collector cannot strip those, so it
	// counts only if the deletion is known not to orphan.
	ByLabel Form = "label"
	// ByLabelAfterDeletion is a ByLabel link that was made after the deletion began, so that no orphan request
	// covers it.
	ByLabelAfterDeletion Form = "late"
	// Pending was restored from a backup, and counts for nothing until an owner of its name appears.
	Pending Form = "pending"
	// ByReferenceOnly has no labels, because Kubernetes takes a new label on an RBAC object for privilege escalation.
	ByReferenceOnly Form = "bare"
)

// Link is Sexton's mark that an object belongs to an owner.
type Link struct {
	Owner    types.UID
	Form     Form
	Evidence v1alpha1.Evidence
	// Kind and Key are digests of the owner's kind and key, since a name may not fit a label.
	Kind, Key object.Digest
}

func newLink(owner *object.Meta, form Form, evidence v1alpha1.Evidence) Link {
	key := owner.Key()
	return Link{Owner: owner.UID, Form: form, Evidence: evidence, Kind: object.KindDigest(key.Kind), Key: key.Digest()}
}

// referenced reports whether the link's owner reference is Sexton's to add and remove.
func (l Link) referenced() bool { return l.Form == ByReference || l.Form == ByReferenceOnly }

// Of returns the links on an object.
func Of(m *object.Meta) []Link {
	links, _ := readLinks(m)
	return links
}

// HasLabelLink reports whether an object has a link that the garbage collector cannot see.
func HasLabelLink(m *object.Meta) bool {
	return slices.ContainsFunc(Of(m), func(l Link) bool { return !l.referenced() })
}

// Marked reports whether an object has a link, or link labels of any origin.
func Marked(m *object.Meta) bool { return len(linkLabels(m)) > 0 || len(Of(m)) > 0 }

// readLinks returns the links that Sexton wrote for this object, and the foreign ones, whose checksum does not
// match. An unreadable link is foreign too, with whatever UID it has.
func readLinks(m *object.Meta) (own, foreign []Link) {
	if found := linkLabels(m); len(found) > 0 {
		for _, suffix := range suffixes(found) {
			value := found[v1alpha1.LinkKey+suffix]
			l := parseLink(types.UID(found[v1alpha1.OwnerUIDKey+suffix]), value)
			// Admission sees no name under generateName, so its checksum is of the prefix.
			if value == l.labelValue(m, m.Name) || (m.GenerateName != "" && value == l.labelValue(m, "")) {
				own = append(own, l)
			} else {
				foreign = append(foreign, l)
			}
		}
	}
	for _, manager := range m.Managers {
		if manager.Name != object.ReferenceOnlyManager {
			continue
		}
		for _, uid := range manager.References {
			if ref, found := m.ReferenceTo(uid); found && isPlain(ref) && !hasLinkTo(own, uid) {
				own = append(own, referenceOnlyLink(m, ref))
			}
		}
	}
	return own, foreign
}

func referenceOnlyLink(m *object.Meta, ref metav1.OwnerReference) Link {
	kind := KindOf(ref)
	key := object.Key{Kind: kind, Namespace: m.Namespace, Name: ref.Name}
	return Link{Owner: ref.UID, Form: ByReferenceOnly, Kind: object.KindDigest(kind), Key: key.Digest()}
}

func parseLink(owner types.UID, value string) Link {
	parts := strings.Split(value, ".")
	if len(parts) != 5 {
		return Link{Owner: owner}
	}
	// A bad number fails the checksum.
	kind, _ := strconv.ParseUint(parts[2], 16, 32)
	key, _ := strconv.ParseUint(parts[3], 16, 64)
	return Link{
		Owner:    owner,
		Form:     Form(parts[0]),
		Evidence: v1alpha1.Evidence(parts[1]),
		Kind:     object.Digest(kind),
		Key:      object.Digest(key),
	}
}

// labelValue is FORM.EVIDENCE.KIND.KEY.CHECKSUM. The checksum is no secret: it tells a
// copy from the original, and whoever can forge it can write the object anyway.
func (l Link) labelValue(m *object.Meta, name string) string {
	if name == "" {
		name = m.GenerateName + "*"
	}
	body := fmt.Sprintf("%s.%s.%08x.%016x", l.Form, l.Evidence, uint64(l.Kind), uint64(l.Key))
	checksum := object.DigestOf(body, string(l.Owner), m.Resource.Group, m.Resource.Kind, m.Namespace, name)
	return fmt.Sprintf("%s.%012x", body, uint64(checksum)>>16)
}

// suffixOf returns the "" or ".2" that ends the key of a link label. It returns false for any other label.
func suffixOf(key string) (string, bool) {
	for _, base := range []string{v1alpha1.LinkKey, v1alpha1.OwnerUIDKey} {
		if suffix, found := strings.CutPrefix(key, base); found && (suffix == "" || suffix[0] == '.') {
			return suffix, true
		}
	}
	return "", false
}

// suffixes lists the suffixes of some link labels, once each and in numerical order.
func suffixes(labels map[string]string) []string {
	var all []string
	for key := range labels {
		suffix, _ := suffixOf(key)
		all = append(all, suffix)
	}
	slices.SortFunc(all, func(a, b string) int {
		if len(a) != len(b) {
			return len(a) - len(b)
		}
		return strings.Compare(a, b)
	})
	return slices.Compact(all)
}

// linkLabels are the link labels that an object has, or else its deferred ones.
func linkLabels(m *object.Meta) map[string]string {
	if labels := linksAmong(m.Labels.All()); labels != nil {
		return labels
	}
	return deferredLabels(m)
}

func linksAmong(all iter.Seq2[string, string]) map[string]string {
	var labels map[string]string
	for key, value := range all {
		if _, isLink := suffixOf(key); isLink {
			if labels == nil {
				labels = map[string]string{}
			}
			labels[key] = value
		}
	}
	return labels
}

// labelEdit turns the object's link labels into those of links.
func labelEdit(m *object.Meta, links []Link) map[string]*string {
	want := map[string]string{}
	for _, l := range links {
		if l.Form == ByReferenceOnly {
			continue
		}
		suffix := ""
		if len(want) > 0 {
			suffix = "." + strconv.Itoa(len(want)/2+1)
		}
		want[v1alpha1.OwnerUIDKey+suffix] = string(l.Owner)
		want[v1alpha1.LinkKey+suffix] = l.labelValue(m, m.Name)
	}
	have := linksAmong(m.Labels.All())
	if maps.Equal(have, want) {
		return nil
	}
	edit := map[string]*string{}
	for key := range have {
		edit[key] = nil
	}
	for key, value := range want {
		edit[key] = &value
	}
	return edit
}

func indexOfLink(links []Link, owner types.UID) int {
	return slices.IndexFunc(links, func(l Link) bool { return l.Owner == owner })
}

func hasLinkTo(links []Link, owner types.UID) bool { return indexOfLink(links, owner) >= 0 }

// KindOf is the kind that a reference names, rightly or not.
func KindOf(ref metav1.OwnerReference) schema.GroupKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
}

// isPlain reports whether a reference looks as Sexton writes it. One that does not is the operator's.
func isPlain(ref metav1.OwnerReference) bool {
	return ref.Controller == nil && ref.BlockOwnerDeletion == nil
}

// Defer moves the labels that an edit sets into the sexton.dev/deferred-links annotation. Links count
// from there as well, and the next decision about the object turns them into labels.
func Defer(m *object.Meta, edit object.Edit) object.Edit {
	deferred := labels.Set{}
	for key, value := range edit.Labels {
		if value != nil {
			deferred[key] = *value
		}
	}
	edit.Labels = nil
	edit.Annotations = maps.Clone(edit.Annotations)
	delete(edit.Annotations, v1alpha1.DeferredLinksKey)
	edit.Annotate(m, v1alpha1.DeferredLinksKey, deferred.String())
	return edit
}

func deferredLabels(m *object.Meta) map[string]string {
	text := m.Annotations[v1alpha1.DeferredLinksKey]
	if text == "" {
		return nil
	}
	deferred, err := labels.ConvertSelectorToLabelsMap(text)
	if err != nil {
		return nil
	}
	return linksAmong(maps.All(deferred))
}
